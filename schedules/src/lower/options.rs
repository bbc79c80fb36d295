//! The choices in turning a pipeline into a program.

use debubble_sim::Bytes;

use crate::pipeline::{Communicators, Transfers};

/// The choices in turning a pipeline into a program. A bare [`Transfers`] converts into one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lowering {
    /// Where sends and receives go. A [`PlacedPipeline`](crate::PlacedPipeline) has its own.
    pub transfers: Transfers,
    /// `None` leaves them to the placement.
    pub communicators: Option<Communicators>,
    /// Whether replicas each hold a shard of the weights, and not a copy.
    pub shard: bool,
    /// Whether the gradients of a stage that lives on several workers, as in DualPipe, are summed before the update.
    pub sum_copies: bool,
    /// How replicas keep in step. `shard` overrides its `sharding`.
    #[doc(hidden)]
    pub data_parallel: DataParallel,
    /// Writes only so many of the replicas, which are all alike. Their collectives still take the
    /// time of the whole group, and they hold the same shards. `None` writes all.
    #[doc(hidden)]
    pub simulated_replicas: Option<u32>,
    /// Spares Megatron's placements the simulation with which they refuse an order that they make unsafe.
    #[doc(hidden)]
    pub skips_safety_check: bool,
    /// Gives every layer of a single stage its own ops, with its index as the stage of their actions.
    pub(crate) labels_layers_as_stages: bool,
}

impl From<Transfers> for Lowering {
    fn from(transfers: Transfers) -> Self {
        Self { transfers, ..Self::default() }
    }
}

impl Lowering {
    /// The communicators that a pipeline of so many workers gets.
    #[doc(hidden)]
    pub fn communicators_for(self, workers: usize) -> Communicators {
        let usual = match self.transfers {
            Transfers::MegatronOverlap | Transfers::Megatron0_18 if workers == 2 => Communicators::Edge,
            Transfers::MegatronOverlap | Transfers::Megatron0_18 => Communicators::Pair,
            Transfers::PyTorch2_16 => Communicators::Edge,
            _ => Communicators::Shared,
        };
        self.transfers.fixed_communicators().or(self.communicators).unwrap_or(usual)
    }
}

/// How replicas keep their weights equal. The default is PyTorch's DDP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataParallel {
    /// What they divide among themselves.
    pub sharding: Sharding,
    /// Which gradients are reduced together. Fully sharded ones go layer by layer.
    pub buckets: Buckets,
    /// How many layers, or buckets, are gathered ahead of the one that computes.
    pub prefetch: u32,
    /// When a single stage gives fully sharded weights back.
    pub reshard: Reshard,
    /// When gradients are reduced.
    pub reduce: Reduce,
    /// Whether gathers run beside compute.
    pub gather: Gather,
}

impl Default for DataParallel {
    fn default() -> Self {
        Self {
            sharding: Sharding::None,
            buckets: Buckets::PyTorch,
            prefetch: 1,
            reshard: Reshard::AfterForward,
            reduce: Reduce::DuringBackward,
            gather: Gather::Overlapped,
        }
    }
}

/// What replicas divide among themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharding {
    /// Nothing. Gradients are all-reduced.
    None,
    /// The optimizer's state and work, as Megatron's distributed optimizer does. Gradients are
    /// reduce-scattered, and the updated weights all-gathered, once a step.
    Optimizer,
    /// Weights and gradients too, as FSDP does.
    Full,
}

/// When a bucket of gradients is closed. Tensors are never split, so it may come out larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buckets {
    /// The first at 1 MiB, and the others at 25 MiB.
    PyTorch,
    /// At this size.
    Size(Bytes),
    /// At this size on stage 0. Every other stage is one bucket.
    Megatron(Bytes),
}

/// When a layer's gathered weights are given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reshard {
    /// After each use, so that the backward gathers them again. This is ZeRO stage 3.
    AfterForward,
    /// After the backward, so that the whole model is held between the passes.
    AfterBackward,
}

/// When a stage's gradients are reduced. A single, fully sharded stage does so in every backward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduce {
    /// Each bucket as soon as the stage's last backward has filled it.
    DuringBackward,
    /// All at the stage's `REDUCE_GRAD`.
    AfterStage,
    /// All after the worker's last action.
    AfterStep,
}

/// Whether gathers run beside compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gather {
    /// Each layer waits only for its own weights.
    Overlapped,
    /// A fully sharded stage waits for all of its weights. A sharded optimizer gathers them after its update.
    Blocking,
}
