//! An op as its author describes it.

use crate::payload::Payload;
use crate::{Action, Bytes, CommId, Memory, Nanos, WorkerId};

/// An operation over all members of a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Collective {
    /// Everyone gets the sum.
    AllReduce,
    /// Everyone gets all shards.
    AllGather,
    /// Everyone gets one shard of the sum.
    ReduceScatter,
    /// Everyone sends a shard to everyone.
    AllToAll,
    /// Everyone gets the root's buffer.
    Broadcast,
    /// The root gets the sum.
    Reduce,
}

impl Collective {
    /// Every collective.
    pub const ALL: &[Self] =
        &[Self::AllReduce, Self::AllGather, Self::ReduceScatter, Self::AllToAll, Self::Broadcast, Self::Reduce];

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::AllGather => "all_gather",
            Self::ReduceScatter => "reduce_scatter",
            Self::AllToAll => "all_to_all",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
        }
    }

    /// Whether one member plays a special part.
    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce)
    }
}

/// What an op does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OpKind {
    /// Holds its stream for its time.
    Compute,
    /// Sends one message to the peer.
    Send(WorkerId),
    /// Receives one message from the peer.
    Recv(WorkerId),
    /// Posts the sends and receives that follow it together, and ends when all have.
    Group,
    /// Meets all members of its communicator.
    Collective(Collective),
    /// Marks a point on its stream with an event.
    Record,
    /// Holds its stream until the latest record of an event.
    Wait,
    /// Blocks the host until a stream has drained.
    SyncStream,
    /// Blocks the host until the latest record of an event.
    SyncEvent,
    /// Blocks the host until every stream has drained.
    SyncDevice,
    /// Work on the host thread.
    Host,
}

impl OpKind {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Send(_) => "send",
            Self::Recv(_) => "recv",
            Self::Group => "group",
            Self::Collective(collective) => collective.name(),
            Self::Record => "record",
            Self::Wait => "wait",
            Self::SyncStream | Self::SyncEvent | Self::SyncDevice => "sync",
            Self::Host => "host",
        }
    }

    /// Whether it runs on the host thread, and not on a stream.
    #[inline]
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::SyncStream | Self::SyncEvent | Self::SyncDevice | Self::Host)
    }

    /// Whether it takes a turn on a communicator.
    #[inline]
    pub fn communicates(self) -> bool {
        matches!(self, Self::Send(_) | Self::Recv(_) | Self::Group | Self::Collective(_))
    }

    /// Whether it has a time of its own. A receive takes as long as its send.
    #[inline]
    pub(crate) fn takes_time(self) -> bool {
        matches!(self, Self::Compute | Self::Host | Self::Send(_) | Self::Collective(_))
    }

    /// Whether it names an event.
    #[inline]
    #[doc(hidden)]
    pub fn has_event(self) -> bool {
        matches!(self, Self::Record | Self::Wait | Self::SyncEvent)
    }
}

/// The description of an op, for a [`WorkerBuilder`](crate::WorkerBuilder).
///
/// It runs on the stream `compute` and the communicator `world` unless told otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Op {
    pub(super) kind: OpKind,
    pub(super) stream: Option<String>,
    pub(super) comm: CommId,
    pub(super) root: Option<WorkerId>,
    pub(super) time: Option<Nanos>,
    pub(super) bytes: Bytes,
    pub(super) name: Option<String>,
    pub(super) data: Option<String>,
    pub(super) event: Option<String>,
    pub(super) actions: Vec<Action>,
    pub(super) carries: Option<Payload>,
    pub(super) allocates: Memory,
    pub(super) frees: Memory,
    pub(super) reads: Vec<String>,
    pub(super) writes: Vec<String>,
}

impl Op {
    /// An op of any kind, with nothing set.
    pub fn new(kind: OpKind) -> Self {
        Self {
            kind,
            stream: None,
            comm: CommId::WORLD,
            root: None,
            time: None,
            bytes: Bytes(0),
            name: None,
            data: None,
            event: None,
            actions: Vec::new(),
            carries: None,
            allocates: Memory::default(),
            frees: Memory::default(),
            reads: Vec::new(),
            writes: Vec::new(),
        }
    }

    /// Work that holds a stream for `time`.
    pub fn compute(time: Nanos) -> Self {
        Self::new(OpKind::Compute).time(time)
    }

    /// Work that holds the host thread for `time`.
    pub fn host(time: Nanos) -> Self {
        Self::new(OpKind::Host).time(time)
    }

    /// A message to `peer`.
    pub fn send(peer: WorkerId, bytes: u64) -> Self {
        Self::new(OpKind::Send(peer)).bytes(Bytes(bytes))
    }

    /// A message from `peer`.
    pub fn recv(peer: WorkerId, bytes: u64) -> Self {
        Self::new(OpKind::Recv(peer)).bytes(Bytes(bytes))
    }

    /// A collective over a whole, unsharded buffer of `bytes`.
    pub fn collective(collective: Collective, bytes: u64) -> Self {
        Self::new(OpKind::Collective(collective)).bytes(Bytes(bytes))
    }

    /// Records `event`.
    pub fn record(event: impl Into<String>) -> Self {
        Self::new(OpKind::Record).event(event)
    }

    /// Makes a stream wait for `event`.
    pub fn wait(event: impl Into<String>) -> Self {
        Self::new(OpKind::Wait).event(event)
    }

    /// Sets the stream.
    pub fn on(mut self, stream: impl Into<String>) -> Self {
        self.stream = Some(stream.into());
        self
    }

    /// Sets the communicator.
    pub fn comm(mut self, comm: CommId) -> Self {
        self.comm = comm;
        self
    }

    /// Sets the root of a broadcast or a reduce.
    pub fn root(mut self, root: WorkerId) -> Self {
        self.root = Some(root);
        self
    }

    /// Sets how long it takes.
    pub fn time(mut self, time: Nanos) -> Self {
        self.time = Some(time);
        self
    }

    /// Sets how much it moves.
    pub fn bytes(mut self, bytes: Bytes) -> Self {
        self.bytes = bytes;
        self
    }

    /// Sets what messages and pictures call it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Says what the author meant to move, so that mix-ups can be found.
    pub fn data(mut self, data: impl Into<String>) -> Self {
        self.data = Some(data.into());
        self
    }

    /// Sets the event.
    pub fn event(mut self, event: impl Into<String>) -> Self {
        self.event = Some(event.into());
        self
    }

    /// Adds an action that it stands for. An overlapped pair has two.
    pub fn action(mut self, action: Action) -> Self {
        self.actions.push(action);
        self
    }

    /// Says which tensor a send, a receive or a collective moves in training.
    #[doc(hidden)]
    pub fn carries(mut self, payload: impl Into<Option<Payload>>) -> Self {
        self.carries = payload.into();
        self
    }

    /// Adds memory that is taken at its start.
    pub fn allocates(mut self, memory: Memory) -> Self {
        self.allocates = self.allocates + memory;
        self
    }

    /// Adds memory that is given back at its end.
    pub fn frees(mut self, memory: Memory) -> Self {
        self.frees = self.frees + memory;
        self
    }

    /// Adds a buffer that it reads.
    pub fn reads(mut self, buffer: impl Into<String>) -> Self {
        self.reads.push(buffer.into());
        self
    }

    /// Adds a buffer that it writes.
    pub fn writes(mut self, buffer: impl Into<String>) -> Self {
        self.writes.push(buffer.into());
        self
    }
}
