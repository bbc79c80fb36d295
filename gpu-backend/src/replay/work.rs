//! What compute ops run, and what transfers carry, whichever way messages travel.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use debubble_sim::{Nanos, OpId, OpRef, Program, StreamId, WorkerId};
use serde::{Deserialize, Serialize};

use super::ReplayError;
use super::layers::{self, LayerSetup, SmClock};
use super::train::{self, TrainSetup, Trained};
use crate::cuda::{Gpu, GpuError};

/// What a compute op runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Compute {
    /// A kernel that only takes the op's time.
    #[default]
    Timed,
    /// Transformer layers. No op is told its time.
    Layers(LayerSetup),
    /// A small network that is really trained, one step in each run.
    Train(TrainSetup),
}

/// What the work itself has to say after a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Readings {
    /// Under [`Compute::Train`].
    pub trained: Option<Trained>,
    /// Under [`Compute::Layers`].
    pub sm_clock: Option<SmClock>,
}

impl Readings {
    /// Adds those of another process's workers.
    pub(crate) fn merge(&mut self, other: Self) {
        self.trained = [self.trained.take(), other.trained].into_iter().flatten().reduce(Trained::merged);
        self.sm_clock = [self.sm_clock, other.sm_clock].into_iter().flatten().reduce(SmClock::slower);
    }
}

/// Real fp32 data that a send, a receive or a collective moves in place of a test payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cargo {
    /// The device address that is read, or 0. For an all-gather it is this member's shard.
    pub input: u64,
    /// The device address that is written, or 0. For a reduce-scatter it is this member's shard.
    pub output: u64,
    /// The length of the whole, unsharded buffer.
    pub floats: u64,
}

/// Lets a host that is in the middle of one op issue what has come due on its other streams.
pub(crate) type Meanwhile<'a> = &'a mut dyn FnMut() -> Result<(), GpuError>;

/// The work of one program, for the workers of this process. The defaults are those of timed kernels.
///
/// Between `begin_run` and `end_run` nothing may allocate, wait, or load a kernel: any of those can
/// wait for a kernel that spins for its peer.
pub(crate) trait Work: Sync {
    /// The CUDA stream that must stand for one of a worker's. It may be in a context of its own.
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

    /// Queues those kernels. If that takes long, it calls `meanwhile` now and then.
    fn compute(&self, _op: OpId, _stream: &CudaStream, _meanwhile: Meanwhile<'_>) -> Result<(), GpuError> {
        Ok(())
    }

    fn cargo(&self, _op: OpId) -> Option<Cargo> {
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

/// One GPU, with what is slow to make and serves many programs.
pub(crate) struct Workshop {
    pub gpu: Gpu,
    layers: layers::Stock,
    train: train::Stock,
}

impl Workshop {
    pub fn new(gpu: Gpu) -> Self {
        Self { gpu, layers: layers::Stock::default(), train: train::Stock::default() }
    }

    /// Makes ready all that `workers` need for `program`. They are those that this process runs.
    pub fn load(
        &mut self,
        compute: &Compute,
        program: &Program,
        workers: &[WorkerId],
    ) -> Result<Box<dyn Work>, ReplayError> {
        match compute {
            Compute::Timed => Ok(Box::new(Timed)),
            Compute::Layers(setup) => self.layers.load(&self.gpu, setup, program, workers),
            Compute::Train(setup) => self.train.load(&self.gpu, setup, program, workers),
        }
    }
}
