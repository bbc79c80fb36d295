//! The rules of execution, as a graph: which moment of which op waits for which.
//!
//! Matching never depends on time, so the graph is fixed before anything is timed. A moment comes
//! as soon as all its causes have, and never if it lies on or behind a cycle. [`Graph::causes`] is
//! the only statement of the rules; the engine, the checker and the reports all read it.

mod assumptions;
mod links;
mod matching;
mod meeting;
mod order;
mod plain;

pub use assumptions::{Assumptions, Queues};
pub(crate) use links::MaybeOp;
use links::{Links, OpMap, Ties};
use meeting::Meeting;
pub(crate) use plain::Plain;

use crate::{Nanos, OpId, OpKind, OpRef, Program, WorkerId};

/// A point in the life of an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    /// The host call returns. Only a call that connects a cold channel has this phase.
    Connected,
    /// The op gets its turn: compute starts, and a transfer is posted and looks for its partner.
    Ready,
    /// The op ends.
    End,
}

/// One phase of one op: a node of the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment {
    /// Whose moment it is.
    pub op: OpId,
    /// Which of its moments.
    pub phase: Phase,
}

impl Moment {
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

    fn connected(op: OpId) -> Self {
        Self { op, phase: Phase::Connected }
    }
}

/// The rule by which one moment waits for another.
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

/// One thing that a moment waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// Another moment.
    After(Moment, Reason),
    /// An op that this worker never issues.
    Missing(WorkerId),
}

/// A program with its sends, receives, collectives and events matched.
#[derive(Clone, Debug)]
pub struct Graph<'p> {
    program: &'p Program,
    assumptions: Assumptions,
    ties: Ties,
    /// The op before it on its communicator, if that ran on another stream. For a member, the one
    /// before it on its channel in the same group.
    previous_on_comm: Links,
    /// The worker's stream op before it, if streams share a queue.
    previous_in_queue: Links,
    /// The last call before it that blocked the host, unless the op before it on its stream already waits for that.
    gate: Links,
    /// For a buffered send, itself or the receive that must first make room.
    buffered: Links,
    /// In rising order: the sends and the leaders that may disagree with what they meet, and the sends,
    /// waits and syncs that have nothing to meet.
    suspects: Vec<OpId>,
    /// By their first ops.
    meetings: OpMap<Meeting>,
    /// A meeting takes the longest time that any member gives, or else the longest that any has. It is
    /// here unless it is that of its first op.
    durations: OpMap<Nanos>,
    /// What each device-wide sync waits for.
    drained: OpMap<Vec<OpId>>,
    /// For each call that is the first on a cold channel, the first call at each other end, or
    /// the peer that never makes one.
    connects: OpMap<Vec<Result<OpId, WorkerId>>>,
}

impl<'p> Graph<'p> {
    /// Matches a program's ops, in time linear in their number.
    pub fn new(program: &'p Program, assumptions: Assumptions) -> Self {
        let links = || Links::new(program.op_count());
        let mut graph = Self {
            program,
            assumptions,
            ties: Ties::new(program.op_count()),
            previous_on_comm: links(),
            previous_in_queue: links(),
            gate: links(),
            buffered: links(),
            suspects: Vec::new(),
            meetings: OpMap::default(),
            durations: OpMap::default(),
            drained: OpMap::default(),
            connects: OpMap::default(),
        };
        graph.link_workers();
        graph
    }

    /// The program.
    #[inline]
    pub fn program(&self) -> &'p Program {
        self.program
    }

    /// The assumptions that it was built under.
    pub fn assumptions(&self) -> Assumptions {
        self.assumptions
    }

    /// The receive that a send meets, the send that a receive meets, the record that a wait or a
    /// sync is bound to, or the first op of a collective's meeting.
    #[inline]
    pub fn partner(&self, op: OpId) -> Option<OpId> {
        self.ties.of(op).partner().get()
    }

    /// All ops that meet in the collective `op`, in worker order.
    #[doc(hidden)]
    pub fn meeting(&self, op: OpId) -> &[OpId] {
        self.partner(op).and_then(|first| self.meetings.get(&first)).map_or(&[], |meeting| &meeting.ops)
    }

    /// The only ops in which the checker can find a mismatch.
    pub(crate) fn suspects(&self) -> impl Iterator<Item = OpRef<'p>> {
        self.suspects.iter().map(|op| self.program.op(*op))
    }

    /// The group that `op` is a member of.
    #[inline]
    #[doc(hidden)]
    pub fn group_of(&self, op: OpId) -> Option<OpId> {
        if self.ties.of(op).is_plain() {
            return None;
        }
        let previous = self.program.op(self.ties.of(op).previous().get()?);
        (op.index() - previous.id().index() <= previous.members().len()).then_some(previous.id())
    }

    /// Whether `send` can end before its receive is posted.
    #[inline]
    #[doc(hidden)]
    pub fn is_buffered(&self, send: OpId) -> bool {
        self.buffered.get(send).is_some()
    }

    /// The op whose end is that of the work which `op` takes part in: the send for a receive, the
    /// first op of a collective's meeting, and else `op` itself.
    #[inline]
    #[doc(hidden)]
    pub fn leader(&self, op: OpId) -> OpId {
        match self.program.op(op).kind() {
            OpKind::Recv(_) | OpKind::Collective(_) => self.partner(op).unwrap_or(op),
            _ => op,
        }
    }

    /// How long after its last cause the end of `op` comes. Only a [leader](Self::leader) takes time.
    #[inline]
    pub fn duration(&self, op: OpId) -> Nanos {
        self.duration_of(self.program.op(op))
    }

    #[inline]
    pub(crate) fn duration_of(&self, op: OpRef<'_>) -> Nanos {
        match op.kind() {
            OpKind::Compute | OpKind::Host | OpKind::Send(_) => op.time(),
            OpKind::Collective(_) if self.partner(op.id()) == Some(op.id()) => {
                self.durations.get(&op.id()).copied().unwrap_or(op.time())
            }
            _ => Nanos::ZERO,
        }
    }

    /// Visits everything that `moment` waits for directly.
    #[inline]
    #[doc(hidden)]
    pub fn causes(&self, moment: Moment, mut visit: impl FnMut(Cause)) {
        let op = self.program.op(moment.op);
        match moment.phase {
            Phase::Connected => self.causes_of_connecting(op.id(), &mut visit),
            Phase::Ready => self.causes_of_ready(op, &mut visit),
            Phase::End => self.causes_of_end(op, &mut visit),
        }
    }

    /// The causes of an op's `Ready`, looking through its group. Unless ops start from [one queue](Queues::One),
    /// none of them is a `Ready` itself.
    #[inline]
    pub(crate) fn causes_of_turn(&self, id: OpId, mut visit: impl FnMut(Cause)) {
        self.causes_of_call(self.program.op(self.group_of(id).unwrap_or(id)), &mut visit);
    }

    /// Whether a call is the first on a cold channel, and so has the phase `Connected`.
    #[inline]
    pub(crate) fn connects(&self, call: OpId) -> bool {
        self.assumptions.cold && self.connects.contains_key(&call)
    }

    #[inline(always)]
    fn causes_of_ready(&self, op: OpRef<'_>, visit: &mut impl FnMut(Cause)) {
        match self.group_of(op.id()) {
            Some(group) => visit(Cause::After(Moment::ready(group), Reason::Group)),
            None => self.causes_of_call(op, visit),
        }
    }

    #[inline(always)]
    fn causes_of_call(&self, op: OpRef<'_>, visit: &mut impl FnMut(Cause)) {
        let id = op.id();
        let mut after = |moment, reason| visit(Cause::After(moment, reason));
        if let Some(previous) = self.previous_on_comm.get(id) {
            after(Moment::end(previous), Reason::Communicator);
        }
        if let Some(previous) = self.ties.of(id).previous().get() {
            after(Moment::end(previous), Reason::Stream);
        }
        if self.connects(id) {
            after(Moment::connected(id), Reason::Itself);
        } else if let Some(gate) = self.gate.get(id) {
            after(self.return_of(gate), Reason::Host);
        }
        if let Some(previous) = self.previous_in_queue.get(id) {
            let phase = if self.assumptions.queues == Queues::Serial { Phase::End } else { Phase::Ready };
            after(Moment { op: previous, phase }, Reason::Queue);
        }
        if op.kind() == OpKind::Wait
            && let Some(record) = self.partner(id)
        {
            after(Moment::end(record), Reason::Event);
        }
    }

    #[inline(always)]
    fn causes_of_end(&self, op: OpRef<'_>, visit: &mut impl FnMut(Cause)) {
        let id = op.id();
        visit(Cause::After(Moment::ready(id), Reason::Itself));
        let ended = |other, reason| Cause::After(Moment::end(other), reason);
        match op.kind() {
            OpKind::Compute | OpKind::Record | OpKind::Wait | OpKind::Host => {}
            OpKind::Send(peer) => {
                self.previous_on_channel(id).into_iter().for_each(|previous| visit(ended(previous, Reason::Channel)));
                match (self.buffered.get(id), self.partner(id)) {
                    (Some(itself), _) if itself == id => {}
                    (Some(earlier), _) => visit(ended(earlier, Reason::BufferSpace)),
                    (None, Some(recv)) => visit(Cause::After(Moment::ready(recv), Reason::Partner)),
                    (None, None) => visit(Cause::Missing(peer)),
                }
            }
            OpKind::Recv(peer) => {
                self.previous_on_channel(id).into_iter().for_each(|previous| visit(ended(previous, Reason::Channel)));
                visit(match self.partner(id) {
                    Some(send) if self.is_buffered(send) => ended(send, Reason::Partner),
                    Some(send) => ended(send, Reason::Together),
                    None => Cause::Missing(peer),
                });
            }
            OpKind::Group => op.members().for_each(|member| visit(ended(member.id(), Reason::Group))),
            OpKind::Collective(_) => match self.leader(id) {
                first if first != id => visit(ended(first, Reason::Together)),
                _ => {
                    let meeting = &self.meetings[&id];
                    for other in &meeting.ops[1..] {
                        visit(Cause::After(Moment::ready(*other), Reason::Partner));
                    }
                    meeting.absent.into_iter().for_each(|worker| visit(Cause::Missing(worker)));
                }
            },
            OpKind::SyncEvent => self.partner(id).into_iter().for_each(|record| visit(ended(record, Reason::Event))),
            OpKind::SyncStream => self.partner(id).into_iter().for_each(|last| visit(ended(last, Reason::Drain))),
            OpKind::SyncDevice => {
                self.drained.get(&id).into_iter().flatten().for_each(|last| visit(ended(*last, Reason::Drain)))
            }
        }
    }

    /// A cold call returns once the first calls at the other ends have been made, and the first
    /// calls at the other ends of those.
    fn causes_of_connecting(&self, call: OpId, visit: &mut impl FnMut(Cause)) {
        if let Some(gate) = self.gate.get(call) {
            visit(Cause::After(self.return_of(gate), Reason::Host));
        }
        let peers_of = |call: &OpId| self.connects.get(call).into_iter().flatten();
        for peer in peers_of(&call).chain(peers_of(&call).flatten().flat_map(peers_of)) {
            match *peer {
                Ok(other) if other == call => {}
                Ok(other) => self
                    .gate
                    .get(other)
                    .into_iter()
                    .for_each(|gate| visit(Cause::After(self.return_of(gate), Reason::Connect(other)))),
                Err(worker) => visit(Cause::Missing(worker)),
            }
        }
    }

    /// The moment at which a call that blocks the host returns.
    #[inline]
    fn return_of(&self, call: OpId) -> Moment {
        if self.program.op(call).kind().is_on_host() { Moment::end(call) } else { Moment::connected(call) }
    }

    /// Outside a group, the communicator's order already keeps a channel's messages apart.
    #[inline]
    fn previous_on_channel(&self, op: OpId) -> Option<OpId> {
        self.previous_on_comm.get(op).filter(|_| self.group_of(op).is_some())
    }
}
