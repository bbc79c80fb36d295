//! A value for each moment of a graph.

use std::ops::{Index, IndexMut};

use crate::{Graph, Moment, Phase};

/// It starts as zeroes, so the pages that a search never touches cost nothing.
pub(super) struct PerMoment {
    values: Vec<u32>,
    op_count: usize,
}

impl PerMoment {
    pub(super) fn new(graph: &Graph<'_>) -> Self {
        let op_count = graph.program().op_count();
        Self { values: vec![0; 3 * op_count], op_count }
    }

    #[inline]
    fn position(&self, moment: Moment) -> usize {
        match moment.phase {
            Phase::Ready => 2 * moment.op.index(),
            Phase::End => 2 * moment.op.index() + 1,
            Phase::Connected => 2 * self.op_count + moment.op.index(),
        }
    }
}

impl Index<Moment> for PerMoment {
    type Output = u32;
    #[inline]
    fn index(&self, moment: Moment) -> &u32 {
        &self.values[self.position(moment)]
    }
}

impl IndexMut<Moment> for PerMoment {
    #[inline]
    fn index_mut(&mut self, moment: Moment) -> &mut u32 {
        let position = self.position(moment);
        &mut self.values[position]
    }
}
