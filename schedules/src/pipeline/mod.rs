//! Pipelines: which actions each worker runs, in order. Costs and transfers come later.

mod complete;
mod csv;
mod generators;
mod message;
mod neighbours;
mod placed;
mod placement;
mod replica_steps;
mod step;
mod transfers;
mod work;

use std::sync::Arc;

use debubble_sim::{ActionKind, ProgramError, WorkerId};

pub use csv::{CsvError, PyTorchCsv, PyTorchVersion};
pub use generators::{Generator, Shape};
pub use message::{Direction, Message};
pub use placed::PlacedPipeline;
pub(crate) use replica_steps::replica_steps;
pub use step::{Step, StepError};
pub use transfers::{Communicators, Transfers};
pub use work::Work;
pub(crate) use work::{for_each_action, stages_of};

use placement::StagePlacement;

/// The most actions in a pipeline.
pub const ACTION_LIMIT: u64 = 25_000_000;

/// Why a pipeline cannot be made, or turned into a program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PipelineError {
    /// The schedule has no order for this shape. The text says why, and what would work.
    #[error("{0}")]
    Shape(String),
    /// The placement does not fit this pipeline.
    #[error("the `{}` placement does not fit this schedule: {reason}", transfers.name())]
    Placement {
        /// The placement asked for.
        transfers: Transfers,
        /// Why not, and what would work.
        reason: String,
    },
    /// PyTorch cannot run this pipeline. The text says why.
    #[error("PyTorch cannot run this schedule: {0}")]
    NotForPyTorch(String),
    /// The pipeline is over the limit of actions.
    #[error("{stages} stages with {microbatches} microbatches are over the limit of {ACTION_LIMIT} actions")]
    TooLarge {
        /// The stages asked for.
        stages: u64,
        /// The microbatches asked for.
        microbatches: u64,
    },
    /// The replicas together are over the limit of actions.
    #[error("{0} replicas of this pipeline are over the limit of {ACTION_LIMIT} actions")]
    TooManyReplicas(u32),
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

/// A list of work for each worker. Clones share their rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pipeline {
    rows: Arc<Vec<Vec<Work>>>,
    stages: u32,
    microbatches: u32,
    placement: Arc<StagePlacement>,
    is_inference: bool,
}

impl Pipeline {
    /// A pipeline with one row for each worker. Its stages and microbatches are those that it names.
    pub fn new(rows: Vec<Vec<Work>>) -> Result<Self, PipelineError> {
        let (mut stages, mut microbatches, mut is_inference) = (0, 0, true);
        for row in &rows {
            for_each_action(row, |action| {
                stages = stages.max(u64::from(action.stage) + 1);
                microbatches = microbatches.max(u64::from(action.microbatch) + 1);
                is_inference &= action.kind == ActionKind::Forward;
            });
        }
        check_size(stages, microbatches)?;
        let placement = StagePlacement::new(&rows, stages as usize, microbatches as usize);
        let (stages, microbatches) = (stages as u32, microbatches as u32);
        Ok(Self { rows: rows.into(), stages, microbatches, placement: placement.into(), is_inference })
    }

    /// The same order with every backward left out, as in inference.
    pub fn forward_only(&self) -> Self {
        let forwards = |row: &Vec<Work>| {
            let actions = row.iter().flat_map(|work| work.actions());
            actions.filter(|action| action.kind == ActionKind::Forward).map(Work::from).collect()
        };
        Self { rows: Arc::new(self.rows.iter().map(forwards).collect()), is_inference: true, ..self.clone() }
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

    /// Whether all microbatches of a stage run on one worker, as they do not in DualPipe.
    pub(crate) fn stages_stay_on_one_worker(&self) -> bool {
        self.placement.is_by_stage()
    }

    /// Whether there is no backward at all.
    pub fn is_inference(&self) -> bool {
        self.is_inference
    }

    /// The worker that runs `microbatch` on `stage`.
    #[inline]
    #[doc(hidden)]
    pub fn worker_of(&self, stage: u32, microbatch: u32) -> Option<WorkerId> {
        if microbatch >= self.microbatches {
            return None;
        }
        self.placement.get(stage, microbatch)
    }

    pub(crate) fn workers(&self) -> impl Iterator<Item = (WorkerId, &[Work])> {
        (0..).map(WorkerId).zip(self.rows.iter().map(Vec::as_slice))
    }

    /// Its rows as steps, with no transfers.
    pub(crate) fn steps(&self) -> Vec<Vec<Step>> {
        self.rows.iter().map(|row| row.iter().copied().map(Step::Compute).collect()).collect()
    }
}

pub(crate) fn fits_limit(stages: u64, microbatches: u64) -> bool {
    const ACTIONS_EACH: u64 = 3;
    stages.saturating_mul(microbatches) <= ACTION_LIMIT / ACTIONS_EACH
}

/// Refuses more stages, over all simulated replicas, than fit in a few GB. Each has some KB of templates and names.
pub(crate) fn check_stage_count(stages: u64) -> Result<(), PipelineError> {
    const LIMIT: u64 = 1 << 18;
    if stages > LIMIT {
        return Err(PipelineError::Shape(format!("{stages} stages, replicas included, are over the limit of {LIMIT}")));
    }
    Ok(())
}

/// Refuses a shape that is too large, before anything is allocated for it.
fn check_size(stages: u64, microbatches: u64) -> Result<(), PipelineError> {
    if fits_limit(stages, microbatches) { Ok(()) } else { Err(PipelineError::TooLarge { stages, microbatches }) }
}
