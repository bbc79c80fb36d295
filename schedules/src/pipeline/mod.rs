//! Pipelines: which actions each worker runs, in order. Costs and transfers come later.

mod generators;
mod message;
mod place;

use debubble_sim::{Action, ActionKind, ProgramError, WorkerId};

pub use generators::{Generator, Shape};
pub use message::{Direction, Message};
pub use place::Transfers;

/// The most actions in a pipeline.
pub const ACTION_LIMIT: u64 = 25_000_000;

/// Why a pipeline cannot be made, or turned into a program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PipelineError {
    /// The schedule has no order for this shape. The text says why, and what would work.
    #[error("{0}")]
    Shape(String),
    /// The pipeline is over [`ACTION_LIMIT`].
    #[error("{stages} stages with {microbatches} microbatches are over the limit of {ACTION_LIMIT} actions")]
    TooLarge {
        /// The stages asked for.
        stages: u64,
        /// The microbatches asked for.
        microbatches: u64,
    },
    /// The costs are for another number of stages.
    #[error("the costs are for {costs} stages, and the pipeline has {stages}")]
    CostCount {
        /// The stages of the costs.
        costs: usize,
        /// The stages of the pipeline.
        stages: u32,
    },
    /// The program cannot be made.
    #[error(transparent)]
    Program(#[from] ProgramError),
}

/// What a worker's compute stream does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// One action.
    Single(Action),
    /// A forward and a backward overlapped in one op: it needs both inputs, and both results
    /// appear at its end.
    Pair(Action, Action),
}

impl Work {
    /// Its one or two actions.
    #[inline]
    pub fn actions(self) -> impl Iterator<Item = Action> + Clone {
        let (first, second) = match self {
            Self::Single(action) => (action, None),
            Self::Pair(forward, backward) => (forward, Some(backward)),
        };
        std::iter::once(first).chain(second)
    }
}

impl From<Action> for Work {
    fn from(action: Action) -> Self {
        Self::Single(action)
    }
}

/// A list of work for each worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pipeline {
    rows: Vec<Vec<Work>>,
    stages: u32,
    microbatches: u32,
    /// The worker that runs each microbatch on each stage, stage by stage. A stage may live on two
    /// workers, as in DualPipe.
    homes: Vec<Option<WorkerId>>,
    is_inference: bool,
}

impl Pipeline {
    /// A pipeline with one row for each worker. Its stages and microbatches are those that it names.
    pub fn new(rows: Vec<Vec<Work>>) -> Result<Self, PipelineError> {
        let actions = || rows.iter().flatten().flat_map(|work| work.actions());
        let (stages, microbatches) = actions().fold((0, 0), |(stages, microbatches): (u64, u64), action| {
            (stages.max(u64::from(action.stage) + 1), microbatches.max(u64::from(action.microbatch) + 1))
        });
        check_size(stages, microbatches)?;
        let mut homes = vec![None; (stages * microbatches) as usize];
        for (worker, row) in rows.iter().enumerate() {
            for action in row.iter().flat_map(|work| work.actions()) {
                let home = &mut homes[action.stage as usize * microbatches as usize + action.microbatch as usize];
                home.get_or_insert(WorkerId(worker as u32));
            }
        }
        let is_inference = actions().all(|action| action.kind == ActionKind::Forward);
        Ok(Self { rows, stages: stages as u32, microbatches: microbatches as u32, homes, is_inference })
    }

    /// Each worker's work, in order.
    pub fn rows(&self) -> &[Vec<Work>] {
        &self.rows
    }

    /// How many stages there are.
    pub fn stages(&self) -> u32 {
        self.stages
    }

    /// How many microbatches there are.
    pub fn microbatches(&self) -> u32 {
        self.microbatches
    }

    /// Whether there is no backward at all.
    pub fn is_inference(&self) -> bool {
        self.is_inference
    }

    /// The worker that runs `microbatch` on `stage`.
    #[inline]
    pub fn home(&self, stage: u32, microbatch: u32) -> Option<WorkerId> {
        if microbatch >= self.microbatches {
            return None;
        }
        *self.homes.get(stage as usize * self.microbatches as usize + microbatch as usize)?
    }
}

/// Refuses a shape that is too large, before anything is allocated for it.
fn check_size(stages: u64, microbatches: u64) -> Result<(), PipelineError> {
    const ACTIONS_EACH: u64 = 3;
    if stages.saturating_mul(microbatches) > ACTION_LIMIT / ACTIONS_EACH {
        return Err(PipelineError::TooLarge { stages, microbatches });
    }
    Ok(())
}
