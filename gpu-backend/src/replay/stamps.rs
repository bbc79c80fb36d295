//! The kernels that time an op, in whichever context its stream belongs to.

use std::collections::HashMap;
use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use debubble_sim::{Nanos, OpId};

use super::board::Board;
use super::work::{Meanwhile, Work};
use crate::cuda::{Gpu, GpuError};

/// The functions of `kernels.cu` in one context.
pub(super) struct Kernels {
    gate: CudaFunction,
    hold: CudaFunction,
    begin: CudaFunction,
    end: CudaFunction,
    pub fill: CudaFunction,
    pub meet: CudaFunction,
    pub post: CudaFunction,
    pub collect: CudaFunction,
}

/// `kernels.cu`, compiled once and loaded into each context that needs it.
pub(super) struct Module {
    code: Vec<u8>,
    loaded: HashMap<usize, Arc<Kernels>>,
}

impl Module {
    pub fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        Ok(Self { code: gpu.machine_code(include_str!("kernels.cu"))?, loaded: HashMap::new() })
    }

    /// Gives a stream its context's kernels. That may wait for the GPU.
    pub fn equip(&mut self, cuda: Arc<CudaStream>) -> Result<Stream, GpuError> {
        let key = cuda.context().cu_ctx() as usize;
        if !self.loaded.contains_key(&key) {
            let module = cuda.context().load_module(Ptx::from_binary(self.code.clone()))?;
            // Asking for a function loads it. Left to its first launch, that would wait for spinning kernels.
            let kernels = Kernels {
                gate: module.load_function("gate")?,
                hold: module.load_function("hold")?,
                begin: module.load_function("begin")?,
                end: module.load_function("end")?,
                fill: module.load_function("fill")?,
                meet: module.load_function("meet")?,
                post: module.load_function("post")?,
                collect: module.load_function("collect")?,
            };
            self.loaded.insert(key, Arc::new(kernels));
        }
        Ok(Stream { cuda, kernels: self.loaded[&key].clone() })
    }
}

/// A stream that can stamp ops on a board. The board must have a stamp for each, and outlive the kernels.
#[derive(Clone)]
pub(super) struct Stream {
    pub cuda: Arc<CudaStream>,
    pub kernels: Arc<Kernels>,
}

impl Stream {
    /// Holds the stream until the board's gate opens, which is time zero.
    pub fn gate(&self, board: &Board) -> Result<(), GpuError> {
        let (control, _) = board.addresses();
        // SAFETY: the argument is as the kernel declares, and the board outlives every kernel.
        unsafe { self.cuda.launch_builder(&self.kernels.gate).arg(&control).launch(grid(1, 1, 1)) }?;
        Ok(())
    }

    /// One kernel that lasts `time`.
    pub fn hold(&self, board: &Board, op: OpId, time: Nanos) -> Result<(), GpuError> {
        self.stamp(&self.kernels.hold, board, op, time)
    }

    /// Stamps the start of an op whose kernels are queued next.
    pub fn begin(&self, board: &Board, op: OpId) -> Result<(), GpuError> {
        self.stamp(&self.kernels.begin, board, op, Nanos::ZERO)
    }

    /// Stamps its end, no sooner than `least` after its start.
    pub fn end(&self, board: &Board, op: OpId, least: Nanos) -> Result<(), GpuError> {
        self.stamp(&self.kernels.end, board, op, least)
    }

    /// A compute op: the work's kernels if it has any, and else a timed one.
    pub fn compute(
        &self,
        board: &Board,
        work: &dyn Work,
        op: OpId,
        least: Nanos,
        meanwhile: Meanwhile<'_>,
    ) -> Result<(), GpuError> {
        if !work.runs(op) {
            return self.hold(board, op, least);
        }
        self.begin(board, op)?;
        work.compute(op, &self.cuda, meanwhile)?;
        self.end(board, op, least)
    }

    /// Uses the stream and each of these kernels once, since a first launch is slow and can wait for the GPU.
    pub fn warm_up(&self, board: &Board, spare_stamp: OpId) -> Result<(), GpuError> {
        self.hold(board, spare_stamp, Nanos::ZERO)?;
        self.begin(board, spare_stamp)?;
        self.end(board, spare_stamp, Nanos::ZERO)
    }

    fn stamp(&self, kernel: &CudaFunction, board: &Board, op: OpId, time: Nanos) -> Result<(), GpuError> {
        let ((control, stamps), op) = (board.addresses(), u64::from(op.0));
        let mut launch = self.cuda.launch_builder(kernel);
        // SAFETY: the three kernels declare these arguments, and the board has a stamp for every op.
        unsafe { launch.arg(&control).arg(&stamps).arg(&op).arg(&time.0).launch(grid(1, 1, 1)) }?;
        Ok(())
    }
}

pub(super) fn grid(columns: u32, rows: u32, threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (columns, rows, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}
