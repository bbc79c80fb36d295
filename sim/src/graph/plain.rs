//! A shortcut through the rules for the commonest ops.
//!
//! Under the default assumptions, nearly every op ends its own time after the later of two other
//! ends. Whatever has any further cause is marked special as the graph is built, and goes by
//! [`Graph::causes`]. A test holds the two ways against each other.

use super::{Graph, MaybeOp};
use crate::{Nanos, OpId, OpKind};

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

impl Graph<'_> {
    /// Valid under the default assumptions only.
    #[inline(always)]
    pub(crate) fn plain(&self, id: OpId) -> Option<Plain> {
        if self.special.contains(id.index()) {
            return None;
        }
        let (op, partner) = (self.program.op(id), self.partner.of(id));
        let other = match op.kind() {
            OpKind::Send(_) => self.previous.of(partner.get()?),
            _ => partner,
        };
        Some(Plain { op: id, previous: self.previous.of(id), other, duration: op.time() })
    }

    /// Starts loading what [`Self::plain`] reads of the op at this position, if there is one.
    #[inline]
    pub(crate) fn prefetch(&self, op: usize) {
        self.program.prefetch(op);
        self.previous.prefetch(op);
        self.partner.prefetch(op);
    }

    /// A send looks past its receive, so it is special if that is.
    pub(super) fn mark_special(&mut self, op: OpId) {
        self.special.insert(op.index());
        if let OpKind::Recv(_) = self.program.op(op).kind()
            && let Some(send) = self.partner.get(op)
        {
            self.special.insert(send.index());
        }
    }
}
