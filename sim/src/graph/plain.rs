//! A shortcut through the rules for the commonest ops.
//!
//! Under the default assumptions, nearly every op ends its own time after the later of two other
//! ends. Whatever has any further cause is marked special as the graph is built, and goes by
//! [`Graph::causes`]. A test holds the two ways against each other.
//!
//! So is an op that has nothing to meet, or may disagree with what it meets. The checker need look
//! at no others.

use super::{Graph, MaybeOp};
use crate::{Nanos, OpId, OpKind, OpRef};

/// An op that waits for no more than two ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plain {
    pub op: OpId,
    /// The op before it on its stream.
    pub previous: MaybeOp,
    /// For a wait its record, for a receive its send, and for a send the op before its receive.
    pub other: MaybeOp,
    pub duration: Nanos,
}

impl<'p> Graph<'p> {
    /// Valid under the default assumptions only.
    #[inline(always)]
    pub(crate) fn plain(&self, id: OpId) -> Option<Plain> {
        let (op, mut other) = (self.program.op(id), self.partner.of(id));
        if self.special.contains(id.index()) {
            return None;
        }
        if let OpKind::Send(_) = op.kind() {
            let recv = other.get().filter(|recv| !self.special.contains(recv.index()))?;
            other = self.previous.of(recv);
        }
        Some(Plain { op: id, previous: self.previous.of(id), other, duration: op.time() })
    }

    /// Starts loading what [`Self::plain`] reads of the op at this position, if there is one.
    #[inline]
    pub(crate) fn prefetch(&self, op: usize) {
        self.program.prefetch(op);
        self.previous.prefetch(op);
        self.partner.prefetch(op);
    }

    pub(crate) fn special_ops(&self) -> impl Iterator<Item = OpRef<'p>> {
        self.special.ones().map(|index| self.program.op(OpId(index as u32)))
    }
}
