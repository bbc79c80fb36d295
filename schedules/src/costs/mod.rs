//! What a pipeline's actions and messages cost in time and memory.
//!
//! [`CostOptions`] holds what the user said, and a [`CostModel`] works out the [`Costs`] of any
//! count of stages from it. An option overrides a table, and a table a default.

mod error;
mod layer;
mod layout;
mod model;
mod notes;
mod parallel;
mod recompute;
mod replicas;
mod resolve;
mod rules;
mod shares;
mod split;
mod stage;

use std::sync::Arc;

use debubble_sim::internal::{Cluster, Symmetry};
use debubble_sim::{Action, ActionKind, Bytes, Memory, Nanos, WorkerId};

pub use error::CostError;
pub use layer::{Layer, Parameters};
pub use layout::Layout;
pub use model::{CostModel, CostOptions};
pub use replicas::{ExposedCollective, Group, Replicas};
pub use resolve::ResolvedCosts;
pub use split::{Slice, SliceCosts};

use crate::pipeline::Message;

/// The costs of one stage, for one microbatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageCosts {
    /// F.
    pub forward: Nanos,
    /// B.
    pub backward: Nanos,
    /// I.
    pub backward_input: Nanos,
    /// W.
    pub backward_weight: Nanos,
    /// An overlapped pair whose forward is on this stage. `None` is the sum of its halves.
    pub pair: Option<Nanos>,
    /// The optimizer, once a step.
    pub update: Nanos,
    /// Taken when F starts, and freed when B or W ends.
    pub activation: Bytes,
    /// The part of the activation that outlives I.
    pub kept_for_weight: Bytes,
    /// Held only while B or I runs, when they recompute the activation.
    pub recomputed: Bytes,
    /// Weights, gradients and optimizer state.
    pub resident: Memory,
    /// The layers that it holds, or 1 where that is not known.
    pub layers: u32,
}

impl StageCosts {
    /// A stage with these F, I and W, whose B is I + W and which takes no memory.
    pub fn new(forward: Nanos, backward_input: Nanos, backward_weight: Nanos) -> Self {
        Self {
            forward,
            backward: backward_input + backward_weight,
            backward_input,
            backward_weight,
            pair: None,
            update: Nanos::ZERO,
            activation: Bytes(0),
            kept_for_weight: Bytes(0),
            recomputed: Bytes(0),
            resident: Memory::default(),
            layers: 1,
        }
    }
}

/// The costs of a whole pipeline.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Costs {
    /// One entry for each stage, for a typical whole microbatch.
    pub stages: Vec<StageCosts>,
    /// The time of one message, unless it leaves its node or was measured on its own.
    pub transfer: Nanos,
    /// The size of one message.
    pub message: Bytes,
    transfer_between_nodes: Option<Nanos>,
    /// Empty, or the time of a message after each stage but the last.
    transfer_by_boundary: Vec<Nanos>,
    /// Empty, or its size.
    message_by_boundary: Vec<Bytes>,
    variation: Variation,
    cluster: Arc<Cluster>,
    replicas: Replicas,
    /// The replicas that programs are written for. `None` is all.
    symmetry: Option<Arc<Symmetry>>,
    /// Empty, or the layers of each stage. Without them a stage's layers are alike.
    layers: Vec<Vec<Layer>>,
    /// Empty, or a list for each stage.
    exposed: Vec<Vec<ExposedCollective>>,
    /// Whether backwards run the forward again, once.
    recomputes: bool,
}

/// How microbatches differ from the typical one.
#[derive(Clone, Debug, PartialEq)]
enum Variation {
    /// The first few, if any, have costs of their own.
    First(Vec<Costs>),
    /// They are the slices of whole microbatches, in turn. There is at least one.
    Slices(Vec<Costs>),
}

impl Costs {
    /// These stages, with free messages.
    pub fn new(stages: Vec<StageCosts>) -> Self {
        Self {
            stages,
            transfer: Nanos::ZERO,
            message: Bytes(0),
            transfer_between_nodes: None,
            transfer_by_boundary: Vec::new(),
            message_by_boundary: Vec::new(),
            variation: Variation::First(Vec::new()),
            cluster: Arc::default(),
            replicas: Replicas::new(Group::new(1, 1)),
            symmetry: None,
            layers: Vec::new(),
            exposed: Vec::new(),
            recomputes: false,
        }
    }

    /// Changes every stage, and with it each microbatch's own costs.
    #[doc(hidden)]
    pub fn map_stages(&mut self, change: impl Fn(StageCosts) -> StageCosts) {
        self.map_numbered_stages(|_, stage| change(stage));
    }

    fn map_numbered_stages(&mut self, change: impl Fn(usize, StageCosts) -> StageCosts) {
        let (Variation::First(others) | Variation::Slices(others)) = &mut self.variation;
        let others = others.iter_mut().flat_map(|other| other.stages.iter_mut().enumerate());
        for (number, stage) in self.stages.iter_mut().enumerate().chain(others) {
            *stage = change(number, *stage);
        }
    }

    /// Whether any answer below depends on the microbatch.
    #[inline]
    #[doc(hidden)]
    pub fn varies_by_microbatch(&self) -> bool {
        let (Variation::First(others) | Variation::Slices(others)) = &self.variation;
        !others.is_empty()
    }

    /// How many kinds of microbatch there are. Those of one kind cost the same.
    pub(crate) fn kind_count(&self) -> usize {
        match &self.variation {
            Variation::First(first) => first.len() + 1,
            Variation::Slices(slices) => slices.len(),
        }
    }

    #[inline]
    pub(crate) fn kind_of(&self, microbatch: u32) -> usize {
        match &self.variation {
            Variation::First(first) => first.len().min(microbatch as usize),
            Variation::Slices(slices) => microbatch as usize % slices.len(),
        }
    }

    /// How many of the pipeline's microbatches make up a whole one.
    #[doc(hidden)]
    pub fn slice_count(&self) -> u32 {
        match &self.variation {
            Variation::First(_) => 1,
            Variation::Slices(slices) => slices.len() as u32,
        }
    }

    #[inline]
    fn of_microbatch(&self, microbatch: u32) -> &Self {
        match &self.variation {
            Variation::First(first) => first.get(microbatch as usize).unwrap_or(self),
            Variation::Slices(slices) => &slices[microbatch as usize % slices.len()],
        }
    }

    #[inline]
    fn stage_of(&self, action: Action) -> &StageCosts {
        &self.of_microbatch(action.microbatch).stages[action.stage as usize]
    }

    /// How long an action takes.
    #[inline]
    #[doc(hidden)]
    pub fn time(&self, action: Action) -> Nanos {
        let stage = self.stage_of(action);
        match action.kind {
            ActionKind::Forward => stage.forward,
            ActionKind::Backward => stage.backward,
            ActionKind::BackwardInput => stage.backward_input,
            ActionKind::BackwardWeight => stage.backward_weight,
            _ => self.stages[action.stage as usize].update,
        }
    }

    /// How long an overlapped pair takes.
    #[doc(hidden)]
    pub fn pair_time(&self, forward: Action, backward: Action) -> Nanos {
        self.stage_of(forward).pair.unwrap_or_else(|| self.time(forward) + self.time(backward))
    }

    /// The activation memory that an action takes at its start.
    #[doc(hidden)]
    pub fn allocates(&self, action: Action) -> Bytes {
        let stage = self.stage_of(action);
        match action.kind {
            ActionKind::Forward => stage.activation,
            ActionKind::Backward => stage.recomputed,
            // After recomputing, W may need more than F kept.
            ActionKind::BackwardInput => stage.recomputed + (stage.kept_for_weight - stage.activation),
            _ => Bytes(0),
        }
    }

    /// The activation memory that an action gives back at its end.
    #[doc(hidden)]
    pub fn frees(&self, action: Action) -> Bytes {
        let stage = self.stage_of(action);
        match action.kind {
            ActionKind::Backward => stage.recomputed + stage.activation,
            ActionKind::BackwardInput => stage.recomputed + (stage.activation - stage.kept_for_weight),
            ActionKind::BackwardWeight => stage.kept_for_weight,
            _ => Bytes(0),
        }
    }

    /// How long a message takes between two workers of the pipeline.
    #[inline]
    #[doc(hidden)]
    pub fn transfer_time(&self, message: Message, from: WorkerId, to: WorkerId) -> Nanos {
        let own = self.of_microbatch(message.microbatch);
        match (own.transfer_by_boundary.get(message.boundary as usize), own.transfer_between_nodes) {
            (Some(time), _) => *time,
            (None, Some(time)) if leaves_node(&self.cluster, from, to) => time,
            _ => own.transfer,
        }
    }

    /// The size of a message.
    #[doc(hidden)]
    pub fn message_bytes(&self, message: Message) -> Bytes {
        let own = self.of_microbatch(message.microbatch);
        own.message_by_boundary.get(message.boundary as usize).copied().unwrap_or(own.message)
    }
}

/// Whether a message between two workers does so in any replica. The slowest replica sets the step.
fn leaves_node(cluster: &Cluster, from: WorkerId, to: WorkerId) -> bool {
    let first = cluster.first_gpu(from.min(to), 0);
    let last = cluster.first_gpu(from.max(to), cluster.replicas - 1);
    cluster.node_of(first) != cluster.node_of(last)
}
