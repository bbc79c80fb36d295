//! Scoring a pipeline as `simulate` would: the same lowering, checker and timing.

use std::ops::Deref;

use debubble_sim::internal::Timing;
use debubble_sim::{Assumptions, Bytes, Nanos, Program, Summary};

use super::{Objective, Search};
use crate::costs::Costs;
use crate::lower::Lowering;
use crate::pipeline::{Pipeline, PipelineError, Transfers};

/// A search, and how its orders are timed.
#[derive(Clone, Copy, Debug)]
pub(super) struct SearchJob<'a> {
    pub search: Search,
    pub timing: &'a Timing,
}

/// What the checker and the engine say of a pipeline that is safe but for its memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Score {
    pub time: Nanos,
    pub peak: Bytes,
}

impl Deref for SearchJob<'_> {
    type Target = Search;

    fn deref(&self) -> &Search {
        &self.search
    }
}

impl SearchJob<'_> {
    /// Whether the search's own model gives the engine's times.
    pub fn is_ideal(&self, costs: &Costs) -> bool {
        self.lowering.transfers == Transfers::Overlap
            && self.assumptions == Assumptions::default()
            && self.timing.is_as_stated()
            && costs.replicas() == 1
            && !costs.varies_by_microbatch()
    }

    /// The work of scoring an op. Tuning the transfers takes several simulations, and contention a slower one.
    pub fn scoring_work(&self, costs: &Costs) -> u64 {
        let simulations = if self.lowering.transfers == Transfers::Tuned { 6 } else { 1 };
        let each = if self.timing.contention.is_none() { 1 } else { 4 };
        Search::ENGINE_WORK * simulations * each * u64::from(costs.simulated_replicas())
    }

    /// Among how many GPUs the weights and the optimizer's work are divided.
    pub fn shards(&self, costs: &Costs) -> u64 {
        if self.lowering.shard { costs.replicas().into() } else { 1 }
    }

    /// `None` if it is unsafe.
    pub fn score(&self, pipeline: &Pipeline, costs: &Costs) -> Result<Option<Score>, PipelineError> {
        let score = |summary: Summary| Score {
            time: match self.objective {
                Objective::Step => summary.step_time,
                Objective::Span => summary.longest_span,
            },
            peak: summary.workers.iter().map(|worker| worker.peak_memory.total()).max().unwrap_or_default(),
        };
        Ok(self.summary(pipeline, costs)?.map(score))
    }

    pub fn admits(&self, score: &Score) -> bool {
        self.memory_limit.is_none_or(|limit| score.peak <= limit)
    }

    /// `None` if it is unsafe.
    pub fn summary(&self, pipeline: &Pipeline, costs: &Costs) -> Result<Option<Summary>, PipelineError> {
        Ok(self.timing.summary_if_safe(&self.program(pipeline, costs)?, self.assumptions).ok())
    }

    fn program(&self, pipeline: &Pipeline, costs: &Costs) -> Result<Program, PipelineError> {
        let transfers = self.lowering.transfers.with_chunks(pipeline.stages() / self.workers);
        let lowering = Lowering { transfers, ..self.lowering };
        match transfers {
            Transfers::Tuned => {
                pipeline.tuned(costs, lowering, self.assumptions, self.timing)?.to_program(costs, lowering)
            }
            _ => pipeline.to_program(costs, lowering),
        }
    }
}
