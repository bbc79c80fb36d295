//! The optimizers, as `torch.optim` defines them.

use serde::{Deserialize, Serialize};

/// The decay of the momentum, and of Adam's first moment.
pub(super) const FIRST_DECAY: f64 = 0.9;

/// The decay of Adam's second moment.
pub(super) const SECOND_DECAY: f64 = 0.999;

/// Far above PyTorch's default, with which Adam turns the rounding error of a tiny gradient into a whole step.
pub(super) const EPSILON: f64 = 1e-3;

/// How the parameters are updated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Optimizer {
    /// Plain stochastic gradient descent.
    #[default]
    Sgd,
    /// SGD with momentum.
    Momentum,
    /// Adam.
    Adam,
}

impl Optimizer {
    /// Every optimizer.
    pub const ALL: &[Self] = &[Self::Sgd, Self::Momentum, Self::Adam];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sgd => "sgd",
            Self::Momentum => "momentum",
            Self::Adam => "adam",
        }
    }

    pub(super) fn learning_rate(self) -> f64 {
        match self {
            Self::Sgd => 0.05,
            Self::Momentum => 0.02,
            Self::Adam => 0.01,
        }
    }
}
