//! The program: for each worker, the ops in the order that its host thread issues them.
//!
//! A schedule repeats a few ops many times, with only the microbatch changing. So an op is stored
//! in eight bytes, as a shared spec and a number, and its name is spelt out only when it is shown.

mod builder;
mod json;
mod op;
mod parts;
mod symmetry;
mod view;

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

pub use builder::{ProgramBuilder, ProgramError, RepeatedOps, Template, WorkerBuilder};
pub use json::ProgramFile;
pub use op::{Collective, Op, OpKind};
pub use symmetry::Symmetry;
pub use view::{Label, OpRef};

use crate::payload::Payload;
use crate::{Action, BufferId, Bytes, CommId, EventId, Memory, Nanos, OpId, StreamId, WorkerId, limits};

/// What every worker does in one step. Make one with a [`ProgramBuilder`], or read a [`ProgramFile`].
#[derive(Clone, Debug, Default)]
pub struct Program {
    slots: Vec<Slot>,
    specs: Vec<Spec>,
    /// Where each worker's ops start, and at last their count.
    firsts: Vec<u32>,
    resident: Vec<Memory>,
    /// Members are sorted.
    comms: IndexMap<String, Vec<WorkerId>, RandomState>,
    streams: Pool<String>,
    events: Pool<String>,
    buffers: Pool<String>,
    /// Names and `data`.
    texts: Pool<String>,
    extras: Pool<Extra>,
    /// What is taken, and what is given back. Ops that differ in all else often have the same.
    memories: Pool<(Memory, Memory)>,
    symmetry: Option<Arc<Symmetry>>,
}

/// Values that are kept once, however many ops have them.
type Pool<T> = IndexSet<T, RandomState>;

/// A place in a [`Pool`]. An optional one is no larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Key(NonZeroU32);

impl Key {
    fn new(index: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index))
    }

    #[inline]
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    spec: u32,
    /// The event of an op that has one, the size of a group, or what [`WorkerBuilder::repeat`] got.
    number: u32,
}

/// Marks a slot whose name and `data` stand as they are.
const UNNUMBERED: u32 = u32::MAX;

/// The worker of a spec that several use. That of a send or a receive is never shared.
const SHARED: WorkerId = WorkerId(u32::MAX);

/// What the ops made from one template share.
#[derive(Clone, Debug)]
struct Spec {
    kind: OpKind,
    worker: WorkerId,
    stream: StreamId,
    comm: CommId,
    time: Nanos,
    time_is_given: bool,
    bytes: Bytes,
    name: Option<Key>,
    data: Option<Key>,
    extra: Option<Key>,
    memory: Option<Key>,
}

/// The fields that most ops leave empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Extra {
    root: Option<WorkerId>,
    actions: Vec<Action>,
    carries: Option<Payload>,
    reads: Vec<BufferId>,
    writes: Vec<BufferId>,
}

/// A send or a collective whose time a link table is asked for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// `None` for a send.
    pub collective: Option<Collective>,
    /// The message, or the whole unsharded buffer.
    pub bytes: Bytes,
    /// The sender and the receiver, or the communicator's members.
    pub workers: &'a [WorkerId],
    /// The communicator's members, sorted.
    pub communicator: &'a [WorkerId],
}

impl Program {
    /// How many workers there are.
    pub fn worker_count(&self) -> usize {
        self.firsts.len().saturating_sub(1)
    }

    /// Every worker.
    pub fn workers(&self) -> impl DoubleEndedIterator<Item = WorkerId> + ExactSizeIterator + use<> {
        (0..self.worker_count() as u32).map(WorkerId)
    }

    /// How many ops there are, counting groups and their members.
    pub fn op_count(&self) -> usize {
        self.slots.len()
    }

    /// One op.
    #[inline]
    pub fn op(&self, id: OpId) -> OpRef<'_> {
        OpRef::new(self, &self.specs, id, self.slots[id.index()])
    }

    /// Every op, worker by worker.
    pub fn ops(&self) -> impl DoubleEndedIterator<Item = OpRef<'_>> + ExactSizeIterator {
        self.ops_in(0..self.slots.len() as u32)
    }

    /// A worker's ops in issue order. A group's members follow it.
    pub fn ops_of(&self, worker: WorkerId) -> impl DoubleEndedIterator<Item = OpRef<'_>> + ExactSizeIterator {
        self.ops_in(self.range_of(worker))
    }

    #[inline]
    pub(crate) fn ops_in(&self, ids: Range<u32>) -> impl DoubleEndedIterator<Item = OpRef<'_>> + ExactSizeIterator {
        let (first, specs) = (ids.start as usize, &self.specs[..]);
        let slots = self.slots[first..ids.end as usize].iter().enumerate();
        slots.map(move |(index, slot)| OpRef::new(self, specs, OpId((first + index) as u32), *slot))
    }

    /// What a worker's host thread calls: its ops without the members of groups.
    pub fn calls_of(&self, worker: WorkerId) -> impl Iterator<Item = OpRef<'_>> {
        // Filtering, unlike jumping over the members, lets the processor load ops ahead.
        let mut next_call = 0;
        self.ops_of(worker).filter(move |op| {
            let is_call = op.id().0 >= next_call;
            if op.kind() == OpKind::Group {
                next_call = op.id().0 + 1 + op.members().len() as u32;
            }
            is_call
        })
    }

    pub(crate) fn range_of(&self, worker: WorkerId) -> Range<u32> {
        self.firsts[worker.index()]..self.firsts[worker.index() + 1]
    }

    fn worker_of(&self, op: OpId) -> WorkerId {
        WorkerId(self.firsts.partition_point(|first| *first <= op.0) as u32 - 1)
    }

    /// The memory that a worker holds throughout.
    pub fn resident(&self, worker: WorkerId) -> Memory {
        self.resident[worker.index()]
    }

    /// Whether any op takes or frees memory.
    #[doc(hidden)]
    pub fn tracks_memory(&self) -> bool {
        !self.memories.is_empty()
    }

    /// How many communicators there are, `world` included.
    #[doc(hidden)]
    pub fn comm_count(&self) -> usize {
        self.comms.len()
    }

    /// A communicator's name.
    pub fn comm_name(&self, comm: CommId) -> &str {
        self.comms.get_index(comm.index()).expect("a communicator of this program").0
    }

    /// A communicator's members, in rising order.
    pub fn comm_members(&self, comm: CommId) -> &[WorkerId] {
        &self.comms[comm.index()]
    }

    /// How many stream names there are.
    #[doc(hidden)]
    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// A stream's name.
    pub fn stream_name(&self, stream: StreamId) -> &str {
        &self.streams[stream.index()]
    }

    /// How many event names there are.
    #[doc(hidden)]
    pub fn event_count(&self) -> usize {
        self.events.len()
    }

    /// An event's name.
    pub fn event_name(&self, event: EventId) -> &str {
        &self.events[event.index()]
    }

    /// How many buffer names there are.
    #[doc(hidden)]
    pub fn buffer_count(&self) -> usize {
        self.buffers.len()
    }

    /// A buffer's name.
    pub fn buffer_name(&self, buffer: BufferId) -> &str {
        &self.buffers[buffer.index()]
    }

    #[inline]
    pub(crate) fn prefetch(&self, op: usize) {
        prefetch_index::prefetch_index(&self.slots, op);
    }

    /// An op that stands for each template, or `None` for one that several workers use.
    pub(crate) fn templates(&self) -> impl Iterator<Item = Option<OpRef<'_>>> {
        (0..).zip(&self.specs).map(|(spec, own)| {
            (own.worker != SHARED).then(|| OpRef::new(self, &self.specs, OpId(0), Slot { spec, number: 0 }))
        })
    }

    /// For each of these ops, the place of its template and the number that it was repeated with.
    #[inline]
    pub(crate) fn templates_and_numbers(&self, ids: Range<u32>) -> impl ExactSizeIterator<Item = (u32, u32)> {
        self.slots[ids.start as usize..ids.end as usize].iter().map(|slot| (slot.spec, slot.number))
    }

    pub(crate) fn spec_count(&self) -> usize {
        self.specs.len()
    }

    /// Asks `link_time` for the time of every send and collective that was given none.
    #[doc(hidden)]
    pub fn fill_transfer_times(
        &mut self,
        mut link_time: impl FnMut(Transfer<'_>) -> Option<Nanos>,
    ) -> Result<(), ProgramError> {
        self.retime(
            |spec, transfer| if spec.time_is_given { spec.time } else { link_time(transfer).unwrap_or(spec.time) },
        )
    }

    /// Lengthens every send and collective that takes less than `least_time`.
    #[doc(hidden)]
    pub fn stretch_transfers(&mut self, least_time: impl Fn(Transfer<'_>) -> Nanos) -> Result<(), ProgramError> {
        self.retime(|spec, transfer| spec.time.max(least_time(transfer)))
    }

    /// Replaces the time of every send and collective.
    #[doc(hidden)]
    pub fn set_transfer_times(&mut self, mut time: impl FnMut(Transfer<'_>) -> Nanos) -> Result<(), ProgramError> {
        self.retime(|_, transfer| time(transfer))
    }

    fn retime(&mut self, mut time: impl FnMut(&Spec, Transfer<'_>) -> Nanos) -> Result<(), ProgramError> {
        for spec in &mut self.specs {
            let (collective, workers) = match spec.kind {
                OpKind::Send(peer) => (None, &[spec.worker, peer][..]),
                OpKind::Collective(collective) => (Some(collective), &self.comms[spec.comm.index()][..]),
                _ => continue,
            };
            let communicator = &self.comms[spec.comm.index()][..];
            spec.time = time(spec, Transfer { collective, bytes: spec.bytes, workers, communicator });
        }
        self.check_total_time()
    }

    fn check_total_time(&self) -> Result<(), ProgramError> {
        let longest = self.specs.iter().map(|spec| spec.time).max().unwrap_or_default();
        let surely_fits = longest * self.slots.len() as u64 <= limits::TOTAL_TIME;
        if surely_fits || self.ops().map(|op| op.time()).sum::<Nanos>() <= limits::TOTAL_TIME {
            Ok(())
        } else {
            Err(ProgramError::TooLong)
        }
    }
}
