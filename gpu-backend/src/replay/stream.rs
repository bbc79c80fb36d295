//! The kernels that time an op, in whichever context its stream belongs to.

use std::collections::HashMap;
use std::sync::Arc;

use cudarc::driver::{CudaEvent, CudaFunction, CudaSlice, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use debubble_sim::{Nanos, OpId};

use super::plan::{Call, WorkerPlan};
use super::stamp_buffer::StampBuffer;
use super::work::{IssueOthers, Work};
use crate::cuda::{Gpu, GpuError};

/// The functions of `kernels.cu` in one context.
pub(super) struct Kernels {
    wait_for_start: CudaFunction,
    busy_wait: CudaFunction,
    begin: CudaFunction,
    end: CudaFunction,
    pub fill: CudaFunction,
    pub transfer: CudaFunction,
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
    pub fn with_kernels(&mut self, cuda: Arc<CudaStream>) -> Result<Stream, GpuError> {
        let key = cuda.context().cu_ctx() as usize;
        if !self.loaded.contains_key(&key) {
            let module = cuda.context().load_module(Ptx::from_binary(self.code.clone()))?;
            // Asking for a function loads it. Left to its first launch, that would wait for spinning kernels.
            let kernels = Kernels {
                wait_for_start: module.load_function("wait_for_start")?,
                busy_wait: module.load_function("busy_wait")?,
                begin: module.load_function("begin")?,
                end: module.load_function("end")?,
                fill: module.load_function("fill")?,
                transfer: module.load_function("transfer")?,
                post: module.load_function("post")?,
                collect: module.load_function("collect")?,
            };
            self.loaded.insert(key, Arc::new(kernels));
        }
        Ok(Stream { cuda, kernels: self.loaded[&key].clone() })
    }
}

/// A stream that can write the timestamps of ops. The buffer must have a stamp for each, and outlive the kernels.
#[derive(Clone)]
pub(super) struct Stream {
    pub cuda: Arc<CudaStream>,
    pub kernels: Arc<Kernels>,
}

impl Stream {
    /// Blocks the stream until the host releases the start, which is time zero.
    pub fn wait_for_start(&self, stamp_buffer: &StampBuffer) -> Result<(), GpuError> {
        let (control, _) = stamp_buffer.addresses();
        // SAFETY: the argument is as the kernel declares, and the buffer outlives every kernel.
        unsafe { self.cuda.launch_builder(&self.kernels.wait_for_start).arg(&control).launch(grid(1, 1, 1)) }?;
        Ok(())
    }

    /// One kernel that lasts `time`.
    pub fn busy_wait(&self, stamp_buffer: &StampBuffer, op: OpId, time: Nanos) -> Result<(), GpuError> {
        self.stamp(&self.kernels.busy_wait, stamp_buffer, op, time)
    }

    /// Stamps the start of an op whose kernels are queued next.
    pub fn begin(&self, stamp_buffer: &StampBuffer, op: OpId) -> Result<(), GpuError> {
        self.stamp(&self.kernels.begin, stamp_buffer, op, Nanos::ZERO)
    }

    /// Stamps its end, no sooner than `least` after its start.
    pub fn end(&self, stamp_buffer: &StampBuffer, op: OpId, least: Nanos) -> Result<(), GpuError> {
        self.stamp(&self.kernels.end, stamp_buffer, op, least)
    }

    /// A compute op: the work's kernels if it has any, and else a timed one.
    pub fn compute(
        &self,
        stamp_buffer: &StampBuffer,
        work: &dyn Work,
        op: OpId,
        least: Nanos,
        issue_others: IssueOthers<'_>,
    ) -> Result<(), GpuError> {
        if !work.runs(op) {
            return self.busy_wait(stamp_buffer, op, least);
        }
        self.begin(stamp_buffer, op)?;
        work.compute(op, &self.cuda, issue_others)?;
        self.end(stamp_buffer, op, least)
    }

    /// Uses the stream and each of these kernels once, since a first launch is slow and can wait for the GPU.
    pub fn warm_up(&self, stamp_buffer: &StampBuffer, spare_stamp: OpId) -> Result<(), GpuError> {
        self.busy_wait(stamp_buffer, spare_stamp, Nanos::ZERO)?;
        self.begin(stamp_buffer, spare_stamp)?;
        self.end(stamp_buffer, spare_stamp, Nanos::ZERO)
    }

    fn stamp(&self, kernel: &CudaFunction, stamp_buffer: &StampBuffer, op: OpId, time: Nanos) -> Result<(), GpuError> {
        let ((control, stamps), op) = (stamp_buffer.addresses(), u64::from(op.0));
        let mut launch = self.cuda.launch_builder(kernel);
        // SAFETY: the three kernels declare these arguments, and the buffer has a stamp for every op.
        unsafe { launch.arg(&control).arg(&stamps).arg(&op).arg(&time.0).launch(grid(1, 1, 1)) }?;
        Ok(())
    }
}

pub(super) fn grid(columns: u32, rows: u32, threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (columns, rows, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}

/// An event belongs to the context of the stream that records it.
pub(super) fn new_events(worker: &WorkerPlan, streams: &[Stream]) -> Result<Vec<CudaEvent>, GpuError> {
    let mut recorders = vec![0; worker.event_count];
    for (stream, items) in worker.streams.iter().enumerate() {
        for item in items {
            if let Call::Record { event } = item.call {
                recorders[event] = stream;
            }
        }
    }
    recorders.into_iter().map(|stream| Ok(streams[stream].cuda.context().new_event(None)?)).collect()
}

/// Copies a table to the device, with a blank entry at its end.
pub(super) fn upload<T: DeviceRepr + Copy + Default>(
    stream: &Arc<CudaStream>,
    items: &[T],
) -> Result<CudaSlice<T>, GpuError> {
    let table = stream.clone_htod(&[items, &[T::default()]].concat())?;
    stream.synchronize()?;
    Ok(table)
}

#[cfg(test)]
mod tests {
    #[test]
    #[ignore = "needs NVRTC, from a CUDA toolkit or PyTorch"]
    fn the_kernels_compile() {
        let code = crate::cuda::compile(include_str!("kernels.cu"), (9, 0), (13, 0)).unwrap();
        let code = String::from_utf8_lossy(&code);
        for name in ["wait_for_start", "busy_wait", "begin", "end", "fill", "transfer", "post", "collect"] {
            assert!(code.contains(&format!(".text.{name}\0")), "{name}");
        }
    }
}
