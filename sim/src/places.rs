//! Where ops stand in the text that they were read from.

use std::ops::Range;

use crate::OpId;

/// The bytes of a text that each op came from. Places beyond the first 4 GiB are not kept.
#[derive(Clone, Debug, Default)]
pub struct Places {
    /// Starts and ends, by op. Empty for an op that has no place.
    ranges: Vec<[u32; 2]>,
}

impl Places {
    /// No places yet, with room for those of so many ops.
    pub fn with_capacity(ops: usize) -> Self {
        Self { ranges: Vec::with_capacity(ops) }
    }

    /// Gives `op` a place.
    pub fn set(&mut self, op: OpId, bytes: Range<usize>) {
        if let (Ok(start), Ok(end)) = (bytes.start.try_into(), bytes.end.try_into()) {
            self.ranges.resize(self.ranges.len().max(op.index() + 1), [0; 2]);
            self.ranges[op.index()] = [start, end];
        }
    }

    /// The place of `op`, if it has one.
    pub fn get(&self, op: OpId) -> Option<Range<usize>> {
        let [start, end] = *self.ranges.get(op.index())?;
        (start < end).then_some(start as usize..end as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ops_that_were_given_a_place_have_one() {
        let mut places = Places::default();
        places.set(OpId(2), 5..9);
        places.set(OpId(0), 0..3);
        places.set(OpId(3), 9..usize::MAX);
        assert_eq!([0, 1, 2, 3].map(|op| places.get(OpId(op))), [Some(0..3), None, Some(5..9), None]);
    }
}
