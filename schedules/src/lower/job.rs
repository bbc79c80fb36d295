//! A request to lower a pipeline, checked, with every choice made.

use debubble_sim::internal::limits;
use debubble_sim::{Bytes, Memory, Nanos, ProgramError, WorkerId};

use super::options::{Gather, Lowering, Reduce, Sharding};
use crate::costs::Costs;
use crate::pipeline::{
    Communicators, Direction, Message, Pipeline, PipelineError, Transfers, Work, check_stage_count, fits_limit,
};

/// A pipeline to be lowered.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub pipeline: &'a Pipeline,
    pub costs: &'a Costs,
    pub lowering: Lowering,
    pub communicators: Communicators,
    /// How many replicas are written.
    pub replicas: u32,
    /// Whether fully sharded weights are gathered and reduced in every action, as without a pipeline.
    /// A stage of a real pipeline keeps them from its `UNSHARD` to its `RESHARD`.
    pub gathers_for_each_use: bool,
    /// Whether every message has a buffer for the whole step, as in PyTorch 2.11.
    pub holds_receive_buffers: bool,
}

/// What a compute op takes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct OpCost {
    pub time: Nanos,
    pub allocates: Memory,
    pub frees: Memory,
}

impl<'a> Job<'a> {
    pub(super) fn new(pipeline: &'a Pipeline, costs: &'a Costs, mut lowering: Lowering) -> Result<Self, PipelineError> {
        if costs.stages.len() != pipeline.stages() as usize {
            return Err(PipelineError::CostCount { costs: costs.stages.len(), stages: pipeline.stages() });
        }
        let workers = pipeline.rows().len();
        if workers.saturating_mul(costs.replicas() as usize) > limits::WORKERS {
            return Err(ProgramError::TooManyWorkers(workers.saturating_mul(costs.replicas() as usize)).into());
        }
        let replicas =
            lowering.simulated_replicas.map_or(costs.simulated_replicas(), |some| some.clamp(1, costs.replicas()));
        if !fits_limit(u64::from(pipeline.stages()) * u64::from(replicas), pipeline.microbatches().into()) {
            return Err(PipelineError::TooManyReplicas(replicas));
        }
        check_stage_count(u64::from(pipeline.stages()) * u64::from(replicas))?;
        lowering.sum_copies &= !pipeline.is_inference();
        let options = &mut lowering.data_parallel;
        if lowering.shard {
            options.sharding = Sharding::Full;
        }
        let is_fully_sharded = options.sharding == Sharding::Full;
        let has_pairs = || pipeline.rows().iter().flatten().any(|work| matches!(work, Work::Pair(..)));
        let gathers_for_each_use = is_fully_sharded && pipeline.stages() == 1 && !has_pairs();
        // PyTorch's runtime waits for the whole of an `UNSHARD`, and starts no reduction before `REDUCE_GRAD`.
        if is_fully_sharded && !gathers_for_each_use && lowering.transfers.suits_pytorch() {
            options.gather = Gather::Blocking;
            if options.reduce == Reduce::DuringBackward {
                options.reduce = Reduce::AfterStage;
            }
        }
        let is_batched = lowering.transfers == Transfers::Megatron0_18 && pipeline.stages() as usize <= workers;
        let communicators = if is_batched { Communicators::Shared } else { lowering.communicators_for(workers) };
        Ok(Self {
            pipeline,
            costs,
            lowering,
            communicators,
            replicas,
            gathers_for_each_use,
            holds_receive_buffers: false,
        })
    }

    /// The program's worker for one replica of a pipeline's worker.
    pub(super) fn program_worker(&self, worker: WorkerId, replica: u32) -> WorkerId {
        WorkerId(worker.0 * self.replicas + replica)
    }

    /// What `work` takes on `worker`, without any sharded weights and gradients.
    pub(super) fn cost(&self, worker: WorkerId, work: Work) -> OpCost {
        let Self { pipeline, costs, .. } = *self;
        let time = match work {
            Work::Single(action) => costs.time(action),
            Work::Pair(forward, backward) => costs.pair_time(forward, backward),
        };
        let mut cost = OpCost { time, ..OpCost::default() };
        for action in work.actions() {
            let taken = costs.allocates(action);
            cost.allocates.activations += taken;
            // With no backward to come, an activation lives only as long as its forward.
            cost.frees.activations += if pipeline.is_inference() { taken } else { costs.frees(action) };
            if let Some((message, _)) = pipeline.input(worker, action) {
                cost.frees = cost.frees + self.receive_buffer(message);
            }
        }
        cost
    }

    /// What is held from when a message begins to arrive until the action that uses it ends.
    pub(super) fn receive_buffer(&self, message: Message) -> Memory {
        let receive_buffers = if self.holds_receive_buffers { Bytes(0) } else { self.costs.message_bytes(message) };
        Memory { receive_buffers, ..Memory::default() }
    }

    /// The receive buffers that a stage holds throughout. PyTorch 2.11 takes them for a neighbour on the same worker too.
    pub(super) fn held_receive_buffers(&self, stage: u32) -> Memory {
        if !self.holds_receive_buffers {
            return Memory::default();
        }
        let after = |boundary| {
            let message = |microbatch| Message { direction: Direction::Forward, boundary, microbatch };
            (0..self.pipeline.microbatches())
                .map(|microbatch| self.costs.message_bytes(message(microbatch)))
                .sum::<Bytes>()
        };
        let gradients = (stage + 1 < self.pipeline.stages() && !self.pipeline.is_inference()).then_some(stage);
        let receive_buffers = stage.checked_sub(1).into_iter().chain(gradients).map(after).sum();
        Memory { receive_buffers, ..Memory::default() }
    }
}
