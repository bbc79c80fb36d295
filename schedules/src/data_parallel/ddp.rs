//! `ddp` and `fsdp`: the [data-parallel pass](crate::lower) on a pipeline of one stage.
//!
//! Only the labels differ from `1f1b` on one worker with replicas: each layer has an op of its own,
//! and stands as a stage in that op's action.

use std::sync::Arc;

use debubble_sim::internal::Symmetry;
use debubble_sim::{Bytes, Program};

use super::error::{DataParallelError, check_size, check_workers};
use crate::costs::{Costs, Group, Layer, Replicas};
use crate::lower::{Buckets, DataParallel, Lowering, Reshard, Sharding};
use crate::pipeline::{Generator, Shape};

/// PyTorch's `DistributedDataParallel`: replicated weights, and gradients all-reduced in buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ddp {
    /// How many replicas there are.
    pub workers: u32,
    /// How many microbatches accumulate their gradients. Only the last one communicates, as under `no_sync`.
    pub microbatches: u32,
    /// The size at which a bucket is closed. As in PyTorch, `None` is 1 MiB for the first and 25 MiB for the rest.
    pub bucket_size: Option<Bytes>,
}

impl Ddp {
    /// One microbatch on each of `workers`, with PyTorch's bucket sizes.
    pub fn new(workers: u32) -> Self {
        Self { workers, microbatches: 1, bucket_size: None }
    }

    /// The size of each bucket, in the order of their all-reduces.
    pub fn bucket_sizes(&self, layers: &[Layer]) -> Vec<Bytes> {
        self.buckets().sizes(layers)
    }

    fn buckets(&self) -> Buckets {
        self.bucket_size.map_or(Buckets::PyTorch, Buckets::Size)
    }

    /// One training step of a model.
    pub fn to_program(&self, layers: &[Layer]) -> Result<Program, DataParallelError> {
        self.to_folded_program(layers, None)
    }

    /// The same, for only some of the workers.
    pub fn to_folded_program(
        &self,
        layers: &[Layer],
        symmetry: Option<Arc<Symmetry>>,
    ) -> Result<Program, DataParallelError> {
        let passes = (2 * layers.len() as u64).saturating_mul(self.microbatches.into());
        let ops = passes.saturating_add(3 * self.bucket_sizes(layers).len() as u64);
        let data_parallel = DataParallel { buckets: self.buckets(), ..DataParallel::default() };
        let lowering = Lowering { data_parallel, ..Lowering::default() };
        lower(layers, Shape::new(self.workers, self.microbatches), lowering, symmetry, ops)
    }
}

/// Fully sharded data parallelism: a layer's weights are gathered for each use, and its gradients scattered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fsdp {
    /// How many shards there are.
    pub workers: u32,
    /// How many microbatches accumulate their gradients. Each one gathers and scatters.
    pub microbatches: u32,
    /// How many layers ahead of the one that computes are gathered.
    pub prefetch: u32,
    /// When gathered weights are given back.
    pub reshard: Reshard,
}

impl Fsdp {
    /// PyTorch's defaults: one microbatch, one layer of prefetch, and resharding after the forward.
    pub fn new(workers: u32) -> Self {
        let DataParallel { prefetch, reshard, .. } = DataParallel::default();
        Self { workers, microbatches: 1, prefetch, reshard }
    }

    /// One training step of a model.
    pub fn to_program(&self, layers: &[Layer]) -> Result<Program, DataParallelError> {
        self.to_folded_program(layers, None)
    }

    /// The same, for only some of the workers.
    pub fn to_folded_program(
        &self,
        layers: &[Layer],
        symmetry: Option<Arc<Symmetry>>,
    ) -> Result<Program, DataParallelError> {
        const OPS_PER_LAYER: u64 = 15;
        let Self { workers, microbatches, prefetch, reshard } = *self;
        let ops = (layers.len() as u64 * OPS_PER_LAYER).saturating_mul(microbatches.into());
        let data_parallel = DataParallel { sharding: Sharding::Full, prefetch, reshard, ..DataParallel::default() };
        let lowering = Lowering { data_parallel, ..Lowering::default() };
        lower(layers, Shape::new(workers, microbatches), lowering, symmetry, ops)
    }
}

/// Each of the shape's workers is a replica, with about `ops` ops.
fn lower(
    layers: &[Layer],
    shape: Shape,
    lowering: Lowering,
    symmetry: Option<Arc<Symmetry>>,
    ops: u64,
) -> Result<Program, DataParallelError> {
    check_workers(shape.workers)?;
    let replicas = Replicas::new(Group::new(shape.workers, 1));
    let costs = Costs::from_layers(vec![layers.to_vec()]).with_replicas(replicas).with_symmetry(symmetry);
    check_size(&[costs.simulated_replicas().into(), ops])?;
    let pipeline = Generator::OneFOneB.generate(Shape::new(1, shape.microbatches))?;
    Ok(pipeline.to_program(&costs, Lowering { labels_layers_as_stages: true, ..lowering })?)
}
