//! One program, made ready in a rank process: its streams, events and memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaEvent, CudaSlice, DevicePtr, DeviceRepr, PushKernelArg};
use debubble_sim::internal::LinkOp;
use debubble_sim::{Collective, Nanos, OpId, Program, WorkerId};

use super::api::{FLOAT_BYTES, Request};
use super::payload::{NcclCall, Packer, Payloads, TagWord};
use super::protocol::{Connection, IssueMode, Job, Slot};
use super::ranks::{LocalRanks, Rank};
use crate::cuda::GpuError;
use crate::replay::error::{ReplayError, check_limit};
use crate::replay::plan::{Call, Plan, StreamItem};
use crate::replay::stamp_buffer::StampBuffer;
use crate::replay::stream::{Stream, grid, new_events, upload};
use crate::replay::work::{IssueOthers, Timed, Work};

/// The threads of `post` and `collect`.
const THREADS: u32 = 32;

// SAFETY: it is plain integers, laid out as in the kernels.
unsafe impl DeviceRepr for TagWord {}

/// The streams and events of one worker.
pub(super) struct Handles {
    pub worker: WorkerId,
    streams: Vec<Stream>,
    events: Vec<CudaEvent>,
}

/// Nothing is allocated once a run has begun, since that can wait for the GPU.
pub(super) struct LoadedProgram {
    pub program: Program,
    pub plan: Plan,
    pub work: Box<dyn Work>,
    pub issue_mode: IssueMode,
    /// For the process's first ranks. A program may have no worker for the rest.
    pub workers: Vec<Handles>,
    slots: Vec<Option<Slot>>,
    barrier: Option<Slot>,
    context: Arc<CudaContext>,
    /// It holds the memory, and runs the kernel that waits for the start.
    first: Stream,
    payloads: Payloads,
    /// Its last word is the barrier's.
    arena: CudaSlice<u32>,
    writes: CudaSlice<TagWord>,
    reads: CudaSlice<TagWord>,
    tags: CudaSlice<u32>,
}

impl LoadedProgram {
    pub fn new(local: &mut LocalRanks, job: Job) -> Result<Self, ReplayError> {
        let program = job.program.parse()?;
        let ranks = local.ranks.iter().map(|rank| rank.worker);
        let workers: Vec<WorkerId> = ranks.filter(|worker| worker.index() < program.worker_count()).collect();
        let work =
            if workers.is_empty() { Box::new(Timed) } else { local.loader.load(&job.compute, &program, &workers)? };
        let plan = Plan::without_stream_limit(&program, &*work)?;
        let pack =
            |base| Packer { program: &program, work: &*work, unsized_bytes: job.unsized_bytes, base }.pack(&workers);

        let (context, words) = (local.loader.gpu.context.clone(), pack(0).arena_words);
        let (needed, free) =
            (words / ((1 << 20) / FLOAT_BYTES), context.mem_get_info().map_err(GpuError::from)?.0 as u64 >> 20);
        check_limit("MiB of message buffers", needed, free)?;
        let first = local.stream(0)?;
        let zeros = |count: usize| first.cuda.alloc_zeros::<u32>(count + 1).map_err(GpuError::from);
        let arena = zeros(words as usize)?;
        let payloads = pack(arena.device_ptr(&first.cuda).0);
        Ok(Self {
            workers: handles(local, &plan, &*work, &workers)?,
            tags: zeros(payloads.reads.len())?,
            writes: upload(&first.cuda, &payloads.writes)?,
            reads: upload(&first.cuda, &payloads.reads)?,
            program,
            plan,
            work,
            issue_mode: job.issue_mode,
            slots: job.slots,
            barrier: job.barrier,
            context,
            first,
            payloads,
            arena,
        })
    }

    /// All that NCCL would connect during a run. Cold channels are left to that.
    pub fn connections(&self) -> Vec<Connection> {
        let sum = LinkOp::Collective(Collective::AllReduce);
        let mut connections =
            BTreeSet::from_iter(self.barrier.map(|slot| Connection::Collective { slot, operation: sum, floats: 1 }));
        for (op, nccl_call) in &self.payloads.calls {
            let (op, slot) = (self.program.op(*op), self.slot_of(*op));
            let own = self.program.comm_members(op.comm()).partition_point(|member| *member < op.worker());
            connections.extend(nccl_call.requests.iter().filter_map(|request| match *request {
                Request::Collective { kind, floats, .. } => {
                    Some(Connection::Collective { slot, operation: LinkOp::Collective(kind), floats })
                }
                _ if self.issue_mode == IssueMode::Cold => None,
                Request::Send { peer, .. } => {
                    (peer != own).then_some(Connection::Channel { slot, from: own, to: peer })
                }
                Request::Recv { peer, .. } => {
                    (peer != own).then_some(Connection::Channel { slot, from: peer, to: own })
                }
            }));
        }
        connections.into_iter().collect()
    }

    /// The stamp that holds time zero. The next is for warming up.
    pub fn zero_stamp(&self) -> OpId {
        OpId(self.plan.op_count as u32)
    }

    /// A zeroed buffer, after every stream and kernel has been used once: a first launch can wait for the GPU.
    pub fn new_stamp_buffer(&self) -> Result<StampBuffer, GpuError> {
        self.context.bind_to_thread()?;
        let (stamp_buffer, spare) = (StampBuffer::new(self.plan.op_count + 2)?, self.zero_stamp().0 + 1);
        for stream in self.streams().chain([&self.first]) {
            stream.warm_up(&stamp_buffer, OpId(spare))?;
            self.around(stream, &stamp_buffer, spare..spare + 1, &NcclCall::default(), || Ok(()))?;
        }
        self.drain()?;
        Ok(stamp_buffer)
    }

    /// Queues the kernel that waits for the start, then the stamp of time zero, and makes every stream wait for that.
    pub fn queue_start_wait(&self, stamp_buffer: &StampBuffer, rank: &Rank) -> Result<(), GpuError> {
        let stream = &self.first.cuda;
        self.first.wait_for_start(stamp_buffer)?;
        if let Some(slot) = self.barrier {
            let word = self.arena.device_ptr(stream).0 + self.payloads.arena_words * FLOAT_BYTES;
            let sum =
                Request::Collective { kind: Collective::AllReduce, root: 0, input: word, output: word, floats: 1 };
            // SAFETY: the arena has this word, and outlives the run.
            unsafe { rank.comms[&slot].0.post(&[sum], stream) }?;
        }
        self.first.busy_wait(stamp_buffer, self.zero_stamp(), Nanos::ZERO)?;
        if self.issue_mode == IssueMode::Ahead {
            let opened = stream.record_event(None)?;
            self.streams().try_for_each(|stream| stream.cuda.wait(&opened))?;
        }
        Ok(())
    }

    /// Gives the calling thread a worker's contexts, which is slow the first time.
    pub fn enter(&self, own: &Handles) -> Result<(), GpuError> {
        own.streams.iter().try_for_each(|stream| stream.cuda.context().bind_to_thread())?;
        Ok(self.context.bind_to_thread()?)
    }

    /// Hands one of a worker's items to CUDA or NCCL.
    pub fn issue(
        &self,
        stamp_buffer: &StampBuffer,
        own: &Handles,
        rank: &Rank,
        stream: usize,
        item: &StreamItem,
        issue_others: IssueOthers<'_>,
    ) -> Result<(), GpuError> {
        let stream = &own.streams[stream];
        match &item.call {
            // Keeping a communicator's order across streams is NCCL's job, and so under test.
            _ if item.is_internal => {}
            Call::Compute(time) => stream.compute(stamp_buffer, &*self.work, item.op, *time, issue_others)?,
            Call::Transfer { members, .. } => {
                let (nccl_call, first) = (&self.payloads.calls[&item.op], item.op.0 + u32::from(*members > 0));
                self.around(stream, stamp_buffer, first..item.op.0 + 1 + members, nccl_call, || {
                    self.context.bind_to_thread()?;
                    // SAFETY: the buffers are the arena's or the work's, and both outlive the run.
                    unsafe { rank.comms[&self.slot_of(item.op)].0.post(&nccl_call.requests, &stream.cuda) }
                })?;
            }
            Call::Record { event } => own.events[*event].record(&stream.cuda)?,
            Call::Wait(None) => {}
            Call::Wait(Some(record)) => {
                if let Call::Record { event } = self.plan.workers[own.worker.index()].item(*record).call {
                    stream.cuda.wait(&own.events[event])?;
                }
            }
        }
        Ok(())
    }

    /// Waits for every stream to go idle, and reports a kernel's crash.
    pub fn drain(&self) -> Result<(), GpuError> {
        Ok(self.streams().chain([&self.first]).try_for_each(|stream| stream.cuda.synchronize())?)
    }

    /// What each op received. The streams must be idle.
    pub fn tags(&self) -> Result<Vec<(u32, Vec<u32>)>, GpuError> {
        let tags = self.first.cuda.clone_dtoh(&self.tags)?;
        self.first.cuda.synchronize()?;
        Ok(self.payloads.readers.iter().map(|(op, reads)| (op.0, tags[reads.clone()].to_vec())).collect())
    }

    /// Puts `post` before what `call` queues, and `collect` after it.
    fn around(
        &self,
        stream: &Stream,
        stamp_buffer: &StampBuffer,
        ops: std::ops::Range<u32>,
        nccl_call: &NcclCall,
        call: impl FnOnce() -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        let (stamps, ops) = (stamp_buffer.addresses().1, [ops.start, ops.end].map(u64::from));
        let launch = |kernel, words: &CudaSlice<TagWord>, range: &std::ops::Range<usize>| {
            let range = [range.start as u64, range.end as u64];
            let mut launch = stream.cuda.launch_builder(kernel);
            launch.arg(&stamps).arg(&ops[0]).arg(&ops[1]).arg(words).arg(&range[0]).arg(&range[1]);
            // SAFETY: both kernels declare these arguments. The buffer has the stamps, and the same
            // packing sized the arena, the tag words and the tags.
            unsafe { launch.arg(&self.arena).arg(&self.tags).launch(grid(1, 1, THREADS)) }.map(drop)
        };
        launch(&stream.kernels.post, &self.writes, &nccl_call.writes)?;
        call()?;
        Ok(launch(&stream.kernels.collect, &self.reads, &nccl_call.reads)?)
    }

    fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.workers.iter().flat_map(|worker| &worker.streams)
    }

    fn slot_of(&self, op: OpId) -> Slot {
        self.slots[self.program.op(op).comm().index()].expect("a communicator in use has a slot")
    }
}

fn handles(
    local: &mut LocalRanks,
    plan: &Plan,
    work: &dyn Work,
    workers: &[WorkerId],
) -> Result<Vec<Handles>, GpuError> {
    let (mut all, mut count) = (Vec::new(), 0);
    for &worker in workers {
        let (own, mut streams) = (&plan.workers[worker.index()], Vec::new());
        for stream in &own.stream_ids {
            streams.push(match work.stream(worker, *stream) {
                Some(given) => local.module.with_kernels(given)?,
                None => {
                    count += 1;
                    local.stream(count - 1)?
                }
            });
        }
        all.push(Handles { worker, events: new_events(own, &streams)?, streams });
    }
    Ok(all)
}
