//! The settings of a training run, and why a program cannot be trained.

use debubble_sim::{Bytes, OpRef};
use serde::{Deserialize, Serialize};

use super::network;
use super::optimizer::Optimizer;
use crate::replay::error::ReplayError;

/// How the network is trained.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrainSetup {
    /// How the parameters are updated.
    pub optimizer: Optimizer,
    /// Whether a forward keeps only its input, and the backward runs it again.
    pub recompute: bool,
    /// The stages whose parameters stay as they are, sorted.
    pub frozen_stages: Vec<u32>,
}

impl TrainSetup {
    /// The [error](crate::Accuracy::error) up to which parameters count as equal.
    pub const TOLERANCE: f64 = 1e-5;

    /// With more steps, rounding alone could exceed the tolerance.
    pub const MAX_STEPS: u32 = 30;

    /// The size of a stage's input.
    pub const INPUT: Bytes = Bytes((network::TENSOR * size_of::<f32>()) as u64);

    /// What a forward keeps for its backward: the input, `z = xW + b`, and the sigmoid of that.
    pub const ACTIVATION: Bytes = Bytes(3 * Self::INPUT.0);

    /// What an I keeps for its W: the input, and the gradient of `z`.
    pub const KEPT_FOR_WEIGHT: Bytes = Bytes(2 * Self::INPUT.0);

    /// Every stage is trained with this optimizer, and nothing is recomputed.
    pub fn new(optimizer: Optimizer) -> Self {
        Self { optimizer, ..Self::default() }
    }

    pub(super) fn trains(&self, stage: u32) -> bool {
        self.frozen_stages.binary_search(&stage).is_err()
    }
}

/// Why a program cannot be trained.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Untrainable(pub String);

impl Untrainable {
    pub fn at(op: OpRef<'_>, fault: impl std::fmt::Display) -> Self {
        Self(format!("on worker {}, {op} {fault}", op.worker()))
    }
}

impl From<Untrainable> for ReplayError {
    fn from(Untrainable(reason): Untrainable) -> Self {
        Self::Invalid(format!("the schedule cannot be trained: {reason}"))
    }
}
