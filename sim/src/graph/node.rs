//! The nodes of the graph, and its edges.

use crate::{OpId, WorkerId};

/// A point in the life of an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    /// The host call returns. Only a call that connects a cold channel has this phase.
    Connected,
    /// The op gets its turn: compute starts, and a transfer is posted and looks for its partner.
    Ready,
    /// The op ends.
    End,
    /// The peers of a call that connects very many cold channels have all made their own first calls.
    PeersCalled,
}

/// One phase of one op: a node of the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node {
    /// The op.
    pub op: OpId,
    /// Which of its phases.
    pub phase: Phase,
}

impl Node {
    /// When `op` gets its turn.
    #[inline]
    pub fn ready(op: OpId) -> Self {
        Self { op, phase: Phase::Ready }
    }

    /// When `op` ends.
    #[inline]
    pub fn end(op: OpId) -> Self {
        Self { op, phase: Phase::End }
    }

    pub(super) fn connected(op: OpId) -> Self {
        Self { op, phase: Phase::Connected }
    }
}

/// The rule by which one node waits for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// An op's phases come in order.
    Itself,
    /// The host issues nothing until an earlier `sync`, `host` op or connecting call returns.
    Host,
    /// A stream runs its ops one at a time.
    Stream,
    /// So does a communicator on one worker.
    Communicator,
    /// All of a worker's streams share a queue.
    Queue,
    /// A wait or a sync needs its event.
    Event,
    /// A sync needs a stream to drain.
    Drain,
    /// A member is posted with its group, and a group ends with its last member.
    Group,
    /// A transfer or a collective needs the op that it meets.
    Partner,
    /// Ops that meet end together.
    Together,
    /// A channel moves one message at a time.
    Channel,
    /// A buffered send needs an earlier message to be delivered.
    BufferSpace,
    /// A cold call needs the host of a peer to get as far as this call of its own.
    Connect(OpId),
}

/// One thing that a node waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dependency {
    /// Another node.
    After(Node, Reason),
    /// An op that this worker never issues.
    Missing(WorkerId),
}
