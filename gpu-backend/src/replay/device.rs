//! The CUDA side of a replay by copies: streams, events, and the memory of one run.

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cudarc::driver::{CudaContext, CudaEvent, CudaSlice, CudaStream, DeviceRepr, PushKernelArg};
use debubble_sim::{OpId, WorkerId};

use super::ReplayError;
use super::backlog::Issue;
use super::board::Board;
use super::plan::{Call, Item, Plan, WorkerPlan};
use super::queues::{self, OWN_QUEUES, QUEUES};
use super::stamps::{Module, Stream, grid};
use super::wiring::{Lane, Message, THREADS, WORD};
use super::work::{Meanwhile, Work};
use crate::GpuError;
use crate::cuda::Gpu;

/// Half of what the launch bounds of `meet` guarantee, so that any kernel finds room.
const BLOCKS_PER_SM: u64 = 2;

const CELL_WORDS: usize = 4;

// SAFETY: it is plain integers, laid out as in the kernel.
unsafe impl DeviceRepr for Lane {}
// SAFETY: likewise.
unsafe impl DeviceRepr for Message {}

pub(super) struct Device {
    context: Arc<CudaContext>,
    module: Module,
    /// The first are made one after another, so that the driver deals them out over all its queues.
    streams: Vec<Stream>,
    /// They share no queue with the first [`OWN_QUEUES`] of those.
    spills: Vec<Stream>,
    sm_count: u32,
}

/// The streams and events of one worker.
struct Handles {
    streams: Vec<Stream>,
    events: Vec<CudaEvent>,
}

impl Device {
    pub(super) fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        let sm_count = gpu.context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32;
        let mut device = Self {
            context: gpu.context.clone(),
            module: Module::new(gpu)?,
            streams: Vec::new(),
            spills: Vec::new(),
            sm_count,
        };
        device.stream(QUEUES - 1)?;
        Ok(device)
    }

    /// How many blocks are sure to run at once.
    pub(super) fn resident_blocks(&self) -> u64 {
        u64::from(self.sm_count) * BLOCKS_PER_SM
    }

    /// Whether there are so many streams to spill into.
    pub(super) fn find_spills(&mut self, count: usize) -> Result<bool, GpuError> {
        if self.spills.len() < count {
            let tries = 0..(count + 2) * QUEUES / (QUEUES - OWN_QUEUES);
            let new = tries.map(|_| self.module.equip(self.context.new_stream()?)).collect::<Result<Vec<_>, _>>()?;
            self.spills = queues::apart_from(&self.streams[..OWN_QUEUES], &new)?;
        }
        Ok(self.spills.len() >= count)
    }

    /// Allocates all that one run needs. Nothing may be allocated later, since that can wait for the GPU.
    pub(super) fn prepare<'a>(
        &mut self,
        plan: &'a Plan,
        work: &'a dyn Work,
        copy_blocks: u64,
    ) -> Result<Run<'a>, ReplayError> {
        let layout = plan.wiring.lay_out(copy_blocks);
        let mebibytes = layout.buffer_words.saturating_add(layout.source_words) / ((1 << 20) / WORD);
        let free = self.context.mem_get_info().map_err(GpuError::from)?.0 as u64 >> 20;
        if mebibytes > free {
            return Err(ReplayError::TooLarge { what: "MiB of message buffers", found: mebibytes, limit: free });
        }
        let allocate = || -> Result<Run<'a>, GpuError> {
            let first = self.stream(0)?;
            let stream = &first.cuda;
            let words = |count: u64| stream.alloc_zeros::<u8>((count.max(1) * WORD) as usize);
            let run = Run {
                plan,
                work,
                workers: self.handles(plan, work)?,
                device_lanes: upload(stream, &layout.lanes)?,
                messages: upload(stream, &plan.wiring.messages)?,
                cells: stream.alloc_zeros(layout.cells.max(1) as usize * CELL_WORDS)?,
                source: words(layout.source_words)?,
                buffers: words(layout.buffer_words)?,
                // One more stamp, for the kernels that warm the streams up.
                board: Board::new(plan.op_count + 1)?,
                lanes: layout.lanes,
                first,
            };
            run.warm_up(layout.source_words, self.sm_count)?;
            Ok(run)
        };
        Ok(allocate()?)
    }

    fn stream(&mut self, index: usize) -> Result<Stream, GpuError> {
        while self.streams.len() <= index {
            self.streams.push(self.module.equip(self.context.new_stream()?)?);
        }
        Ok(self.streams[index].clone())
    }

    fn handles(&mut self, plan: &Plan, work: &dyn Work) -> Result<Vec<Handles>, GpuError> {
        let (mut all, mut count, mut spills) = (Vec::new(), 0, self.spills.clone());
        for (id, worker) in (0..).map(WorkerId).zip(&plan.workers) {
            let mut streams = Vec::new();
            for (index, stream) in worker.stream_ids.iter().enumerate() {
                streams.push(match work.stream(id, *stream) {
                    Some(own) => self.module.equip(own)?,
                    None if worker.spilled.contains(&index) => spills.pop().expect("the spills were found before"),
                    None => {
                        count += 1;
                        self.stream(count - 1)?
                    }
                });
            }
            all.push(Handles { events: new_events(worker, &streams)?, streams });
        }
        Ok(all)
    }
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

/// The memory of one run. Dropping it aborts whatever still runs, and so frees the GPU.
pub(super) struct Run<'a> {
    plan: &'a Plan,
    work: &'a dyn Work,
    /// It holds the memory, and runs the gate.
    first: Stream,
    workers: Vec<Handles>,
    pub board: Board,
    lanes: Vec<Lane>,
    device_lanes: CudaSlice<Lane>,
    messages: CudaSlice<Message>,
    cells: CudaSlice<u64>,
    source: CudaSlice<u8>,
    buffers: CudaSlice<u8>,
}

impl Run<'_> {
    /// Launches the gate. Streams that are filled ahead are queued behind it.
    pub(super) fn close_gate(&self, issue: Issue) -> Result<(), GpuError> {
        self.first.gate(&self.board)?;
        if issue == Issue::Ahead {
            let opened = self.first.cuda.record_event(None)?;
            self.streams().try_for_each(|stream| stream.cuda.wait(&opened))?;
        }
        Ok(())
    }

    /// Hands one of a worker's items to CUDA.
    pub(super) fn issue(
        &self,
        worker: usize,
        stream: usize,
        item: &Item,
        meanwhile: Meanwhile<'_>,
    ) -> Result<(), GpuError> {
        let Handles { streams, events } = &self.workers[worker];
        let stream = &streams[stream];
        match &item.call {
            Call::Hold(time) => stream.compute(&self.board, self.work, item.op, *time, meanwhile)?,
            Call::Meet { lanes, .. } => self.meet(stream, lanes.start, &self.lanes[lanes.clone()])?,
            Call::Record { event } => events[*event].record(&stream.cuda)?,
            Call::Wait(None) => {}
            Call::Wait(Some(record)) => {
                if let Call::Record { event } = self.plan.workers[worker].item(*record).call {
                    stream.cuda.wait(&events[event])?;
                }
            }
        }
        Ok(())
    }

    /// Gives the calling thread a worker's contexts, which is slow the first time.
    pub(super) fn enter(&self, worker: usize) -> Result<(), GpuError> {
        Ok(self.workers[worker].streams.iter().try_for_each(|stream| stream.cuda.context().bind_to_thread())?)
    }

    /// Waits for every stream to go idle, and reports a kernel's crash.
    pub(super) fn drain(&self) -> Result<(), GpuError> {
        Ok(self.streams().chain([&self.first]).try_for_each(|stream| stream.cuda.synchronize())?)
    }

    fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.workers.iter().flat_map(|worker| &worker.streams)
    }

    fn meet(&self, stream: &Stream, first_lane: usize, lanes: &[Lane]) -> Result<(), GpuError> {
        let ((control, stamps), first_lane) = (self.board.addresses(), first_lane as u64);
        let blocks = lanes.iter().map(|lane| lane.blocks).fold(1, u64::max);
        let mut launch = stream.cuda.launch_builder(&stream.kernels.meet);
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
    fn warm_up(&self, source_words: u64, sm_count: u32) -> Result<(), GpuError> {
        let mut fill = self.first.cuda.launch_builder(&self.first.kernels.fill);
        // SAFETY: the arguments are as the kernel declares, and the source has this many words.
        unsafe { fill.arg(&self.source).arg(&source_words).launch(grid(sm_count, 1, 1024)) }?;
        self.first.cuda.synchronize()?;
        for stream in self.streams() {
            self.meet(stream, self.lanes.len(), &[Lane::default()])?;
            stream.warm_up(&self.board, OpId(self.plan.op_count as u32))?;
        }
        self.drain()
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.board.abort();
        _ = self.drain();
    }
}
