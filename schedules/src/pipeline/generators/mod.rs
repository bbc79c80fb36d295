//! The built-in schedules. A generator returns lists of work, and knows nothing of time or devices.

mod gpipe;
mod one_f_one_b;

use debubble_sim::{Action, ActionKind};

use super::{Pipeline, PipelineError, Work, check_size};

/// The size of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// p.
    pub workers: u32,
    /// m.
    pub microbatches: u32,
    /// v, the stages of each worker. `None` leaves it to the schedule.
    pub chunks: Option<u32>,
}

impl Shape {
    /// So many workers and microbatches, with the schedule's own number of chunks.
    pub fn new(workers: u32, microbatches: u32) -> Self {
        Self { workers, microbatches, chunks: None }
    }
}

/// A built-in pipeline schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Generator {
    /// All forwards, then all backwards.
    GPipe,
    /// One forward, one backward.
    OneFOneB,
}

impl Generator {
    /// Every built-in.
    pub const ALL: &[Self] = &[Self::GPipe, Self::OneFOneB];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::GPipe => "gpipe",
            Self::OneFOneB => "1f1b",
        }
    }

    /// The built-in of this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|generator| generator.name().eq_ignore_ascii_case(name))
    }

    /// Its order for a shape.
    pub fn generate(self, shape: Shape) -> Result<Pipeline, PipelineError> {
        if shape.workers == 0 || shape.microbatches == 0 {
            return Err(PipelineError::Shape("a pipeline needs at least one worker and one microbatch".into()));
        }
        if shape.chunks.is_some_and(|chunks| chunks != 1) {
            return Err(PipelineError::Shape(format!("{} has one chunk for each worker; leave out -v", self.name())));
        }
        check_size(shape.workers.into(), shape.microbatches.into())?;
        let row = match self {
            Self::GPipe => gpipe::row,
            Self::OneFOneB => one_f_one_b::row,
        };
        Pipeline::new((0..shape.workers).map(|worker| row(shape, worker)).collect())
    }
}

fn forward(stage: u32, microbatch: u32) -> Work {
    Action::new(ActionKind::Forward, stage, microbatch).into()
}

fn backward(stage: u32, microbatch: u32) -> Work {
    Action::new(ActionKind::Backward, stage, microbatch).into()
}
