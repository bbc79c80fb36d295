//! A shortcut through the rules for the commonest ops.
//!
//! Under the default assumptions, nearly every op waits for just two ends, and the engine can settle
//! all its moments in one step. Whatever has any further cause is marked special as the graph is
//! built, and goes by [`Graph::causes`]. A test holds the two ways against each other.

use super::Graph;
use crate::{Nanos, OpId, OpKind};

/// An op that waits for no more than two ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plain {
    /// The op before it on its stream.
    pub previous: Option<OpId>,
    /// For a wait, its record. For a transfer, the op before its partner.
    pub other: Option<OpId>,
    /// The other end of a transfer.
    pub partner: Option<OpId>,
    pub duration: Nanos,
}

impl Graph<'_> {
    /// Valid under the default assumptions only.
    #[inline(always)]
    pub(crate) fn plain(&self, id: OpId) -> Option<Plain> {
        if self.special.get(id).is_some() {
            return None;
        }
        let (op, previous) = (self.program.op(id), self.previous.get(id));
        let transfer =
            |partner, duration| Plain { previous, other: self.previous.get(partner), partner: Some(partner), duration };
        match op.kind() {
            OpKind::Compute => Some(Plain { previous, other: None, partner: None, duration: op.time() }),
            OpKind::Record => Some(Plain { previous, other: None, partner: None, duration: Nanos::ZERO }),
            OpKind::Wait => Some(Plain { previous, other: self.partner.get(id), partner: None, duration: Nanos::ZERO }),
            OpKind::Send(_) => self.partner.get(id).map(|recv| transfer(recv, op.time())),
            OpKind::Recv(_) => self.partner.get(id).map(|send| transfer(send, self.program.op(send).time())),
            _ => None,
        }
    }

    /// Starts loading what [`Self::plain`] reads of the op at this position, if there is one.
    #[inline]
    pub(crate) fn prefetch(&self, op: usize) {
        self.program.prefetch(op);
        self.previous.prefetch(op);
        self.partner.prefetch(op);
    }

    /// The two ends of a transfer are settled together, so they are special together.
    pub(super) fn mark_special(&mut self, op: OpId) {
        self.special.set(op, Some(op));
        if let OpKind::Send(_) | OpKind::Recv(_) = self.program.op(op).kind()
            && let Some(partner) = self.partner.get(op)
        {
            self.special.set(partner, Some(partner));
        }
    }
}
