//! Weights, gradients and the optimizer: the bytes that they take and move, and the time of the update.

use std::ops::Add;

use debubble_sim::{Bytes, Collective, Memory, Nanos};

use super::step::run;
use super::{Kernel, Timer};
use crate::hardware::Operator;
use crate::job::{ComputePrecision, GradientPrecision, Job, Ranks, Sharding};

/// Parameters on one GPU, before data parallelism shards them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ParameterCounts {
    pub dense: u64,
    /// Those of routed experts, which have replicas of their own.
    pub experts: u64,
}

impl ParameterCounts {
    pub fn total(self) -> u64 {
        self.dense + self.experts
    }

    /// One GPU's shard.
    pub fn sharded(self, job: &Job) -> u64 {
        let shard = |count: u64, replicas| count.div_ceil(job.shards(replicas).size.into());
        shard(self.dense, job.dense_replicas()) + shard(self.experts, job.expert_replicas())
    }
}

impl Add for ParameterCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { dense: self.dense + other.dense, experts: self.experts + other.experts }
    }
}

/// How a job keeps and updates its parameters.
#[derive(Clone, Copy)]
pub struct State<'a>(pub &'a Job);

impl State<'_> {
    /// The bytes of a parameter as it is gathered.
    pub fn gathered_bytes(self) -> u64 {
        if self.0.fp8_param_gather { 1 } else { 2 }
    }

    /// What one GPU holds for the whole step.
    pub fn resident(self, parameters: ParameterCounts) -> Memory {
        let (job, whole, shard) = (self.0, parameters.total(), parameters.sharded(self.0));
        let (gradient, moments) = (job.gradient_precision.bytes(), if job.bf16_moments { 4 } else { 8 });
        // FP8 weights and their transposes take the place of the bf16 weights, or are cached beside them.
        let weight = if job.precision == ComputePrecision::Fp8 && !job.fp8_param_gather { 4 } else { 2 };
        let (weights, gradients, optimizer) = match (job.is_megatron(), job.sharding, job.pipeline_parallel) {
            (true, Sharding::Full, 1) => (2 * shard, gradient * shard, (4 + moments) * shard),
            (true, ..) => (weight * whole, gradient * whole, (4 + moments) * shard),
            // A pipeline keeps its stages gathered, and sums their gradients whole.
            (false, Sharding::Full, 2..) => (4 * shard + 2 * whole, gradient * whole, moments * shard),
            (false, ..) => (4 * shard, 4 * shard, moments * shard),
        };
        Memory {
            weights: Bytes(weights),
            gradients: Bytes(gradients),
            optimizer: Bytes(optimizer),
            ..Memory::default()
        }
    }

    /// What the update holds on top of that: Megatron's fp32 copy of bf16 gradients.
    pub fn held_by_update(self, parameters: ParameterCounts) -> Bytes {
        let copies = self.0.is_megatron() && self.0.gradient_precision == GradientPrecision::Bf16;
        Bytes(if copies { 4 * parameters.sharded(self.0) } else { 0 })
    }

    /// What kernels lose to a gather and to a reduction of these parameters. That goes by the bytes which NCCL's
    /// kernels move, however long the network takes over them.
    pub fn contention(self, parameters: ParameterCounts, timer: &Timer<'_>) -> [Nanos; 2] {
        let job = self.0;
        let lost = |collective, bytes: u64| {
            let time = |count: u64, replicas: Ranks| {
                let in_one_node = Ranks { size: replicas.size.min(timer.gpus_per_node()), stride: 1 };
                if count > 0 { timer.collective(collective, Bytes(bytes * count), in_one_node) } else { Nanos::ZERO }
            };
            timer.contention(
                time(parameters.dense, job.dense_replicas()) + time(parameters.experts, job.expert_replicas()),
            )
        };
        [
            lost(Collective::AllGather, self.gathered_bytes()),
            lost(Collective::ReduceScatter, job.gradient_precision.bytes()),
        ]
    }

    /// All that a GPU does once a step for its parameters.
    pub fn update_time(self, parameters: ParameterCounts, timer: &Timer<'_>) -> Nanos {
        let (job, whole, shard) = (self.0, parameters.total(), parameters.sharded(self.0));
        // Clipping reads the gradients for their norm, and then scales them.
        let mut bytes = 12 * shard;
        if job.is_megatron() {
            let buffer = if job.sharding == Sharding::Full { shard } else { whole };
            let casts = if job.precision == ComputePrecision::Fp8 { 4 * buffer } else { 0 };
            // The buffer of gradients is cleared, and scaled before it is reduced.
            bytes += 3 * job.gradient_precision.bytes() * buffer + casts + self.held_by_update(parameters).0 * 3 / 2;
        } else if job.pipeline_parallel > 1 {
            bytes += 12 * whole;
        }
        let kernels =
            [Kernel::new("Adam", Operator::Optimizer { parameters: shard }), Kernel::elementwise("clipping", bytes)];
        timer.pass(&run(kernels.map(|kernel| kernel.times(timer.constants.copy_slowdown).launched(0.0)))).total
    }
}
