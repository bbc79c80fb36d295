//! Views of timelines: a summary, SVG, HTML, Perfetto and the terminal.
//!
//! `scene` decides what is shown on which row and in which colour. Each format only draws that.

mod html;
mod perfetto;
mod scene;
mod step;
mod summary;
mod svg;
mod terminal;
mod text;
mod words;

use std::ops::{Range, RangeInclusive};

use debubble_sim::{Bytes, Nanos, OpId, Timeline, WorkerId};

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
    /// The stretch of time to show, if not all.
    pub window: Option<Range<Nanos>>,
    /// The workers to show, if not all.
    pub workers: Option<Vec<RangeInclusive<WorkerId>>>,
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
}

impl<'a> Picture<'a> {
    /// A picture of these panels.
    pub fn new(title: impl Into<String>, panels: Vec<Panel<'a>>) -> Self {
        Self { title: title.into(), panels, memory_limit: None, layers: Vec::new(), window: None, workers: None }
    }

    /// When the longest timeline ends, or stalls.
    #[doc(hidden)]
    pub fn end(&self) -> Nanos {
        self.panels.iter().map(|panel| panel.timeline.step_time()).max().unwrap_or_default()
    }

    fn shows(&self, layer: Layer) -> bool {
        self.layers.contains(&layer) || (layer == Layer::Memory && self.memory_limit.is_some())
    }

    /// The stretch of time that is shown. It is never empty.
    fn shown_time(&self) -> Range<Nanos> {
        let Range { start, end } = self.window.clone().unwrap_or(Nanos::ZERO..Nanos(u64::MAX));
        let end = end.min(self.end());
        start..if end > start { end } else { start + Nanos::from_millis(1) }
    }
}

impl<'a> Panel<'a> {
    /// A panel with nothing marked.
    pub fn new(title: impl Into<String>, timeline: &'a Timeline<'a>) -> Self {
        Self { title: title.into(), timeline, cycle: Vec::new() }
    }
}
