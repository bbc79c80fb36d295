//! The rules of execution, as a graph: which phase of which op waits for which.
//!
//! Matching never depends on time, so the graph is fixed before anything is timed. A node comes
//! as soon as all its dependencies have, and never if it lies on or behind a cycle. [`Graph::dependencies`] is
//! the only statement of the rules; the engine, the checker and the reports all read it.

mod assumptions;
mod cold;
mod links;
mod matching;
mod meeting;
mod node;
mod order;
mod simple;

pub use assumptions::{Assumptions, Queues};
pub(crate) use links::MaybeOp;
use links::{Links, MainLinks, OpMap};
use meeting::Meeting;
pub use node::{Dependency, Node, Phase, Reason};
pub(crate) use simple::SimpleOp;

use crate::{Nanos, OpId, OpKind, OpRef, Program, WorkerId};

/// A program with its sends, receives, collectives and events matched.
#[derive(Clone, Debug)]
pub struct Graph<'p> {
    program: &'p Program,
    assumptions: Assumptions,
    links: MainLinks,
    /// The op before it on its communicator, if that ran on another stream. For a member, the one
    /// before it on its channel in the same group.
    previous_on_comm: Links,
    /// The worker's stream op before it, if streams share a queue.
    previous_in_queue: Links,
    /// The last call before it that blocked the host, unless the op before it on its stream already waits for that.
    host_block: Links,
    /// For a buffered send, itself or the receive that must first make room.
    buffered: Links,
    /// In rising order: the sends and the leaders that may disagree with what they meet, and the sends,
    /// waits and syncs that have nothing to meet.
    to_check: Vec<OpId>,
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
            links: MainLinks::new(program.op_count()),
            previous_on_comm: links(),
            previous_in_queue: links(),
            host_block: links(),
            buffered: links(),
            to_check: Vec::new(),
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
        self.links.of(op).partner().get()
    }

    /// All ops that meet in the collective `op`, in worker order.
    #[doc(hidden)]
    pub fn meeting(&self, op: OpId) -> &[OpId] {
        self.partner(op).and_then(|first| self.meetings.get(&first)).map_or(&[], |meeting| &meeting.ops)
    }

    /// The only ops in which the checker can find a mismatch.
    pub(crate) fn to_check(&self) -> impl Iterator<Item = OpRef<'p>> {
        self.to_check.iter().map(|op| self.program.op(*op))
    }

    /// The group that `op` is a member of.
    #[inline]
    #[doc(hidden)]
    pub fn group_of(&self, op: OpId) -> Option<OpId> {
        if self.links.of(op).is_simple() {
            return None;
        }
        let previous = self.program.op(self.links.of(op).previous().get()?);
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

    /// How long after its last dependency the end of `op` comes. Only a [leader](Self::leader) takes time.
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

    /// Visits everything that `node` waits for directly.
    #[inline]
    #[doc(hidden)]
    pub fn dependencies(&self, node: Node, mut visit: impl FnMut(Dependency)) {
        let op = self.program.op(node.op);
        match node.phase {
            Phase::Connected => self.dependencies_of_connecting(op.id(), &mut visit),
            Phase::PeersCalled if self.has_many_peers(op.id()) => self.peers_called(op.id(), op.id(), &mut visit),
            Phase::PeersCalled => {}
            Phase::Ready => self.ready_dependencies(op, &mut visit),
            Phase::End => self.dependencies_of_end(op, &mut visit),
        }
    }

    /// The dependencies of an op's `Ready`, looking through its group. Unless ops start from [one queue](Queues::One),
    /// none of them is a `Ready` itself.
    #[inline]
    pub(crate) fn dependencies_of_ready(&self, id: OpId, mut visit: impl FnMut(Dependency)) {
        self.dependencies_of_call(self.program.op(self.group_of(id).unwrap_or(id)), &mut visit);
    }

    /// Whether a call is the first on a cold channel, and so has the phase `Connected`.
    #[inline]
    pub(crate) fn connects(&self, call: OpId) -> bool {
        self.assumptions.cold && self.connects.contains_key(&call)
    }

    #[inline(always)]
    fn ready_dependencies(&self, op: OpRef<'_>, visit: &mut impl FnMut(Dependency)) {
        match self.group_of(op.id()) {
            Some(group) => visit(Dependency::After(Node::ready(group), Reason::Group)),
            None => self.dependencies_of_call(op, visit),
        }
    }

    #[inline(always)]
    fn dependencies_of_call(&self, op: OpRef<'_>, visit: &mut impl FnMut(Dependency)) {
        let id = op.id();
        let mut after = |node, reason| visit(Dependency::After(node, reason));
        if let Some(previous) = self.previous_on_comm.get(id) {
            after(Node::end(previous), Reason::Communicator);
        }
        if let Some(previous) = self.links.of(id).previous().get() {
            after(Node::end(previous), Reason::Stream);
        }
        if self.connects(id) {
            after(Node::connected(id), Reason::Itself);
        } else if let Some(host_block) = self.host_block.get(id) {
            after(self.return_of(host_block), Reason::Host);
        }
        if let Some(previous) = self.previous_in_queue.get(id) {
            let phase = if self.assumptions.queues == Queues::Serial { Phase::End } else { Phase::Ready };
            after(Node { op: previous, phase }, Reason::Queue);
        }
        if op.kind() == OpKind::Wait
            && let Some(record) = self.partner(id)
        {
            after(Node::end(record), Reason::Event);
        }
    }

    #[inline(always)]
    fn dependencies_of_end(&self, op: OpRef<'_>, visit: &mut impl FnMut(Dependency)) {
        let id = op.id();
        visit(Dependency::After(Node::ready(id), Reason::Itself));
        let ended = |other, reason| Dependency::After(Node::end(other), reason);
        match op.kind() {
            OpKind::Compute | OpKind::Record | OpKind::Wait | OpKind::Host => {}
            OpKind::Send(peer) => {
                self.previous_on_channel(id).into_iter().for_each(|previous| visit(ended(previous, Reason::Channel)));
                match (self.buffered.get(id), self.partner(id)) {
                    (Some(itself), _) if itself == id => {}
                    (Some(earlier), _) => visit(ended(earlier, Reason::BufferSpace)),
                    (None, Some(recv)) => visit(Dependency::After(Node::ready(recv), Reason::Partner)),
                    (None, None) => visit(Dependency::Missing(peer)),
                }
            }
            OpKind::Recv(peer) => {
                self.previous_on_channel(id).into_iter().for_each(|previous| visit(ended(previous, Reason::Channel)));
                visit(match self.partner(id) {
                    Some(send) if self.is_buffered(send) => ended(send, Reason::Partner),
                    Some(send) => ended(send, Reason::Together),
                    None => Dependency::Missing(peer),
                });
            }
            OpKind::Group => op.members().for_each(|member| visit(ended(member.id(), Reason::Group))),
            OpKind::Collective(_) => match self.leader(id) {
                first if first != id => visit(ended(first, Reason::Together)),
                _ => {
                    let meeting = &self.meetings[&id];
                    for other in &meeting.ops[1..] {
                        visit(Dependency::After(Node::ready(*other), Reason::Partner));
                    }
                    meeting.absent.into_iter().for_each(|worker| visit(Dependency::Missing(worker)));
                }
            },
            OpKind::SyncEvent => self.partner(id).into_iter().for_each(|record| visit(ended(record, Reason::Event))),
            OpKind::SyncStream => self.partner(id).into_iter().for_each(|last| visit(ended(last, Reason::Drain))),
            OpKind::SyncDevice => {
                self.drained.get(&id).into_iter().flatten().for_each(|last| visit(ended(*last, Reason::Drain)))
            }
        }
    }

    /// The node at which a call that blocks the host returns.
    #[inline]
    fn return_of(&self, call: OpId) -> Node {
        if self.program.op(call).kind().is_on_host() { Node::end(call) } else { Node::connected(call) }
    }

    /// Outside a group, the communicator's order already keeps a channel's messages apart.
    #[inline]
    fn previous_on_channel(&self, op: OpId) -> Option<OpId> {
        self.previous_on_comm.get(op).filter(|_| self.group_of(op).is_some())
    }
}
