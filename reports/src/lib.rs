//! Text and pictures.
//!
//! Nothing here knows whether a timeline was simulated or measured.

mod charts;
mod explain;
mod noise;
mod ranking;
mod views;

pub use explain::{Explanation, SourceText, explain};
pub use views::{Layer, Panel, Picture};

use views::printable;

/// For the binary and the other crates of debubble. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::charts::{AccuracyCharts, TableCharts, TimeAndMemory, write_table_contents};
    pub use crate::noise::{JitterReport, NoiseReport};
    pub use crate::ranking::{Candidate, LeftOut, RankedSchedule, Ranking};
    pub use crate::views::{
        Alternative, CriticalPath, Heatmap, IdleReport, LargestIdle, LayerKind, LayerOperator, Overview, StageMemory,
        StepReport, TERMINAL_WORKERS, TerminalStyle, WorkerReport, is_unprintable, printable, why_idle,
    };
}
