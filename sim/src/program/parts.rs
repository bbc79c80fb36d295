//! Actions that are split into several compute ops.

use super::Program;
use crate::{OpId, OpKind, OpRef};

impl Program {
    /// Whether an op carries on the actions of its worker's compute op before it. An action that is split by
    /// layer has a named op for each part, and the first stands for the whole.
    #[doc(hidden)]
    #[inline]
    pub fn is_later_part(&self, op: OpId) -> bool {
        let op = self.op(op);
        op.kind() == OpKind::Compute && op.name().is_some() && self.continues_actions(op)
    }

    fn continues_actions(&self, op: OpRef<'_>) -> bool {
        let mut earlier = self.ops_in(self.range_of(op.worker()).start..op.id().0).rev();
        op.actions().len() > 0
            && earlier
                .find(|other| other.actions().len() > 0)
                .is_some_and(|other| other.name().is_some() && other.actions().eq(op.actions()))
    }
}
