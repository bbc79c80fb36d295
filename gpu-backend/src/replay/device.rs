//! The CUDA side of a replay: streams, kernels, and the memory of one run.

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cudarc::driver::{CudaEvent, CudaFunction, CudaSlice, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg};
use debubble_sim::{Nanos, OpId};

use super::ReplayError;
use super::board::Board;
use super::plan::{Call, Item, Plan};
use super::wiring::{Lane, Message, THREADS, WORD};
use crate::GpuError;
use crate::cuda::Gpu;

/// The most hardware queues that a process can have.
pub(super) const QUEUES: usize = 32;

/// Half of what the launch bounds of `meet` guarantee, so that any kernel finds room.
const BLOCKS_PER_SM: u64 = 2;

const CELL_WORDS: usize = 4;

// SAFETY: it is plain integers, laid out as in the kernel.
unsafe impl DeviceRepr for Lane {}
// SAFETY: likewise.
unsafe impl DeviceRepr for Message {}

pub(super) struct Device {
    gpu: Gpu,
    /// Made once, one after another, so that the driver deals them out over all its queues.
    streams: Vec<Arc<CudaStream>>,
    sm_count: u32,
    gate: CudaFunction,
    hold: CudaFunction,
    fill: CudaFunction,
    meet: CudaFunction,
}

impl Device {
    pub(super) fn open(stream_count: usize) -> Result<Self, GpuError> {
        // SAFETY: `Replay::new` asks to be called before there is another thread.
        unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", QUEUES.to_string()) };
        let gpu = Gpu::open()?;
        let module = gpu.compile(include_str!("kernels.cu"))?;
        Ok(Self {
            streams: (0..stream_count).map(|_| gpu.context.new_stream()).collect::<Result<_, _>>()?,
            sm_count: gpu.context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
            // Asking for a function loads it. Left to its first launch, that would wait for spinning kernels.
            gate: module.load_function("gate")?,
            hold: module.load_function("hold")?,
            fill: module.load_function("fill")?,
            meet: module.load_function("meet")?,
            gpu,
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.gpu.name
    }

    /// How many blocks are sure to run at once.
    pub(super) fn resident_blocks(&self) -> u64 {
        u64::from(self.sm_count) * BLOCKS_PER_SM
    }

    pub(super) fn new_event(&self) -> Result<CudaEvent, GpuError> {
        Ok(self.gpu.context.new_event(None)?)
    }

    /// Allocates all that one run needs. Nothing may be allocated later, since that can wait for the GPU.
    pub(super) fn prepare(&self, plan: &Plan, copy_blocks: u64) -> Result<Run<'_>, ReplayError> {
        let layout = plan.wiring.lay_out(copy_blocks);
        let mebibytes = layout.buffer_words.saturating_add(layout.source_words) / ((1 << 20) / WORD);
        let free = self.gpu.context.mem_get_info().map_err(GpuError::from)?.0 as u64 >> 20;
        if mebibytes > free {
            return Err(ReplayError::TooLarge { what: "MiB of message buffers", found: mebibytes, limit: free });
        }
        let allocate = || -> Result<Run<'_>, GpuError> {
            let stream = &self.streams[0];
            let words = |count: u64| stream.alloc_zeros::<u8>((count.max(1) * WORD) as usize);
            let run = Run {
                device: self,
                // One more stamp, for the kernels that warm the streams up.
                board: Board::new(plan.op_count + 1)?,
                device_lanes: upload(stream, &layout.lanes)?,
                messages: upload(stream, &plan.wiring.messages)?,
                cells: stream.alloc_zeros(layout.cells.max(1) as usize * CELL_WORDS)?,
                source: words(layout.source_words)?,
                buffers: words(layout.buffer_words)?,
                lanes: layout.lanes,
            };
            run.warm_up(layout.source_words, OpId(plan.op_count as u32))?;
            Ok(run)
        };
        Ok(allocate()?)
    }
}

/// Copies a table to the device, with a blank entry at its end.
fn upload<T: DeviceRepr + Copy + Default>(stream: &Arc<CudaStream>, items: &[T]) -> Result<CudaSlice<T>, GpuError> {
    let table = stream.clone_htod(&[items, &[T::default()]].concat())?;
    stream.synchronize()?;
    Ok(table)
}

/// The memory of one run. Dropping it aborts whatever still runs, and so frees the GPU.
pub(super) struct Run<'a> {
    device: &'a Device,
    pub board: Board,
    lanes: Vec<Lane>,
    device_lanes: CudaSlice<Lane>,
    messages: CudaSlice<Message>,
    cells: CudaSlice<u64>,
    source: CudaSlice<u8>,
    buffers: CudaSlice<u8>,
}

impl Run<'_> {
    /// Launches the gate, and queues the first `stream_count` streams behind it.
    pub(super) fn close_gate(&self, stream_count: usize) -> Result<(), GpuError> {
        let (control, _) = self.board.addresses();
        let streams = &self.device.streams;
        // SAFETY: the argument is as the kernel declares, and the board outlives every kernel.
        unsafe { streams[0].launch_builder(&self.device.gate).arg(&control).launch(grid(1, 1, 1)) }?;
        if stream_count > 1 {
            let opened = streams[0].record_event(None)?;
            streams[1..stream_count].iter().try_for_each(|stream| stream.wait(&opened))?;
        }
        Ok(())
    }

    /// Hands one item to CUDA. `event` is the one that it records or waits for.
    pub(super) fn issue(&self, stream: usize, item: &Item, event: Option<&CudaEvent>) -> Result<(), GpuError> {
        let stream = &self.device.streams[stream];
        match (&item.call, event) {
            (Call::Hold(time), _) => self.hold(stream, item.op, *time)?,
            (Call::Meet { lanes, .. }, _) => self.meet(stream, lanes.start, &self.lanes[lanes.clone()])?,
            (Call::Record { .. }, Some(event)) => event.record(stream)?,
            (Call::Wait(_), Some(event)) => stream.wait(event)?,
            (_, None) => {}
        }
        Ok(())
    }

    /// Gives the calling thread the context, which is slow the first time.
    pub(super) fn enter(&self) -> Result<(), GpuError> {
        Ok(self.device.gpu.context.bind_to_thread()?)
    }

    /// Waits for the GPU to go idle, and reports a kernel's crash.
    pub(super) fn drain(&self) -> Result<(), GpuError> {
        Ok(self.device.gpu.context.synchronize()?)
    }

    fn hold(&self, stream: &CudaStream, op: OpId, time: Nanos) -> Result<(), GpuError> {
        let ((control, stamps), op) = (self.board.addresses(), u64::from(op.0));
        let mut launch = stream.launch_builder(&self.device.hold);
        // SAFETY: the arguments are as the kernel declares, and the board has a stamp for every op.
        unsafe { launch.arg(&control).arg(&stamps).arg(&op).arg(&time.0).launch(grid(1, 1, 1)) }?;
        Ok(())
    }

    fn meet(&self, stream: &CudaStream, first_lane: usize, lanes: &[Lane]) -> Result<(), GpuError> {
        let ((control, stamps), first_lane) = (self.board.addresses(), first_lane as u64);
        let blocks = lanes.iter().map(|lane| lane.blocks).fold(1, u64::max);
        let mut launch = stream.launch_builder(&self.device.meet);
        launch
            .arg(&control)
            .arg(&stamps)
            .arg(&self.device_lanes)
            .arg(&self.messages)
            .arg(&self.cells)
            .arg(&self.source)
            .arg(&self.buffers);
        // SAFETY: the arguments are as the kernel declares, and every index in the lanes and messages
        // lies within the memory that the same layout sized.
        unsafe { launch.arg(&first_lane).launch(grid(blocks as u32, lanes.len() as u32, THREADS)) }?;
        Ok(())
    }

    /// Fills the source, and uses every kernel and stream once: a first launch is slow, and can wait for the GPU.
    fn warm_up(&self, source_words: u64, spare_stamp: OpId) -> Result<(), GpuError> {
        let Device { streams, fill, sm_count, .. } = self.device;
        // SAFETY: the arguments are as the kernel declares, and the source has this many words.
        unsafe {
            streams[0].launch_builder(fill).arg(&self.source).arg(&source_words).launch(grid(*sm_count, 1, 1024))
        }?;
        self.meet(&streams[0], self.lanes.len(), &[Lane::default()])?;
        streams.iter().try_for_each(|stream| self.hold(stream, spare_stamp, Nanos::ZERO))?;
        self.drain()
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.board.abort();
        _ = self.drain();
    }
}

fn grid(columns: u32, rows: u32, threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (columns, rows, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}
