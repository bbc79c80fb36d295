//! A compact map from ops to ops.

use crate::OpId;

/// At most one op for each op. It takes no memory until the first link is set.
#[derive(Clone, Debug, Default)]
pub(super) struct Links {
    /// The linked op plus one, so that fresh zeroed pages mean "none".
    targets: Vec<u32>,
    op_count: usize,
}

impl Links {
    pub(super) fn new(op_count: usize) -> Self {
        Self { targets: Vec::new(), op_count }
    }

    #[inline]
    pub(super) fn get(&self, op: OpId) -> Option<OpId> {
        self.targets.get(op.index())?.checked_sub(1).map(OpId)
    }

    #[inline]
    pub(super) fn set(&mut self, op: OpId, target: Option<OpId>) {
        let Some(target) = target else { return };
        if self.targets.is_empty() {
            self.allocate();
        }
        self.targets[op.index()] = target.0 + 1;
    }

    #[inline]
    pub(super) fn prefetch(&self, op: usize) {
        prefetch_index::prefetch_index(&self.targets, op);
    }

    #[cold]
    fn allocate(&mut self) {
        self.targets = vec![0; self.op_count];
    }
}
