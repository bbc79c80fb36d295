//! What a pipeline's actions and messages cost in time and memory.

use debubble_sim::{Action, ActionKind, Bytes, Memory, Nanos, WorkerId};

use crate::Message;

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
    /// Weights, gradients and optimizer state.
    pub resident: Memory,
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
            resident: Memory::default(),
        }
    }
}

/// The costs of a whole pipeline.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Costs {
    /// One entry for each stage.
    pub stages: Vec<StageCosts>,
    /// The time of one message.
    pub transfer: Nanos,
    /// The size of one message.
    pub message: Bytes,
}

impl Costs {
    /// These stages, with free messages.
    pub fn new(stages: Vec<StageCosts>) -> Self {
        Self { stages, transfer: Nanos::ZERO, message: Bytes(0) }
    }

    /// Whether any answer below depends on the microbatch.
    #[inline]
    pub fn varies_by_microbatch(&self) -> bool {
        false
    }

    /// How long an action takes.
    pub fn time(&self, action: Action) -> Nanos {
        let stage = &self.stages[action.stage as usize];
        match action.kind {
            ActionKind::Forward => stage.forward,
            ActionKind::Backward => stage.backward,
            ActionKind::BackwardInput => stage.backward_input,
            ActionKind::BackwardWeight => stage.backward_weight,
            _ => stage.update,
        }
    }

    /// How long an overlapped pair takes.
    pub fn pair_time(&self, forward: Action, backward: Action) -> Nanos {
        self.stages[forward.stage as usize].pair.unwrap_or_else(|| self.time(forward) + self.time(backward))
    }

    /// The activation memory that an action takes at its start.
    pub fn allocates(&self, action: Action) -> Bytes {
        if action.kind == ActionKind::Forward { self.stages[action.stage as usize].activation } else { Bytes(0) }
    }

    /// The activation memory that an action gives back at its end.
    pub fn frees(&self, action: Action) -> Bytes {
        let stage = &self.stages[action.stage as usize];
        match action.kind {
            ActionKind::Backward => stage.activation,
            ActionKind::BackwardInput => stage.activation - stage.kept_for_weight,
            ActionKind::BackwardWeight => stage.kept_for_weight,
            _ => Bytes(0),
        }
    }

    /// How long a message takes between two workers.
    pub fn transfer_time(&self, _message: Message, _from: WorkerId, _to: WorkerId) -> Nanos {
        self.transfer
    }

    /// The size of a message.
    pub fn message_bytes(&self, _message: Message) -> Bytes {
        self.message
    }
}
