//! The CUDA side of a replay by copies: streams, events, and the memory of one run.

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use cudarc::driver::{CudaContext, CudaEvent, CudaSlice, DeviceRepr, PushKernelArg};
use debubble_sim::{OpId, WorkerId};

use crate::cuda::{Gpu, GpuError, QUEUES};
use crate::replay::error::{ReplayError, check_limit};
use crate::replay::issue_queue::Issue;
use crate::replay::mailboxes::{Batch, Message, THREADS, WORD};
use crate::replay::plan::{Call, Plan, StreamItem};
use crate::replay::queues::{self, OWN_QUEUES};
use crate::replay::stamp_buffer::StampBuffer;
use crate::replay::stream::{Module, Stream, grid, new_events, upload};
use crate::replay::work::{IssueOthers, Work};

/// Half of what the launch bounds of `transfer` guarantee, so that any kernel finds room.
const BLOCKS_PER_SM: u64 = 2;

const CELL_WORDS: usize = 4;

// SAFETY: it is plain integers, laid out as in the kernel.
unsafe impl DeviceRepr for Batch {}
// SAFETY: likewise.
unsafe impl DeviceRepr for Message {}

pub(super) struct Device {
    context: Arc<CudaContext>,
    module: Module,
    /// The first are made one after another, so that the driver spreads them over all its queues.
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
            let new =
                tries.map(|_| self.module.with_kernels(self.context.new_stream()?)).collect::<Result<Vec<_>, _>>()?;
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
        let layout = plan.mailboxes.lay_out(copy_blocks);
        let mebibytes = layout.buffer_words.saturating_add(layout.source_words) / ((1 << 20) / WORD);
        let free = self.context.mem_get_info().map_err(GpuError::from)?.0 as u64 >> 20;
        check_limit("MiB of message buffers", mebibytes, free)?;
        let allocate = || -> Result<Run<'a>, GpuError> {
            let first = self.stream(0)?;
            let stream = &first.cuda;
            let words = |count: u64| stream.alloc_zeros::<u8>((count.max(1) * WORD) as usize);
            let run = Run {
                plan,
                work,
                workers: self.handles(plan, work)?,
                device_batches: upload(stream, &layout.batches)?,
                messages: upload(stream, &plan.mailboxes.messages)?,
                cells: stream.alloc_zeros(layout.cells.max(1) as usize * CELL_WORDS)?,
                source: words(layout.source_words)?,
                buffers: words(layout.buffer_words)?,
                // One more stamp, for the kernels that warm the streams up.
                stamp_buffer: StampBuffer::new(plan.op_count + 1)?,
                batches: layout.batches,
                first,
            };
            run.warm_up(layout.source_words, self.sm_count)?;
            Ok(run)
        };
        Ok(allocate()?)
    }

    fn stream(&mut self, index: usize) -> Result<Stream, GpuError> {
        while self.streams.len() <= index {
            self.streams.push(self.module.with_kernels(self.context.new_stream()?)?);
        }
        Ok(self.streams[index].clone())
    }

    fn handles(&mut self, plan: &Plan, work: &dyn Work) -> Result<Vec<Handles>, GpuError> {
        let (mut all, mut count, mut spills) = (Vec::new(), 0, self.spills.clone());
        for (id, worker) in (0..).map(WorkerId).zip(&plan.workers) {
            let mut streams = Vec::new();
            for (index, stream) in worker.stream_ids.iter().enumerate() {
                streams.push(match work.stream(id, *stream) {
                    Some(own) => self.module.with_kernels(own)?,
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

/// The memory of one run. Dropping it aborts whatever still runs, and so frees the GPU.
pub(super) struct Run<'a> {
    plan: &'a Plan,
    work: &'a dyn Work,
    /// It holds the memory, and runs the kernel that waits for the start.
    first: Stream,
    workers: Vec<Handles>,
    pub stamp_buffer: StampBuffer,
    batches: Vec<Batch>,
    device_batches: CudaSlice<Batch>,
    messages: CudaSlice<Message>,
    cells: CudaSlice<u64>,
    source: CudaSlice<u8>,
    buffers: CudaSlice<u8>,
}

impl Run<'_> {
    /// Launches the kernel that waits for the start. Streams that are filled ahead are queued behind it.
    pub(super) fn queue_start_wait(&self, issue: Issue) -> Result<(), GpuError> {
        self.first.wait_for_start(&self.stamp_buffer)?;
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
        item: &StreamItem,
        issue_others: IssueOthers<'_>,
    ) -> Result<(), GpuError> {
        let Handles { streams, events } = &self.workers[worker];
        let stream = &streams[stream];
        match &item.call {
            Call::Compute(time) => stream.compute(&self.stamp_buffer, self.work, item.op, *time, issue_others)?,
            Call::Transfer { batches, .. } => self.transfer(stream, batches.start, &self.batches[batches.clone()])?,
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

    fn transfer(&self, stream: &Stream, first_batch: usize, batches: &[Batch]) -> Result<(), GpuError> {
        let ((control, stamps), first_batch) = (self.stamp_buffer.addresses(), first_batch as u64);
        let blocks = batches.iter().map(|batch| batch.blocks).fold(1, u64::max);
        let mut launch = stream.cuda.launch_builder(&stream.kernels.transfer);
        launch
            .arg(&control)
            .arg(&stamps)
            .arg(&self.device_batches)
            .arg(&self.messages)
            .arg(&self.cells)
            .arg(&self.source)
            .arg(&self.buffers);
        // SAFETY: the arguments are as the kernel declares, and every index in the batches and messages
        // lies within the memory that the same layout sized.
        unsafe { launch.arg(&first_batch).launch(grid(blocks as u32, batches.len() as u32, THREADS)) }?;
        Ok(())
    }

    /// Fills the source, and uses every kernel and stream once: a first launch is slow, and can wait for the GPU.
    fn warm_up(&self, source_words: u64, sm_count: u32) -> Result<(), GpuError> {
        let mut fill = self.first.cuda.launch_builder(&self.first.kernels.fill);
        // SAFETY: the arguments are as the kernel declares, and the source has this many words.
        unsafe { fill.arg(&self.source).arg(&source_words).launch(grid(sm_count, 1, 1024)) }?;
        self.first.cuda.synchronize()?;
        for stream in self.streams() {
            self.transfer(stream, self.batches.len(), &[Batch::default()])?;
            stream.warm_up(&self.stamp_buffer, OpId(self.plan.op_count as u32))?;
        }
        self.drain()
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.stamp_buffer.abort();
        _ = self.drain();
    }
}
