//! What a transfer stands for in training. The engine ignores it; the GPU reads it.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// The tensor that one end of a transfer reads or fills. Like `data`, it plays no part in matching.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants document their fields")]
pub enum Payload {
    /// What the F of `microbatch` makes on `stage`.
    Activation { stage: u32, microbatch: u32 },
    /// What its B or I makes there.
    InputGradient { stage: u32, microbatch: u32 },
    /// The receiver's share of the batch.
    Batch,
    /// The parameters of these stages, both ends included.
    Weights { first_stage: u32, last_stage: u32 },
    /// Their gradients.
    Gradients { first_stage: u32, last_stage: u32 },
}

impl Payload {
    /// The parameters of `stages`.
    pub fn weights(stages: RangeInclusive<u32>) -> Self {
        Self::Weights { first_stage: *stages.start(), last_stage: *stages.end() }
    }

    /// The gradients of the parameters of `stages`.
    pub fn gradients(stages: RangeInclusive<u32>) -> Self {
        Self::Gradients { first_stage: *stages.start(), last_stage: *stages.end() }
    }

    /// The same tensor, so many microbatches later.
    pub(crate) fn shifted(mut self, by: u32) -> Self {
        if let Self::Activation { microbatch, .. } | Self::InputGradient { microbatch, .. } = &mut self {
            *microbatch = microbatch.saturating_add(by);
        }
        self
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, first, last) = match *self {
            Self::Activation { stage, microbatch } => {
                return write!(f, "the activation from stage {stage} of microbatch {microbatch}");
            }
            Self::InputGradient { stage, microbatch } => {
                return write!(f, "the gradient from stage {stage} of microbatch {microbatch}");
            }
            Self::Batch => return f.write_str("the batch"),
            Self::Weights { first_stage, last_stage } => ("weights", first_stage, last_stage),
            Self::Gradients { first_stage, last_stage } => ("gradients", first_stage, last_stage),
        };
        if first == last {
            write!(f, "the {what} of stage {first}")
        } else {
            write!(f, "the {what} of stages {first} to {last}")
        }
    }
}
