//! A shortcut through the rules for the commonest ops.
//!
//! Nearly every op ends its own time after the later of two other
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
    #[inline(always)]
    pub(crate) fn plain(&self, id: OpId) -> Option<Plain> {
        let (op, mut other) = (self.program.op(id), self.ties.partner(id));
        let previous = self.ties.previous_if_plain(id)?;
        if let OpKind::Send(_) = op.kind() {
            other = self.ties.previous_if_plain(other.get()?)?;
        }
        Some(Plain { op: id, previous, other, duration: op.time() })
    }

    /// Starts loading what [`Self::plain`] reads of the op at this position, if there is one.
    #[inline]
    pub(crate) fn prefetch(&self, op: usize) {
        self.program.prefetch(op);
        self.ties.prefetch(op);
    }

    /// Starts loading the commonest further causes of a special op.
    #[inline]
    pub(crate) fn prefetch_special(&self, op: usize) {
        self.gate.prefetch(op);
        self.previous_on_comm.prefetch(op);
    }
}
