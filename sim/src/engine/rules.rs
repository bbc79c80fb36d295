//! When a node comes: its own delay after the last of its dependencies has arrived.

use super::{Noise, Overhead};
use crate::graph::{Dependency, Node, Phase, SimpleOp};
use crate::times::{Stamp, Times};
use crate::{Graph, Nanos, OpId, OpKind, OpRef, Queues, Reason};

/// The dependencies and delays by which nodes are timed. A [`Graph`] gives those that its program states.
pub(crate) trait Rules {
    /// The time of a node that waits for itself.
    const ON_CYCLE: Stamp = Stamp::NEVER;

    fn graph(&self) -> &Graph<'_>;

    #[inline(always)]
    fn for_each_dependency(&self, node: Node, visit: impl FnMut(Dependency)) {
        self.graph().dependencies(node, visit);
    }

    /// From a dependency coming until it arrives at what waits for it.
    #[inline(always)]
    fn edge_delay(&self, _: Reason) -> Nanos {
        Nanos::ZERO
    }

    /// From the last dependency arriving until the node comes.
    fn delay(&self, node: Node) -> Nanos;

    /// The op, if it may take the fast path.
    #[inline(always)]
    fn as_simple(&self, _: OpId) -> Option<SimpleOp> {
        None
    }
}

/// When the last dependency of `node` arrives. Those that have no time yet go to `unseen`.
///
/// Where `times` keeps no `Ready` nodes, their own dependencies stand in for them.
#[inline(always)]
pub(crate) fn last_arrival(rules: &impl Rules, times: &Times, node: Node, mut unseen: impl FnMut(Node)) -> Stamp {
    let mut latest = Stamp::ZERO;
    let mut arrive = |dependency| match dependency {
        Dependency::Missing(_) => latest = Stamp::NEVER,
        Dependency::After(earlier, reason) => match times.get(earlier) {
            Stamp::UNSEEN => unseen(earlier),
            time => latest = latest.max(time.after(rules.edge_delay(reason))),
        },
    };
    if times.has_room_for(node) {
        rules.for_each_dependency(node, |dependency| match dependency {
            Dependency::After(ready, _) if !times.has_room_for(ready) => {
                rules.graph().dependencies_of_ready(ready.op, &mut arrive);
            }
            dependency => arrive(dependency),
        });
    } else {
        rules.graph().dependencies_of_ready(node.op, arrive);
    }
    latest
}

impl Rules for Graph<'_> {
    #[inline(always)]
    fn graph(&self) -> &Graph<'_> {
        self
    }

    #[inline(always)]
    fn delay(&self, node: Node) -> Nanos {
        if node.phase == Phase::End { self.duration(node.op) } else { Nanos::ZERO }
    }

    #[inline(always)]
    fn as_simple(&self, op: OpId) -> Option<SimpleOp> {
        self.simple(op)
    }
}

/// The stated times with overhead and noise.
pub(super) struct Delays<'g> {
    pub graph: &'g Graph<'g>,
    overhead: Overhead,
    /// The duration of each op. Empty without noise.
    noisy: Vec<Nanos>,
}

impl<'g> Delays<'g> {
    pub fn new(graph: &'g Graph<'g>, overhead: Overhead, noise: &Noise) -> Self {
        Self { graph, overhead, noisy: if noise.is_none() { Vec::new() } else { noise.durations(graph) } }
    }

    pub fn has_overhead(&self) -> bool {
        self.overhead != Overhead::default()
    }

    /// With room for the `Ready` nodes only where they do not follow from the ends.
    pub fn empty_times(&self) -> Times {
        let op_count = self.graph.program().op_count();
        match self.has_overhead() || self.graph.assumptions().queues == Queues::One {
            true => Times::new(op_count),
            false => Times::without_readies(op_count),
        }
    }

    /// The work that ends at `node`, when nothing slows it down.
    #[inline]
    pub fn work(&self, node: Node) -> Nanos {
        match self.noisy.get(node.op.index()) {
            Some(duration) if node.phase == Phase::End => *duration,
            _ => self.graph.delay(node),
        }
    }

    /// When that work begins, once all its dependencies have their `times`.
    pub fn work_start(&self, times: &Times, node: Node) -> Nanos {
        last_arrival(self, times, node, drop).after(self.overhead.before(self.graph, node)).time().unwrap_or_default()
    }

    /// The start of each op, for a timeline in which ops did not take their stated times.
    pub fn starts(&self, times: &Times) -> Vec<Nanos> {
        let (graph, program) = (self.graph, self.graph.program());
        let start = |op: OpRef<'_>| match op.kind() {
            OpKind::Send(_) | OpKind::Collective(_) if graph.leader(op.id()) == op.id() => Node::end(op.id()),
            _ => Node::ready(op.id()),
        };
        let mut starts: Vec<Nanos> = program.ops().map(|op| self.work_start(times, start(op))).collect();
        for op in program.ops().map(|op| op.id()) {
            starts[op.index()] = starts[op.index()].max(starts[graph.leader(op).index()]);
        }
        starts
    }
}

impl Rules for Delays<'_> {
    #[inline(always)]
    fn graph(&self) -> &Graph<'_> {
        self.graph
    }

    #[inline(always)]
    fn edge_delay(&self, reason: Reason) -> Nanos {
        self.overhead.across(reason)
    }

    #[inline(always)]
    fn delay(&self, node: Node) -> Nanos {
        self.overhead.before(self.graph, node) + self.work(node)
    }
}
