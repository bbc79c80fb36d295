//! Why some ops never end.
//!
//! A stalled program stands at its blocked nodes: ops that got their turn and never end, and cold calls
//! that were made and never return. Whatever is stuck waits for a blocked node, and each of those waits for
//! something stuck, so each stall comes down to a cycle through a blocked node or to a missing op.

use std::collections::HashSet;

use super::cycles::{Digraph, Edge};
use super::per_node::PerNode;
use crate::graph::{Dependency, Node, Phase};
use crate::{Graph, OpId, OpKind, Program, Reason, Timeline, WorkerId};

/// One op waiting for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// What waits.
    pub op: OpId,
    /// What it waits for.
    pub waits_for: OpId,
    /// The rule that makes it wait.
    pub reason: Reason,
}

impl Link {
    /// Whether it waits for the other end of a channel or another member of a collective, as
    /// opposed to something earlier on its own worker.
    #[doc(hidden)]
    pub fn is_meeting(&self) -> bool {
        is_meeting(self.reason)
    }
}

fn is_meeting(reason: Reason) -> bool {
    matches!(reason, Reason::Partner | Reason::Together | Reason::BufferSpace | Reason::Connect(_))
}

/// One reason why ops never end.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deadlock {
    /// Each link waits for the next, and the last for the first, which [is a meeting](Link::is_meeting).
    ///
    /// Of the cycles through the ops at which the workers stand, it has the fewest meetings.
    Cycle(Vec<Link>),
    /// An op has no partner. Later ones on the same channel or communicator are left out.
    NoPartner {
        /// The send, receive or collective.
        op: OpId,
        /// Who never issues its counterpart.
        worker: WorkerId,
    },
}

impl Deadlock {
    /// The ops of the cycle in order, or the one without a partner.
    pub fn ops(&self) -> Vec<OpId> {
        match self {
            Self::Cycle(links) => links.iter().map(|link| link.op).collect(),
            Self::NoPartner { op, .. } => vec![*op],
        }
    }

    /// The workers in the cycle, or the one that leaves an op out, in rising order.
    pub fn culprits(&self, program: &Program) -> Vec<WorkerId> {
        let mut workers: Vec<WorkerId> = match self {
            Self::Cycle(links) => links.iter().map(|link| program.op(link.op).worker()).collect(),
            Self::NoPartner { worker, .. } => vec![*worker],
        };
        workers.sort_unstable();
        workers.dedup();
        workers
    }
}

/// Every independent reason for a stall. Those at which the workers stand come first.
pub(super) fn find(timeline: &Timeline<'_>) -> Vec<Deadlock> {
    if timeline.is_complete() {
        return Vec::new();
    }
    let (mut deadlocks, unreached): (Vec<_>, Vec<_>) =
        without_partner(timeline).partition(|deadlock| timeline.time(Node::ready(deadlock.ops()[0])).is_some());
    deadlocks.extend(cycles(timeline));
    deadlocks.extend(unreached);
    deadlocks
}

fn without_partner<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Deadlock> + 'a {
    let graph = timeline.graph();
    let mut told = HashSet::new();
    let stuck = graph.program().ops().filter(|op| timeline.time(Node::end(op.id())).is_none());
    stuck.filter_map(move |op| {
        let (worker, channel) = match op.kind() {
            OpKind::Send(peer) | OpKind::Recv(peer) if graph.partner(op.id()).is_none() => {
                (peer, Some((op.worker(), op.kind())))
            }
            OpKind::Collective(_) => (absent_member(graph, op.id())?, None),
            _ => return None,
        };
        told.insert((op.comm(), channel)).then_some(Deadlock::NoPartner { op: op.id(), worker })
    })
}

fn absent_member(graph: &Graph<'_>, collective: OpId) -> Option<WorkerId> {
    let mut absent = None;
    graph.dependencies(Node::end(collective), |dependency| {
        if let Dependency::Missing(worker) = dependency {
            absent = Some(worker);
        }
    });
    absent
}

fn unmet_dependencies(timeline: &Timeline<'_>, node: Node, mut visit: impl FnMut(Node, Reason)) {
    timeline.graph().dependencies(node, |dependency| match dependency {
        Dependency::After(earlier, reason) if timeline.time(earlier).is_none() => visit(earlier, reason),
        _ => {}
    });
}

fn blocked_nodes(timeline: &Timeline<'_>) -> Vec<Node> {
    let mut blocked_nodes = Vec::new();
    for op in timeline.program().ops().filter(|op| op.kind().communicates()).map(|op| op.id()) {
        if timeline.time(Node::ready(op)).is_some() {
            blocked_nodes.extend(timeline.time(Node::end(op)).is_none().then_some(Node::end(op)));
        } else if timeline.graph().assumptions().cold {
            unmet_dependencies(timeline, Node::ready(op), |call, reason| {
                if (call.phase, reason) == (Phase::Connected, Reason::Itself) {
                    let mut was_made = true;
                    unmet_dependencies(timeline, call, |_, reason| was_made &= reason != Reason::Host);
                    blocked_nodes.extend(was_made.then_some(call));
                }
            });
        }
    }
    blocked_nodes
}

/// The unmet dependencies, with each collective's meeting as a node of its own. In the graph its members
/// wait through its first op, whose worker may be a mere bystander.
fn waits(timeline: &Timeline<'_>, node: Node, mut visit: impl FnMut(Node, Reason)) {
    let graph = timeline.graph();
    if is_meeting_node(graph, node) {
        let members = graph.meeting(node.op).iter().map(|member| Node::ready(*member));
        return members.filter(|ready| timeline.time(*ready).is_none()).for_each(|ready| visit(ready, Reason::Itself));
    }
    let is_collective = matches!(graph.program().op(node.op).kind(), OpKind::Collective(_));
    unmet_dependencies(timeline, node, |dependency, reason| match reason {
        Reason::Together if is_collective => visit(Node { phase: Phase::Connected, ..dependency }, Reason::Partner),
        _ => visit(dependency, reason),
    });
}

/// A collective connects no channel, so that phase of a meeting's first op is free to stand for the meeting.
fn is_meeting_node(graph: &Graph<'_>, node: Node) -> bool {
    node.phase == Phase::Connected && matches!(graph.program().op(node.op).kind(), OpKind::Collective(_))
}

fn cycles(timeline: &Timeline<'_>) -> Vec<Deadlock> {
    /// More than any number of steps within workers.
    const MEETING: u32 = 1 << 31;
    let graph = timeline.graph();
    let mut nodes = blocked_nodes(timeline);
    let blocked_count = nodes.len() as u32;
    // Each node's place in `nodes`, plus one.
    let mut numbers = PerNode::new(graph);
    (1..).zip(&nodes).for_each(|(number, blocked)| numbers[*blocked] = number);

    let mut stuck = Digraph::default();
    let mut edges = Vec::new();
    for index in 0.. {
        let Some(node) = nodes.get(index).copied() else { break };
        waits(timeline, node, |dependency, reason| {
            if numbers[dependency] == 0 {
                nodes.push(dependency);
                numbers[dependency] = nodes.len() as u32;
            }
            let length = if is_meeting(reason) { MEETING } else { 1 };
            edges.push(Edge { target: numbers[dependency] - 1, length });
        });
        stuck.add_node(edges.drain(..));
    }
    drop(numbers);
    let cycles = stuck.shortest_cycles(blocked_count).into_iter();
    cycles.map(|cycle| links(timeline, &cycle.iter().map(|node| nodes[*node as usize]).collect::<Vec<_>>())).collect()
}

/// From a cycle of nodes to one of ops.
fn links(timeline: &Timeline<'_>, cycle: &[Node]) -> Deadlock {
    let mut steps = Vec::new();
    for (index, (node, next)) in cycle.iter().zip(cycle.iter().cycle().skip(1)).enumerate() {
        // That phase, with which no cycle starts, only relays the wait of the call before it.
        let waiting = if node.phase == Phase::PeersCalled { cycle[index - 1].op } else { node.op };
        let mut found = None;
        waits(timeline, *node, |dependency, reason| found = found.or((dependency == *next).then_some(reason)));
        match found.expect("the cycle follows the graph's edges") {
            Reason::Itself => {}
            reason @ Reason::Connect(call) => steps.extend([(waiting, reason), (call, Reason::Host)]),
            reason => steps.push((node.op, reason)),
        }
    }
    let first = (0..steps.len()).filter(|step| is_meeting(steps[*step].1)).min_by_key(|step| steps[*step].0);
    steps.rotate_left(first.unwrap_or(0));
    let pairs = steps.iter().zip(steps.iter().cycle().skip(1));
    Deadlock::Cycle(
        pairs.map(|((op, reason), (next, _))| Link { op: *op, waits_for: *next, reason: *reason }).collect(),
    )
}
