//! Views of timelines: a summary, SVG, HTML, Perfetto and the terminal.
//!
//! `scene` decides what is shown on which row and in which colour. Each format only draws that.

mod heatmap;
mod html;
mod overview;
mod perfetto;
mod scene;
mod step;
mod summary;
mod svg;
mod terminal;
mod text;
mod words;

use std::ops::{Range, RangeInclusive};

use debubble_sim::internal::name_workers;
use debubble_sim::{Bytes, Finding, Nanos, OpId, Timeline, WorkerId};

pub use heatmap::Heatmap;
pub use overview::{Alternative, LayerKind, LayerOperator, Overview, StageMemory};
pub use step::{CriticalPath, IdleReport, LargestIdle, StepReport, WorkerReport};
pub use summary::why_idle;
pub use terminal::{TERMINAL_WORKERS, TerminalStyle};
pub use text::{is_unprintable, printable};

/// One or more timelines, one above the other on one time axis.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Picture<'a> {
    /// What it shows.
    pub title: String,
    /// From top to bottom.
    pub panels: Vec<Panel<'a>>,
    /// Each worker's memory is drawn against this.
    pub memory_limit: Option<Bytes>,
    /// What is drawn besides the ops. In HTML the reader can switch each on and off.
    pub layers: Vec<Layer>,
    /// The range of time to show, if not all.
    pub window: Option<Range<Nanos>>,
    /// The workers to show, if not all.
    pub workers: Option<Vec<RangeInclusive<WorkerId>>>,
    /// What stands above the timelines.
    #[doc(hidden)]
    pub overview: Overview,
}

/// A part of a [`Picture`] that is drawn on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Layer {
    /// A row for each stream of a worker.
    Streams,
    /// The critical path, with all other ops faded.
    CriticalPath,
    /// Each worker's memory over time.
    Memory,
    /// The main cause of each idle gap, written in it.
    Idle,
    /// A row for each worker. Otherwise workers that do the same at the same times share one.
    Replicas,
}

/// One timeline of a [`Picture`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Panel<'a> {
    /// What tells it from the other panels.
    pub title: String,
    /// What is drawn.
    pub timeline: &'a Timeline<'a>,
    /// Ops that never end, each waiting for the next and the last for the first. One alone has no partner.
    pub cycle: Vec<OpId>,
    /// Why the schedule is unsafe. They are listed, and their ops are marked. A deadlock among them replaces `cycle`.
    pub findings: Vec<Finding>,
    /// The index of another panel of the same program, with which each op of this one is compared.
    pub baseline: Option<usize>,
    /// Whether its program lacks the transfers that its ops waited for, so that idle time cannot be explained.
    #[doc(hidden)]
    pub has_only_compute: bool,
}

impl<'a> Picture<'a> {
    /// A picture of these panels.
    pub fn new(title: impl Into<String>, panels: Vec<Panel<'a>>) -> Self {
        Self {
            title: title.into(),
            panels,
            memory_limit: None,
            layers: Vec::new(),
            window: None,
            workers: None,
            overview: Overview::default(),
        }
    }

    /// When the longest timeline ends, or stalls.
    #[doc(hidden)]
    pub fn end(&self) -> Nanos {
        self.panels.iter().map(|panel| panel.timeline.step_time()).max().unwrap_or_default()
    }

    fn shows(&self, layer: Layer) -> bool {
        self.layers.contains(&layer) || (layer == Layer::Memory && self.memory_limit.is_some())
    }

    /// What is left out, so that a part is not taken for the whole.
    fn notes(&self) -> Vec<String> {
        let Range { start, end } = self.shown_time();
        let is_cut = start > Nanos::ZERO || end < self.end();
        let time = is_cut
            .then(|| format!("Only the time from {start} to {end} is drawn. All figures are for the whole step."));
        let workers = self.workers.as_ref().map(|_| {
            let count = self.panels.iter().map(|panel| panel.timeline.program().worker_count()).max().unwrap_or(0);
            let shown: Vec<WorkerId> = (0..count as u32).map(WorkerId).filter(|id| self.is_chosen(*id)).collect();
            format!(
                "Of {count} workers, this draws {}. All figures are for all workers.",
                name_workers("worker", &shown)
            )
        });
        self.overview.notes.iter().cloned().chain(time).chain(workers).collect()
    }

    fn is_chosen(&self, worker: WorkerId) -> bool {
        self.workers.as_ref().is_none_or(|ranges| ranges.iter().any(|range| range.contains(&worker)))
    }

    /// The range of time that is shown. It is never empty.
    fn shown_time(&self) -> Range<Nanos> {
        let Range { start, end } = self.window.clone().unwrap_or(Nanos::ZERO..Nanos(u64::MAX));
        let end = end.min(self.end());
        start..if end > start { end } else { start + Nanos::from_millis(1) }
    }
}

impl<'a> Panel<'a> {
    /// A panel with nothing marked.
    pub fn new(title: impl Into<String>, timeline: &'a Timeline<'a>) -> Self {
        Self {
            title: title.into(),
            timeline,
            cycle: Vec::new(),
            findings: Vec::new(),
            baseline: None,
            has_only_compute: false,
        }
    }
}
