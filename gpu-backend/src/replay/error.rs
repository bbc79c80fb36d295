//! Why a program could not be replayed.

use debubble_sim::OpId;
use serde::{Deserialize, Serialize};

use crate::cuda::GpuError;

/// Why a program could not be replayed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ReplayError {
    /// The GPU could not be used, or the caller cancelled.
    #[error(transparent)]
    Gpu(#[from] GpuError),
    /// The program needs more than one GPU has.
    #[error("the program has {found} {what}, over the limit of {limit} for a replay on one GPU")]
    TooLarge {
        /// What there is too much of.
        what: String,
        /// How much there is.
        found: u64,
        /// How much fits.
        limit: u64,
    },
    /// The program, or the launcher's environment, does not fit what was asked for.
    #[error("{0}")]
    Invalid(String),
    /// The right ops were matched, and yet the bytes differ. The schedule is not at fault.
    #[error("the bytes that op {0} received are not those that were sent; the GPU's memory may be faulty")]
    Corrupt(OpId),
    /// The processes of NCCL's ranks failed, died or could not be reached.
    #[error("{0}")]
    Ranks(String),
}

impl ReplayError {
    /// Whether the input is at fault, and not the machine.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::TooLarge { .. } | Self::Invalid(_))
    }
}

/// Refuses more of `what` than `limit`.
pub(super) fn check_limit(what: &str, found: u64, limit: u64) -> Result<(), ReplayError> {
    if found <= limit { Ok(()) } else { Err(ReplayError::TooLarge { what: what.into(), found, limit }) }
}
