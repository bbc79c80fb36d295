//! The pieces of arithmetic that ops are made of. The types mirror those in `kernels.cu`.

use super::network::Network;
use super::optimizer::{EPSILON, FIRST_DECAY, Optimizer, SECOND_DECAY};

/// What a pass does with its operands. `z` is `xW + b`, `s` is its sigmoid, and `d` marks a gradient.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Kernel {
    /// `from`, `to`.
    #[default]
    Copy,
    /// `from`, `to`.
    Add,
    /// From `parameters` and `x`, makes `z` and `s`.
    Hidden,
    /// From `x`, `z` and `s`, makes `y`.
    Output,
    /// From `y` and `target`, makes `dy`.
    Loss,
    /// From `dy`, `z` and `s`, makes `dz`, which may overwrite `z`.
    HiddenGradient,
    /// From `parameters`, `dy` and `dz`, makes `dx`.
    InputGradient,
    /// From `x` and `dz`, adds to `gradients`.
    WeightGradient,
    /// Updates `parameters` by `gradients` and the `first` and `second` moments, and clears the gradients.
    Update,
}

/// One kernel on one worker's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Pass {
    pub kernel: Kernel,
    /// The size of its result.
    pub floats: u32,
    /// Where each starts, in floats.
    pub operands: [u32; 4],
}

/// What all passes of one step share.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub(super) struct Constants {
    /// The weight of a stage's branch beside its input.
    pub branch: f32,
    pub loss_scale: f32,
    pub learning_rate: f32,
    /// A moment becomes its `decay` times itself, plus its `gain` times the gradient or its square.
    pub first_decay: f32,
    pub first_gain: f32,
    pub second_decay: f32,
    pub second_gain: f32,
    /// The step is the first moment over `second_scale` times the root of the second, plus `epsilon`.
    pub second_scale: f32,
    pub epsilon: f32,
}

impl Constants {
    /// `step` counts from 1. All three optimizers are one formula with other constants.
    pub(super) fn new(network: Network, optimizer: Optimizer, step: u32) -> Self {
        let (depth, rate) = (f64::from(network.stages), optimizer.learning_rate());
        let sgd = Self {
            branch: depth.recip() as f32,
            loss_scale: (depth / network.rows() as f64) as f32,
            learning_rate: rate as f32,
            first_decay: 0.0,
            first_gain: 1.0,
            second_decay: 0.0,
            second_gain: 0.0,
            second_scale: 0.0,
            epsilon: 1.0,
        };
        let bias = |decay: f64| 1.0 - decay.powf(step.into());
        match optimizer {
            Optimizer::Sgd => sgd,
            Optimizer::Momentum => Self { first_decay: FIRST_DECAY as f32, ..sgd },
            Optimizer::Adam => Self {
                learning_rate: (rate / bias(FIRST_DECAY)) as f32,
                first_decay: FIRST_DECAY as f32,
                first_gain: (1.0 - FIRST_DECAY) as f32,
                second_decay: SECOND_DECAY as f32,
                second_gain: (1.0 - SECOND_DECAY) as f32,
                second_scale: bias(SECOND_DECAY).sqrt().recip() as f32,
                epsilon: EPSILON as f32,
                ..sgd
            },
        }
    }
}
