//! Views of timelines.

mod summary;
mod text;

use debubble_sim::{Bytes, OpId, Timeline};

pub use summary::StepReport;
pub use text::printable;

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
        Self { title: title.into(), panels, memory_limit: None }
    }
}

impl<'a> Panel<'a> {
    /// A panel with nothing marked.
    pub fn new(title: impl Into<String>, timeline: &'a Timeline<'a>) -> Self {
        Self { title: title.into(), timeline, cycle: Vec::new() }
    }
}
