//! What a compute op stands for in training. The engine ignores it; pictures and the GPU read it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A kind of training work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ActionKind {
    /// F, the forward pass.
    #[serde(rename = "F")]
    Forward,
    /// B, the whole backward pass: I and W in one.
    #[serde(rename = "B")]
    Backward,
    /// I, the gradient of the input.
    #[serde(rename = "I")]
    BackwardInput,
    /// W, the gradient of the weights.
    #[serde(rename = "W")]
    BackwardWeight,
    /// U, the optimizer's update of one stage. It belongs to no microbatch.
    #[serde(rename = "U")]
    Update,
}

impl ActionKind {
    /// The letter that schedules and pictures use.
    #[doc(hidden)]
    pub fn letter(self) -> char {
        match self {
            Self::Forward => 'F',
            Self::Backward => 'B',
            Self::BackwardInput => 'I',
            Self::BackwardWeight => 'W',
            Self::Update => 'U',
        }
    }
}

/// One piece of work on one stage. It prints as PyTorch spells it: `2F5`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    /// What is computed.
    pub kind: ActionKind,
    /// The part of the model, counted from the input.
    pub stage: u32,
    /// The part of the batch.
    #[serde(default, deserialize_with = "crate::json::null_as_default")]
    pub microbatch: u32,
}

impl Action {
    /// The action `kind` of `microbatch` on `stage`.
    pub fn new(kind: ActionKind, stage: u32, microbatch: u32) -> Self {
        Self { kind, stage, microbatch }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ActionKind::Update => write!(f, "{}UPDATE", self.stage),
            kind => write!(f, "{}{}{}", self.stage, kind.letter(), self.microbatch),
        }
    }
}
