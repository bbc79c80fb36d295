//! Text and pictures.
//!
//! Nothing here knows whether a timeline was simulated or measured.

mod charts;
mod explain;
mod ranking;
mod views;

pub use explain::{Explanation, SourceText, explain};
pub use views::{Layer, Panel, Picture};

use internal::*;

/// For the binary and the other crates of debubble. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::charts::*;
    pub use crate::ranking::*;
    pub use crate::views::{
        CriticalPath, IdleReport, LargestIdle, StepReport, TERMINAL_WORKERS, TerminalStyle, WorkerReport,
        is_unprintable, printable, why_idle,
    };
}
