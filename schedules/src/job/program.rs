//! A job as a program.
//!
//! Each action is a compute op, followed by one collective for each kind of transfer that its layers wait for. That
//! collective takes as long as all those waits together. Data parallelism and the pipeline's messages are lowered
//! like any pipeline's.

use debubble_model::job::{self, JobError, Ranks};
use debubble_model::layer::{Activity, Exposed, PartCosts, PartKind, State, Timer};
use debubble_sim::internal::{LinkOp, Traffic};
use debubble_sim::{Assumptions, Bytes, Collective, Graph, Memory, Nanos, Program};

use super::{PreparedJob, Stage};
use crate::Transfers;
use crate::costs::{Costs, ExposedCollective, Group, Layer, Parameters, Replicas, StageCosts};
use crate::lower::{Buckets, DataParallel, Gather, Lowering, Reduce, Sharding};

/// Which GPUs a program has workers for. The step time is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WrittenRanks {
    /// One of each pipeline rank, since the others do the same.
    OneOfEach,
    /// All, with their real communicators.
    All,
}

impl PreparedJob<'_> {
    /// The job's program.
    pub fn program(&self, ranks: WrittenRanks) -> Result<Program, JobError> {
        let costs = self.costs().with_exposed(self.stages.iter().map(|stage| self.exposed(stage)).collect());
        self.lower(&costs, ranks)
    }

    /// The step time of [`Self::program`], from a smaller program in which an action and its collectives are one op.
    pub fn step_time(&self) -> Result<Nanos, JobError> {
        self.time(&self.costs())
    }

    /// Where the framework puts sends and receives.
    pub fn transfers(&self) -> Transfers {
        self.schedule.transfers(&self.job)
    }

    pub(super) fn time(&self, costs: &Costs) -> Result<Nanos, JobError> {
        let program = self.lower(costs, WrittenRanks::OneOfEach)?;
        Ok(Graph::new(&program, Assumptions::default()).simulate().step_time())
    }

    fn lower(&self, costs: &Costs, ranks: WrittenRanks) -> Result<Program, JobError> {
        let mut lowering = self.lowering();
        lowering.simulated_replicas = (ranks == WrittenRanks::OneOfEach).then_some(1);
        let pipeline = self.schedule.pipeline(&self.job);
        pipeline
            .and_then(|pipeline| pipeline.to_program(costs, lowering))
            .map_err(|error| JobError::new("schedule", error))
    }

    /// The framework's placement and data parallelism.
    pub fn lowering(&self) -> Lowering {
        let job = &self.job;
        let bucket = job.bucket_size.unwrap_or((1_000_000 * u64::from(job.dense_replicas().size)).max(40_000_000));
        let data_parallel = DataParallel {
            sharding: match job.sharding {
                job::Sharding::None => Sharding::None,
                job::Sharding::Optimizer => Sharding::Optimizer,
                job::Sharding::Full => Sharding::Full,
            },
            buckets: match (job.is_megatron(), job.overlap_grad_reduce) {
                (true, true) => Buckets::Megatron(Bytes(bucket) * job.gradient_precision.bytes()),
                (true, false) => Buckets::Size(Bytes(u64::MAX)),
                (false, _) => Buckets::PyTorch,
            },
            reduce: if job.overlap_grad_reduce { Reduce::DuringBackward } else { Reduce::AfterStep },
            gather: if job.overlap_param_gather || job.gathers_for_each_microbatch() {
                Gather::Overlapped
            } else {
                Gather::Blocking
            },
            ..DataParallel::default()
        };
        Lowering {
            data_parallel,
            sum_copies: self.schedule.copies() > 1,
            skips_safety_check: true,
            ..self.transfers().into()
        }
    }

    /// The stages' costs, in which an action's time includes the transfers that its layers wait for.
    pub fn costs(&self) -> Costs {
        let (job, timer) = (&self.job, self.predictor.timer(&self.job));
        let mut numbers = 0..;
        let mut layer = |part: &usize| {
            let (kind, costs) = &self.parts.0[*part];
            let name = match kind {
                PartKind::Embedding => "embedding".into(),
                PartKind::Layer { .. } => format!("layer {}", numbers.next().unwrap_or(0)),
                PartKind::MultiToken => "multi-token".into(),
                PartKind::Head => "head".into(),
            };
            self.layer(name, costs)
        };
        let mut costs =
            Costs::from_layers(self.stages.iter().map(|stage| stage.parts.iter().map(&mut layer).collect()).collect());
        for (costs, stage) in costs.stages.iter_mut().zip(&self.stages) {
            self.complete(costs, stage, &timer);
        }
        costs.message = self.message_bytes();
        let replicas = Replicas {
            count: job.gpus / job.pipeline_parallel,
            dense: self.replica_group(job.dense_replicas(), &timer),
            experts: Some(self.replica_group(job.expert_replicas(), &timer)),
            tied_embeddings: self.tied_embeddings(&timer),
        };
        let send = |boundary: u32| timer.send(costs.message, self.nodes_between(boundary, boundary + 1));
        let times = (0..job.stages() - 1).map(send).collect();
        costs.with_transfer_times(times).with_replicas(replicas)
    }

    fn layer(&self, name: String, part: &PartCosts) -> Layer {
        let sizes = |count: u64| Parameters {
            weights: Bytes(count * State(&self.job).gathered_bytes()),
            gradients: Bytes(count * self.job.gradient_precision.bytes()),
            ..Parameters::default()
        };
        let dense = sizes(part.parameters.dense);
        Layer {
            weights: dense.weights,
            activation: part.memory.kept,
            experts: sizes(part.parameters.experts),
            ..Layer::new(name, vec![dense.gradients], part.forward.total, part.backward.total)
        }
    }

    /// Adds what the sum of a stage's layers does not tell.
    fn complete(&self, costs: &mut StageCosts, stage: &Stage, timer: &Timer<'_>) {
        let (memory, mut resident) = (self.stage_memory(stage), State(&self.job).resident(stage.parameters));
        (costs.forward, costs.backward) = (stage.forward, stage.backward);
        (costs.backward_input, costs.backward_weight) = (stage.backward_input, stage.backward_weight);
        costs.update = self.once_a_step(stage, timer).into_iter().sum();
        costs.kept_for_weight = memory.kept_for_weight;
        costs.recomputed = self.costs_of(stage).next_back().map_or(Bytes(0), |last| last.memory.working);
        // Lowering takes the other replicas' shards off, and adds gathered weights and whole gradients as they come.
        if self.job.sharding == job::Sharding::Full {
            let shards = stage.parameters.sharded(&self.job);
            let elsewhere = |bytes: u64| Bytes(bytes * (stage.parameters.total() - shards));
            let master = if self.job.is_megatron() { 0 } else { 2 };
            resident = Memory {
                weights: Bytes((2 + master) * shards) + elsewhere(State(&self.job).gathered_bytes()),
                gradients: Bytes(self.job.gradient_precision.bytes() * stage.parameters.total()),
                ..resident
            };
        }
        costs.resident = resident;
    }

    /// With several groups of shards, a reduction ends with an all-reduce of each shard across the groups.
    fn replica_group(&self, replicas: Ranks, timer: &Timer<'_>) -> Group {
        let shards = if self.job.sharding == job::Sharding::None { replicas } else { self.job.shards(replicas) };
        let copies = Ranks { size: replicas.size / shards.size, stride: shards.size * shards.stride };
        let [inside, across] =
            [shards, copies].map(|ranks| timer.traffic(LinkOp::Collective(Collective::AllReduce), Bytes(0), ranks));
        let (cluster, factor) = (self.predictor.cluster.clone(), self.predictor.calibration.links);
        Group::new(replicas.size, replicas.stride).timed(move |collective, bytes, _| {
            let time = |collective, bytes, among: Traffic| {
                cluster.time(Traffic::new(LinkOp::Collective(collective), bytes, among.gpus, among.nodes))
            };
            let mut total = time(collective, bytes, inside);
            if collective == Collective::ReduceScatter {
                total += time(Collective::AllReduce, bytes / u64::from(shards.size), across);
            }
            Nanos::from_seconds(total.as_seconds() * factor)
        })
    }

    fn tied_embeddings(&self, timer: &Timer<'_>) -> Option<(Bytes, Nanos)> {
        let (job, model) = (&self.job, &self.predictor.model);
        let bytes = Bytes(self.parts.of(PartKind::Embedding).parameters.dense * job.gradient_precision.bytes());
        let is_shared = (model.tied_embeddings || model.multi_token_heads > 0) && job.pipeline_parallel > 1;
        let stride = if self.nodes_between(0, job.stages() - 1) > 1 { timer.gpus_per_node() } else { 1 };
        is_shared.then(|| (bytes, timer.collective(Collective::AllReduce, bytes, Ranks { size: 2, stride })))
    }

    /// 2 if any GPU's message from one stage to the other leaves its node, and else 1.
    fn nodes_between(&self, one: u32, other: u32) -> u32 {
        let rank = |stage| self.schedule.sample.worker_of(stage, 0).map_or(0, |worker| u64::from(worker.0));
        let (size, cluster) = (u64::from(self.job.gpus / self.job.pipeline_parallel), &self.predictor.cluster);
        let (first, last) = (rank(one).min(rank(other)) * size, (rank(one).max(rank(other)) + 1) * size - 1);
        1 + u32::from(cluster.node_of(first) != cluster.node_of(last))
    }

    fn exposed(&self, stage: &Stage) -> Vec<ExposedCollective> {
        let mut all: Vec<ExposedCollective> = Vec::new();
        for part in self.costs_of(stage) {
            for (pass, times) in [&part.forward, &part.backward, &part.backward_input].into_iter().enumerate() {
                for exposed in times.exposed.iter().filter(|exposed| exposed.time > Nanos::ZERO) {
                    let new = collective_of(exposed);
                    let same =
                        all.iter().position(|known| (&known.name, known.collective) == (&new.name, new.collective));
                    let place = same.unwrap_or(all.len());
                    all.extend(same.is_none().then(|| new.clone()));
                    let known = &mut all[place];
                    known.bytes = known.bytes.max(new.bytes);
                    *[&mut known.forward, &mut known.backward, &mut known.backward_input][pass] += exposed.time;
                    known.pair = known.forward + known.backward;
                }
            }
        }
        all
    }
}

/// The name of the group that runs a transfer, which is also that of its communicator and its stream.
pub(super) fn group_name(activity: Activity, operation: LinkOp) -> &'static str {
    match (activity, operation) {
        (Activity::TensorParallel, _) => "tensor parallel",
        (Activity::ContextParallel, LinkOp::Send) => "context-parallel ring",
        (Activity::ContextParallel, _) => "context parallel",
        (_, LinkOp::Collective(Collective::AllToAll)) => "expert parallel",
        _ => "expert-tensor parallel",
    }
}

/// The hops of a ring together move what an all-gather does.
pub(super) fn as_collective(operation: LinkOp) -> Collective {
    match operation {
        LinkOp::Collective(collective) => collective,
        _ => Collective::AllGather,
    }
}

/// A collective that takes no time yet.
fn collective_of(exposed: &Exposed) -> ExposedCollective {
    let Exposed { activity, operation, ranks, bytes, .. } = *exposed;
    ExposedCollective {
        name: group_name(activity, operation).into(),
        collective: as_collective(operation),
        bytes: Bytes(bytes.0.next_multiple_of(4 * u64::from(ranks.size))),
        group: Group::new(ranks.size, ranks.stride),
        forward: Nanos::ZERO,
        backward: Nanos::ZERO,
        backward_input: Nanos::ZERO,
        backward_weight: Nanos::ZERO,
        pair: Nanos::ZERO,
    }
}
