//! One program, made ready in a rank process: its streams, events and memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaEvent, CudaSlice, DevicePtr, DeviceRepr, PushKernelArg};
use debubble_sim::internal::LinkOp;
use debubble_sim::{Collective, Nanos, OpId, Program, ProgramFile, WorkerId};

use super::api::{FLOAT_BYTES, Request};
use super::payload::{Packer, Parcel, Payloads, Poke};
use super::process::{Desk, Rank};
use super::protocol::{Job, Need, Pace, Slot};
use crate::cuda::GpuError;
use crate::replay::ReplayError;
use crate::replay::board::Board;
use crate::replay::device::{new_events, upload};
use crate::replay::plan::{Call, Item, Plan};
use crate::replay::stamps::{Stream, grid};
use crate::replay::work::{Meanwhile, Timed, Work};

/// The threads of `post` and `collect`.
const THREADS: u32 = 32;

// SAFETY: it is plain integers, laid out as in the kernels.
unsafe impl DeviceRepr for Poke {}

/// The streams and events of one worker.
pub(super) struct Handles {
    pub worker: WorkerId,
    streams: Vec<Stream>,
    events: Vec<CudaEvent>,
}

/// Nothing is allocated once a run has begun, since that can wait for the GPU.
pub(super) struct Stage {
    pub program: Program,
    pub plan: Plan,
    pub work: Box<dyn Work>,
    pub pace: Pace,
    /// For the process's first ranks. A program may have no worker for the rest.
    pub workers: Vec<Handles>,
    slots: Vec<Option<Slot>>,
    barrier: Option<Slot>,
    context: Arc<CudaContext>,
    /// It holds the memory, and runs the gate.
    first: Stream,
    payloads: Payloads,
    /// Its last word is the barrier's.
    arena: CudaSlice<u32>,
    writes: CudaSlice<Poke>,
    reads: CudaSlice<Poke>,
    tags: CudaSlice<u32>,
}

impl Stage {
    pub fn new(desk: &mut Desk, job: Job) -> Result<Self, ReplayError> {
        let program =
            ProgramFile::parse(&job.program).map_err(|error| ReplayError::Unsuitable(error.to_string()))?.program;
        let ranks = desk.ranks.iter().map(|rank| rank.worker);
        let local: Vec<WorkerId> = ranks.filter(|worker| worker.index() < program.worker_count()).collect();
        let work =
            if local.is_empty() { Box::new(Timed) } else { desk.workshop.load(&job.compute, &program, &local)? };
        let plan = Plan::of_any_width(&program, &*work)?;
        let pack =
            |base| Packer { program: &program, work: &*work, unsized_bytes: job.unsized_bytes, base }.pack(&local);

        let (context, words) = (desk.workshop.gpu.context.clone(), pack(0).arena_words);
        let (needed, free) =
            (words / ((1 << 20) / FLOAT_BYTES), context.mem_get_info().map_err(GpuError::from)?.0 as u64 >> 20);
        if needed > free {
            return Err(ReplayError::TooLarge { what: "MiB of message buffers", found: needed, limit: free });
        }
        let first = desk.stream(0)?;
        let zeros = |count: usize| first.cuda.alloc_zeros::<u32>(count + 1).map_err(GpuError::from);
        let arena = zeros(words as usize)?;
        let payloads = pack(arena.device_ptr(&first.cuda).0);
        Ok(Self {
            workers: handles(desk, &plan, &*work, &local)?,
            tags: zeros(payloads.reads.len())?,
            writes: upload(&first.cuda, &payloads.writes)?,
            reads: upload(&first.cuda, &payloads.reads)?,
            program,
            plan,
            work,
            pace: job.pace,
            slots: job.slots,
            barrier: job.barrier,
            context,
            first,
            payloads,
            arena,
        })
    }

    /// All that NCCL would connect during a run. Cold channels are left to that.
    pub fn needs(&self) -> Vec<Need> {
        let sum = LinkOp::Collective(Collective::AllReduce);
        let mut needs =
            BTreeSet::from_iter(self.barrier.map(|slot| Need::Collective { slot, operation: sum, floats: 1 }));
        for (op, parcel) in &self.payloads.parcels {
            let (op, slot) = (self.program.op(*op), self.slot_of(*op));
            let own = self.program.comm_members(op.comm()).partition_point(|member| *member < op.worker());
            needs.extend(parcel.requests.iter().filter_map(|request| match *request {
                Request::Collective { kind, floats, .. } => {
                    Some(Need::Collective { slot, operation: LinkOp::Collective(kind), floats })
                }
                _ if self.pace == Pace::Cold => None,
                Request::Send { peer, .. } => (peer != own).then_some(Need::Channel { slot, from: own, to: peer }),
                Request::Recv { peer, .. } => (peer != own).then_some(Need::Channel { slot, from: peer, to: own }),
            }));
        }
        needs.into_iter().collect()
    }

    /// The stamp that holds time zero. The next is for warming up.
    pub fn zero_stamp(&self) -> OpId {
        OpId(self.plan.op_count as u32)
    }

    /// A blank board, after every stream and kernel has been used once: a first launch can wait for the GPU.
    pub fn new_board(&self) -> Result<Board, GpuError> {
        self.context.bind_to_thread()?;
        let (board, spare) = (Board::new(self.plan.op_count + 2)?, self.zero_stamp().0 + 1);
        for stream in self.streams().chain([&self.first]) {
            stream.warm_up(&board, OpId(spare))?;
            self.around(stream, &board, spare..spare + 1, &Parcel::default(), || Ok(()))?;
        }
        self.drain()?;
        Ok(board)
    }

    /// Launches the gate, with time zero behind it, and behind that every stream.
    pub fn close_gate(&self, board: &Board, rank: &Rank) -> Result<(), GpuError> {
        let stream = &self.first.cuda;
        self.first.gate(board)?;
        if let Some(slot) = self.barrier {
            let word = self.arena.device_ptr(stream).0 + self.payloads.arena_words * FLOAT_BYTES;
            let sum =
                Request::Collective { kind: Collective::AllReduce, root: 0, input: word, output: word, floats: 1 };
            // SAFETY: the arena has this word, and outlives the run.
            unsafe { rank.comms[&slot].0.post(&[sum], stream) }?;
        }
        self.first.hold(board, self.zero_stamp(), Nanos::ZERO)?;
        if self.pace == Pace::Ahead {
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
        board: &Board,
        own: &Handles,
        rank: &Rank,
        stream: usize,
        item: &Item,
        meanwhile: Meanwhile<'_>,
    ) -> Result<(), GpuError> {
        let stream = &own.streams[stream];
        match &item.call {
            // Keeping a communicator's order across streams is NCCL's job, and so under test.
            _ if item.is_internal => {}
            Call::Hold(time) => stream.compute(board, &*self.work, item.op, *time, meanwhile)?,
            Call::Meet { members, .. } => {
                let (parcel, first) = (&self.payloads.parcels[&item.op], item.op.0 + u32::from(*members > 0));
                self.around(stream, board, first..item.op.0 + 1 + members, parcel, || {
                    self.context.bind_to_thread()?;
                    // SAFETY: the buffers are the arena's or the work's, and both outlive the run.
                    unsafe { rank.comms[&self.slot_of(item.op)].0.post(&parcel.requests, &stream.cuda) }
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
        board: &Board,
        ops: std::ops::Range<u32>,
        parcel: &Parcel,
        call: impl FnOnce() -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        let (stamps, ops) = (board.addresses().1, [ops.start, ops.end].map(u64::from));
        let launch = |kernel, pokes: &CudaSlice<Poke>, range: &std::ops::Range<usize>| {
            let range = [range.start as u64, range.end as u64];
            let mut launch = stream.cuda.launch_builder(kernel);
            launch.arg(&stamps).arg(&ops[0]).arg(&ops[1]).arg(pokes).arg(&range[0]).arg(&range[1]);
            // SAFETY: both kernels declare these arguments. The board has the stamps, and the same
            // packing sized the arena, the pokes and the tags.
            unsafe { launch.arg(&self.arena).arg(&self.tags).launch(grid(1, 1, THREADS)) }.map(drop)
        };
        launch(&stream.kernels.post, &self.writes, &parcel.writes)?;
        call()?;
        Ok(launch(&stream.kernels.collect, &self.reads, &parcel.reads)?)
    }

    fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.workers.iter().flat_map(|worker| &worker.streams)
    }

    fn slot_of(&self, op: OpId) -> Slot {
        self.slots[self.program.op(op).comm().index()].expect("a communicator in use has a slot")
    }
}

fn handles(desk: &mut Desk, plan: &Plan, work: &dyn Work, workers: &[WorkerId]) -> Result<Vec<Handles>, GpuError> {
    let (mut all, mut count) = (Vec::new(), 0);
    for &worker in workers {
        let (own, mut streams) = (&plan.workers[worker.index()], Vec::new());
        for stream in &own.stream_ids {
            streams.push(match work.stream(worker, *stream) {
                Some(given) => desk.module.equip(given)?,
                None => {
                    count += 1;
                    desk.stream(count - 1)?
                }
            });
        }
        all.push(Handles { worker, events: new_events(own, &streams)?, streams });
    }
    Ok(all)
}
