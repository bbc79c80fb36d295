//! A value for each node of a graph.

use std::ops::{Index, IndexMut};

use crate::Graph;
use crate::graph::{Node, Phase};

/// It starts as zeroes, so the pages that a search never touches cost nothing.
pub(super) struct PerNode {
    values: Vec<u32>,
    op_count: usize,
}

impl PerNode {
    pub(super) fn new(graph: &Graph<'_>) -> Self {
        let op_count = graph.program().op_count();
        Self { values: vec![0; 4 * op_count], op_count }
    }

    #[inline]
    fn position(&self, node: Node) -> usize {
        match node.phase {
            Phase::Ready => 2 * node.op.index(),
            Phase::End => 2 * node.op.index() + 1,
            Phase::PeersCalled => 3 * self.op_count + node.op.index(),
            Phase::Connected => 2 * self.op_count + node.op.index(),
        }
    }
}

impl Index<Node> for PerNode {
    type Output = u32;
    #[inline]
    fn index(&self, node: Node) -> &u32 {
        &self.values[self.position(node)]
    }
}

impl IndexMut<Node> for PerNode {
    #[inline]
    fn index_mut(&mut self, node: Node) -> &mut u32 {
        let position = self.position(node);
        &mut self.values[position]
    }
}
