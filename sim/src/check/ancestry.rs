//! What one depth-first pass tells about which nodes lead to which.

use super::per_node::PerNode;
use crate::Timeline;
use crate::graph::{Dependency, Node};

/// It knows only the nodes that lead to the end of some op that ends.
pub(super) struct Ancestry {
    depths: PerNode,
    /// Nodes are numbered from 1 as the pass leaves them, which is after their dependencies.
    numbers: PerNode,
    /// The first number that was given out after the pass entered each node.
    firsts: PerNode,
}

impl Ancestry {
    pub(super) fn of(timeline: &Timeline<'_>) -> Self {
        let graph = timeline.graph();
        let [mut depths, mut numbers, mut firsts] = [(); 3].map(|()| PerNode::new(graph));
        let mut next = 1;
        let mut stack = Vec::new();
        // Starting from the last ops makes the stretches of numbers long.
        for op in graph.program().ops().rev() {
            stack.extend(timeline.time(Node::end(op.id())).map(|_| Node::end(op.id())));
            while let Some(node) = stack.last().copied() {
                if numbers[node] != 0 {
                    stack.pop();
                    continue;
                }
                if firsts[node] == 0 {
                    firsts[node] = next;
                }
                let (height, mut deepest) = (stack.len(), 0);
                graph.dependencies(node, |dependency| match dependency {
                    Dependency::After(earlier, _) if numbers[earlier] == 0 => stack.push(earlier),
                    Dependency::After(earlier, _) => deepest = deepest.max(depths[earlier]),
                    Dependency::Missing(_) => {}
                });
                if stack.len() == height {
                    (depths[node], numbers[node]) = (deepest + 1, next);
                    next += 1;
                }
            }
        }
        Self { depths, numbers, firsts }
    }

    /// The number of nodes on the longest chain to `node`. Nothing as deep leads to it.
    #[inline]
    pub(super) fn depth(&self, node: Node) -> u32 {
        self.depths[node]
    }

    /// Whether the pass came to `earlier` by way of `later`. If not, it may still lead there.
    #[inline]
    pub(super) fn surely_leads_to(&self, earlier: Node, later: Node) -> bool {
        (self.firsts[later]..self.numbers[later]).contains(&self.numbers[earlier])
    }
}
