//! Training a small network with the program's own ops.
//!
//! Each worker gets a plan, made from its own ops alone: the passes that each compute op runs, and the
//! memory that each transfer reads or fills. Nothing tells a receive which send it will meet, so a message
//! that goes astray is trained on. Afterwards the parameters are held against a reference.

mod allocator;
mod census;
mod device;
mod draft;
mod network;
mod optimizer;
mod order;
mod pass;
mod plan;
mod reference;
mod result;
#[cfg(test)]
mod tests;

use debubble_sim::{Bytes, OpRef, Program};
use serde::{Deserialize, Serialize};

use super::ReplayError;
use census::Census;
pub(super) use device::Stock;
pub use optimizer::Optimizer;
use plan::WorkerPlan;
pub use result::{Accuracy, Trained};

/// How the network is trained.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrainSetup {
    /// How the parameters are updated.
    pub optimizer: Optimizer,
    /// Whether a forward keeps only its input, and the backward runs it again.
    pub recompute: bool,
    /// The stages whose parameters stay as they are, in rising order.
    pub frozen_stages: Vec<u32>,
}

impl TrainSetup {
    /// The [error](Accuracy::error) up to which parameters count as equal.
    pub const TOLERANCE: f64 = 1e-5;

    /// With more steps, rounding alone could exceed the tolerance.
    pub const MOST_STEPS: u32 = 30;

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

    /// Refuses a program that cannot be trained, with the reason. It needs no GPU.
    pub fn admits(&self, program: &Program) -> Result<(), ReplayError> {
        let census = Census::take(program)?;
        if !(0..census.network.stages).any(|stage| self.trains(stage)) {
            return Err(Untrainable("no layer has both weights and gradients".into()).into());
        }
        Ok(program.workers().try_for_each(|worker| WorkerPlan::new(program, &census, self, worker).map(drop))?)
    }

    fn trains(&self, stage: u32) -> bool {
        self.frozen_stages.binary_search(&stage).is_err()
    }
}

/// Why a program cannot be trained.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Untrainable(String);

impl Untrainable {
    fn at(op: OpRef<'_>, fault: impl std::fmt::Display) -> Self {
        Self(format!("on worker {}, {op} {fault}", op.worker()))
    }
}

impl From<Untrainable> for ReplayError {
    fn from(Untrainable(reason): Untrainable) -> Self {
        Self::Unsuitable(format!("the schedule cannot be trained: {reason}"))
    }
}
