//! The critical path.

use crate::graph::{Dependency, Node, Phase};
use crate::{Nanos, OpId, OpKind, Timeline};

/// The latest of the nodes offered to it. Of those that tie, the first stays.
#[derive(Clone, Copy, Default)]
pub(super) struct Latest {
    pub node: Option<Node>,
    pub time: Nanos,
}

impl Latest {
    #[inline]
    pub(super) fn offer(&mut self, timeline: &Timeline<'_>, node: Node) {
        if let Some(time) = timeline.time(node)
            && (time > self.time || self.node.is_none())
        {
            *self = Self { node: Some(node), time };
        }
    }
}

impl Timeline<'_> {
    /// Of all that `node` waits for directly, what came last. In a tie its own stream comes first.
    #[doc(hidden)]
    pub fn last_dependency(&self, node: Node) -> Option<Node> {
        self.latest_dependency(node).0.node
    }

    /// The last dependency, and how many there are.
    #[inline]
    pub(super) fn latest_dependency(&self, node: Node) -> (Latest, usize) {
        let (mut latest, mut count) = (Latest::default(), 0);
        self.graph().dependencies(node, |dependency| {
            if let Dependency::After(earlier, _) = dependency {
                latest.offer(self, earlier);
                count += 1;
            }
        });
        (latest, count)
    }

    /// The end of the op that ends last; of several, the first in the program.
    pub(super) fn last_node(&self) -> Option<Node> {
        let mut ends = (0..self.program().op_count() as u32).map(|op| Node::end(OpId(op)));
        ends.find(|end| self.time(*end) == Some(self.step_time()))
    }

    /// No chain is longer than this, unless a measured run got past what the rules call a deadlock.
    pub(super) fn longest_chain(&self) -> usize {
        4 * self.program().op_count()
    }

    /// The ops that take time on a chain from time zero to the end of the step, in which each
    /// waits for the one before. A message is there as its send, and a collective as its first op.
    pub fn critical_path(&self) -> Vec<OpId> {
        self.path_to(self.last_node())
    }

    pub(super) fn path_to(&self, last: Option<Node>) -> Vec<OpId> {
        let chain = std::iter::successors(last, |node| self.last_dependency(*node)).take(self.longest_chain());
        let mut path: Vec<OpId> =
            chain.filter(|node| self.work_before(*node) > Nanos::ZERO).map(|node| node.op).collect();
        path.reverse();
        path
    }

    /// How long the work took that ends at `node`. Ops that meet count it once.
    #[inline]
    pub(super) fn work_before(&self, node: Node) -> Nanos {
        let works = node.phase == Phase::End
            && match self.program().op(node.op).kind() {
                OpKind::Compute | OpKind::Host | OpKind::Send(_) => true,
                OpKind::Collective(_) => self.graph().leader(node.op) == node.op,
                _ => false,
            };
        works.then(|| self.span(node.op)).flatten().map_or(Nanos::ZERO, |span| span.end - span.start)
    }
}
