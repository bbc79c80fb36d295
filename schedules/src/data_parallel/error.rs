//! The limit on the size of a data-parallel program.

use debubble_sim::ProgramError;
use debubble_sim::internal::limits;

use crate::pipeline::PipelineError;

/// The most ops, over all workers, in a data-parallel program.
const OP_LIMIT: u64 = 20_000_000;

/// Why a data-parallel program cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DataParallelError {
    /// It would have too many ops.
    #[error("the schedule is over the limit of {OP_LIMIT} ops; use fewer workers, microbatches or layers")]
    TooLarge,
    /// The program cannot be made.
    #[error(transparent)]
    Program(#[from] ProgramError),
}

/// A folded program would not show that there are too many.
pub(super) fn check_workers(workers: u32) -> Result<(), ProgramError> {
    match workers as usize {
        0 => Err(ProgramError::NoWorkers),
        workers if workers > limits::WORKERS => Err(ProgramError::TooManyWorkers(workers)),
        _ => Ok(()),
    }
}

/// Refuses a program of about the product of `factors` ops if that is too many, before any is made.
pub(super) fn check_size(factors: &[u64]) -> Result<(), DataParallelError> {
    let ops = factors.iter().fold(1, |product: u64, factor| product.saturating_mul(*factor));
    if ops > OP_LIMIT { Err(DataParallelError::TooLarge) } else { Ok(()) }
}

impl From<PipelineError> for DataParallelError {
    /// Only its size can be wrong with a pipeline of one stage.
    fn from(error: PipelineError) -> Self {
        if let PipelineError::Program(error) = error { error.into() } else { Self::TooLarge }
    }
}
