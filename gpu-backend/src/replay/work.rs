//! What compute ops run, and what transfers carry, whichever way messages travel.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use debubble_sim::{Nanos, OpId, OpRef, StreamId, WorkerId};

use super::readings::Readings;
use crate::cuda::GpuError;

/// Real fp32 data that a send, a receive or a collective moves in place of a test payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TensorBuffers {
    /// The device address that is read, or 0. For an all-gather it is this member's shard.
    pub input: u64,
    /// The device address that is written, or 0. For a reduce-scatter it is this member's shard.
    pub output: u64,
    /// The length of the whole, unsharded buffer.
    pub floats: u64,
}

/// Lets a host that is in the middle of one op issue the ops that can now run on its other streams.
pub(crate) type IssueOthers<'a> = &'a mut dyn FnMut() -> Result<(), GpuError>;

/// The work of one program, for the workers of this process. The defaults are those of timed kernels.
///
/// Between `begin_run` and `end_run` nothing may allocate, wait, or load a kernel: any of those can
/// wait for a kernel that spins for its peer.
pub(crate) trait Work: Sync {
    /// The CUDA stream that must be used for one of a worker's. It may be in a context of its own.
    fn stream(&self, _worker: WorkerId, _stream: StreamId) -> Option<Arc<CudaStream>> {
        None
    }

    /// The least that a compute op or a transfer is made to last.
    fn least_time(&self, op: OpRef<'_>) -> Nanos {
        op.time()
    }

    /// Whether a compute op has kernels of its own.
    fn runs(&self, _op: OpId) -> bool {
        false
    }

    /// Queues those kernels. If that takes long, it calls `issue_others` now and then.
    fn compute(&self, _op: OpId, _stream: &CudaStream, _meanwhile: IssueOthers<'_>) -> Result<(), GpuError> {
        Ok(())
    }

    fn tensor_buffers(&self, _op: OpId) -> Option<TensorBuffers> {
        None
    }

    /// Called while the GPU is idle. It leaves it idle.
    fn begin_run(&self) -> Result<(), GpuError> {
        Ok(())
    }

    /// Called once the GPU is idle again, after a run that completed.
    fn end_run(&self) -> Result<Readings, GpuError> {
        Ok(Readings::default())
    }
}

pub(crate) struct Timed;

impl Work for Timed {}
