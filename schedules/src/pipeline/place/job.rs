//! The frame of every placement: it checks the request, and has each worker of each replica written.

use debubble_sim::internal::limits;
use debubble_sim::{Program, ProgramBuilder, ProgramError};

use super::emit::{Emitter, Streams};
use super::replicas::{Peers, Reductions};
use super::scratch::Scratch;
use super::{Communicators, Lowering, replica_steps};
use crate::pipeline::fits_limit;
use crate::{Costs, Pipeline, PipelineError, Step, Work};

/// A compute op, and a send and a receive with two records and two waits each. Room that is never
/// filled takes no memory.
const OPS_PER_WORK: usize = 11;

/// A pipeline to be lowered.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub pipeline: &'a Pipeline,
    pub costs: &'a Costs,
    pub communicators: Communicators,
    pub replicas: u32,
    pub shard: bool,
    pub sum_copies: bool,
}

impl<'a> Job<'a> {
    pub(super) fn new(pipeline: &'a Pipeline, costs: &'a Costs, lowering: Lowering) -> Result<Self, PipelineError> {
        if costs.stages.len() != pipeline.stages() as usize {
            return Err(PipelineError::CostCount { costs: costs.stages.len(), stages: pipeline.stages() });
        }
        let (workers, replicas) = (pipeline.rows().len(), costs.replicas());
        if workers.saturating_mul(replicas as usize) > limits::WORKERS {
            return Err(ProgramError::TooManyWorkers(workers.saturating_mul(replicas as usize)).into());
        }
        if !fits_limit(u64::from(pipeline.stages()) * u64::from(replicas), pipeline.microbatches().into()) {
            return Err(PipelineError::TooManyReplicas(replicas));
        }
        let communicators = lowering.communicators_for(workers);
        let (shard, sum_copies) = (lowering.shard && replicas > 1, lowering.sum_copies && !pipeline.is_inference());
        Ok(Self { pipeline, costs, communicators, replicas, shard, sum_copies })
    }

    /// Calls `write` for each worker of each replica. The steps that serve replicas are added where
    /// PyTorch puts them.
    pub(super) fn build(
        self,
        streams: Streams,
        write: impl FnMut(&mut Emitter<'_>) -> Result<(), ProgramError>,
    ) -> Result<Program, ProgramError> {
        self.build_with(streams, |row| if self.replicas > 1 { replica_steps(row) } else { Vec::new() }, write)
    }

    /// As [`Self::build`], where `implied` gives a row's work with the steps to be added around it.
    pub(super) fn build_with(
        self,
        streams: Streams,
        implied: impl Fn(&[Work]) -> Vec<Step>,
        mut write: impl FnMut(&mut Emitter<'_>) -> Result<(), ProgramError>,
    ) -> Result<Program, ProgramError> {
        let mut builder = ProgramBuilder::new(self.pipeline.rows().len() * self.replicas as usize)?;
        let work: usize = self.pipeline.rows().iter().map(Vec::len).sum();
        builder.reserve(work * self.replicas as usize * OPS_PER_WORK);
        let mut scratch = Scratch::new(self);
        for (id, row) in self.pipeline.workers() {
            let peers = Peers::new(self, &mut builder, id)?;
            let implied = implied(row);
            for _ in 0..self.replicas {
                let reductions = Reductions::new(&peers, &implied);
                let mut out = Emitter::new(self, builder.next_worker(), streams, reductions, &mut scratch);
                out.start()?;
                write(&mut out)?;
                out.finish()?;
                peers.stages().for_each(|stage| scratch.forget(stage));
            }
        }
        builder.finish()
    }
}
