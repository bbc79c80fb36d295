//! Why traces cannot be used.

use debubble_sim::JsonError;

/// Why traces cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum TraceError {
    #[error(transparent)]
    Json(#[from] JsonError),
    /// From a stream, where the text around the place is gone.
    #[error("{0}")]
    Stream(String),
    #[error("this is not a PyTorch profiler trace: it has no `traceEvents`")]
    NotATrace,
    #[error(
        "the trace shows no forward or backward: that takes kernels, and step markers, autograd's ranges or annotations.\n\
         Profile a few whole steps with both ProfilerActivity.CPU and CUDA, and call profiler.step() after each.\n\
         Or wrap each forward and backward:\n\
         \n    with torch.profiler.record_function(f\"PP:{{stage}}F{{microbatch}}\"):  # B for the backward"
    )]
    NoPasses,
    #[error("the `ts` or `dur` of `{0}` is over the limit of 100 years")]
    TooLong(String),
    #[error("the trace is over the limit of {0} kernels, launches and ranges; profile fewer steps")]
    TooManyEvents(usize),
    #[error("its rank is over the limit of {0}")]
    RankTooHigh(usize),
    #[error("two traces are of rank {0}; give each rank once")]
    RepeatedRank(u32),
    #[error("no trace has a forward of stage {0} on its own; give a trace of every stage, with a whole step in it")]
    MissingStage(u32),
    #[error("only some of the traces have {0}, so they are not of one run")]
    Mixed(&'static str),
    #[error(
        "the traces have no whole step in common; profile the same steps on every rank, with profiler.step() after each"
    )]
    NoCommonStep,
}
