//! Data-parallel copies of a pipeline: the collectives that keep them in step, and what they hold.
//!
//! The copies of one worker share a communicator, which has its own stream. With whole weights,
//! `REDUCE_GRAD` is an all-reduce. With sharded ones it is a reduce-scatter, and `UNSHARD` is an
//! all-gather. Compute waits for a gather just before using it, and for the reductions at their
//! `WAIT_REDUCE_GRAD` or before the optimizer.
//!
//! A stage is gathered and reduced whole, where FSDP goes layer by layer. DualPipe's two copies of a
//! stage are reduced apart. They are summed after that, and only if the lowering asks for it.

use std::collections::BTreeSet;

use debubble_sim::internal::Payload;
use debubble_sim::{
    Action, ActionKind, Bytes, Collective, CommId, EventId, Memory, Nanos, Op, ProgramBuilder, ProgramError, WorkerId,
};

use super::emit::{COMPUTE, Emitter, Lane};
use super::job::Job;
use crate::{Step, Work};

/// What the copies of one worker have in common.
pub(super) struct Peers {
    /// `None` with one replica.
    comm: Option<CommId>,
    /// In rising order.
    stages: Vec<u32>,
    /// For each of them, how long its gather and its reduction take.
    times: Vec<(Nanos, Nanos)>,
}

impl Peers {
    pub(super) fn new(job: Job<'_>, builder: &mut ProgramBuilder, worker: WorkerId) -> Result<Self, ProgramError> {
        let copies = (0..job.replicas).map(|replica| WorkerId(worker.0 * job.replicas + replica));
        let comm = (job.replicas > 1).then(|| builder.comm(&format!("replicas of {worker}"), copies)).transpose()?;
        let stages = super::stages_of(&job.pipeline.rows()[worker.index()]);
        let times = stages.iter().filter(|_| comm.is_some()).map(|stage| {
            let Memory { weights, gradients, .. } = job.costs.stages[*stage as usize].resident;
            let time = |kind, bytes| job.costs.replica_time(kind, bytes, worker);
            (time(Collective::AllGather, weights), time(reduction(job), gradients))
        });
        Ok(Self { comm, times: times.collect(), stages })
    }

    pub(super) fn stages(&self) -> impl Iterator<Item = u32> {
        self.stages.iter().copied()
    }
}

fn reduction(job: Job<'_>) -> Collective {
    if job.shard { Collective::ReduceScatter } else { Collective::AllReduce }
}

/// Where one worker's collectives stand.
pub(super) struct Reductions<'a> {
    peers: &'a Peers,
    /// The rest of the row's work, with the steps that the placement leaves unsaid.
    implied: &'a [Step],
    lane: Option<Lane>,
    /// In the order of [`Peers::stages`].
    stages: Vec<StageState>,
}

#[derive(Clone, Copy, Default)]
struct StageState {
    gathering: Option<EventId>,
    reducing: Option<EventId>,
    has_whole_weights: bool,
    has_whole_gradients: bool,
}

impl<'a> Reductions<'a> {
    pub(super) fn new(peers: &'a Peers, implied: &'a [Step]) -> Self {
        Self { peers, implied, lane: None, stages: vec![StageState::default(); peers.stages.len()] }
    }

    fn state(&mut self, stage: u32) -> &mut StageState {
        &mut self.stages[self.peers.stages.binary_search(&stage).expect("a stage of the worker's row")]
    }
}

impl Emitter<'_> {
    /// Accounts for what the worker's stages hold throughout.
    pub(super) fn start(&mut self) -> Result<(), ProgramError> {
        let shards = self.shards();
        let share = |whole: Bytes| Bytes(whole.0.div_ceil(shards));
        for stage in self.reductions.peers.stages() {
            let whole = self.whole(stage);
            let mut held = Memory { weights: share(whole.weights), ..Memory::default() };
            if !self.job.pipeline.is_inference() {
                (held.gradients, held.optimizer) = (share(whole.gradients), share(whole.optimizer));
            }
            self.worker.hold(Memory { activations: whole.activations, ..held });
        }
        self.take_implied_steps()
    }

    /// Runs the optimizer for the worker's stages, once their gradients are whole.
    pub(super) fn finish(mut self) -> Result<(), ProgramError> {
        let peers = self.reductions.peers;
        for stage in peers.stages() {
            self.replica_step(Step::WaitReduceGrad(stage))?;
        }
        if self.job.sum_copies {
            peers.stages().try_for_each(|stage| self.sum_copies(stage))?;
        }
        for update in peers.stages().map(|stage| Action::new(ActionKind::Update, stage, 0)) {
            let time = self.job.costs.time(update) / self.shards();
            if time > Nanos::ZERO && !self.job.pipeline.is_inference() {
                self.worker.push(Op::compute(time).action(update))?;
            }
        }
        Ok(())
    }

    /// All-reduces a stage's gradients among the workers of this replica that hold it.
    fn sum_copies(&mut self, stage: u32) -> Result<(), ProgramError> {
        let pipeline = self.job.pipeline;
        let homes = (0..pipeline.microbatches()).filter_map(|microbatch| pipeline.home(stage, microbatch));
        let homes: BTreeSet<WorkerId> = homes.map(|home| self.device(home)).collect();
        if homes.len() < 2 || !homes.contains(&self.worker.id()) {
            return Ok(());
        }
        let names: Vec<String> = homes.iter().map(WorkerId::to_string).collect();
        let comm = self.worker.comm(&format!("copies on {}", names.join(" and ")), homes)?;
        let op = Op::collective(Collective::AllReduce, self.whole(stage).gradients.0.div_ceil(self.shards()));
        let op = op.comm(comm).data(format!("gradients of stage {stage}"));
        self.worker.push(op.carries(Payload::gradients(stage..=stage))).map(drop)
    }

    /// Takes the implied steps up to the next work.
    #[inline]
    pub(super) fn take_implied_steps(&mut self) -> Result<(), ProgramError> {
        while let Some(step) = self.reductions.implied.split_off_first().filter(|step| step.work().is_none()) {
            self.replica_step(*step)?;
        }
        Ok(())
    }

    /// Takes an `UNSHARD`, a `RESHARD`, a `REDUCE_GRAD` or the wait for one.
    pub(super) fn replica_step(&mut self, step: Step) -> Result<(), ProgramError> {
        let (Step::Unshard(stage) | Step::Reshard(stage) | Step::ReduceGrad(stage) | Step::WaitReduceGrad(stage)) =
            step
        else {
            return Ok(());
        };
        let peers = self.reductions.peers;
        let (Some(comm), Ok(index)) = (peers.comm, peers.stages.binary_search(&stage)) else { return Ok(()) };
        let (mut state, (gather_time, reduction_time)) = (self.reductions.stages[index], peers.times[index]);
        let Memory { weights, gradients, .. } = self.whole(stage);
        let collective =
            |kind, bytes: Bytes| Op::collective(kind, bytes.0).comm(comm).name(step.to_string()).data(step.to_string());
        match step {
            Step::Unshard(_) if self.job.shard && !state.has_whole_weights => {
                let op = collective(Collective::AllGather, weights)
                    .time(gather_time)
                    .carries(Payload::weights(stage..=stage));
                state.gathering = Some(self.launch(op.allocates(Memory { weights, ..Memory::default() }))?);
                state.has_whole_weights = true;
            }
            Step::Reshard(_) if state.has_whole_weights => {
                state.gathering.take().inspect(|gathered| self.wait(COMPUTE, *gathered));
                let op = Op::compute(Nanos::ZERO).name(step.to_string());
                self.worker.push(op.frees(Memory { weights, ..Memory::default() }))?;
                state.has_whole_weights = false;
            }
            Step::ReduceGrad(_) => {
                let freed = if state.has_whole_gradients { gradients } else { Bytes(0) };
                let op = collective(reduction(self.job), gradients)
                    .time(reduction_time)
                    .carries(Payload::gradients(stage..=stage));
                state.reducing = Some(self.launch(op.frees(Memory { gradients: freed, ..Memory::default() }))?);
                state.has_whole_gradients = false;
            }
            Step::WaitReduceGrad(_) => _ = state.reducing.take().inspect(|reduced| self.wait(COMPUTE, *reduced)),
            _ => {}
        }
        self.reductions.stages[index] = state;
        Ok(())
    }

    /// Waits for the weights that `work` uses, and returns the whole gradients that it first fills.
    pub(super) fn prepare_shards(&mut self, work: Work) -> Bytes {
        let mut taken = Bytes(0);
        for action in work.actions() {
            let gradients = self.whole(action.stage).gradients;
            let state = self.reductions.state(action.stage);
            if matches!(action.kind, ActionKind::Backward | ActionKind::BackwardWeight) && !state.has_whole_gradients {
                state.has_whole_gradients = true;
                taken += gradients;
            }
            if let Some(gathered) = state.gathering.take() {
                self.wait(COMPUTE, gathered);
            }
        }
        taken
    }

    fn shards(&self) -> u64 {
        if self.job.shard { self.job.replicas.into() } else { 1 }
    }

    fn whole(&self, stage: u32) -> Memory {
        self.job.costs.stages[stage as usize].resident
    }

    /// Starts a collective after the compute so far, and marks its end.
    fn launch(&mut self, op: Op) -> Result<EventId, ProgramError> {
        let lane = self.reductions.lane.unwrap_or_else(|| self.open_lane("replicas".into()));
        self.reductions.lane = Some(lane);
        self.follow_compute(lane);
        self.worker.push(op.on(self.stream(lane)))?;
        Ok(self.record(lane))
    }
}
