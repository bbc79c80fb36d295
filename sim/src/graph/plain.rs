//! A shortcut through the rules for the commonest ops.
//!
//! Under the default assumptions, nearly every op ends its own time after the later of two other
//! ends. Whatever has any further cause is marked special as the graph is built, and goes by
//! [`Graph::causes`]. A test holds the two ways against each other.

use super::{Graph, MaybeOp};
use crate::{Nanos, OpId, OpKind};

/// The engine hops between workers, a few ops on each, which is more sequences than a processor
/// prefetches by itself. So it fetches the op this far on, for the worker's next turn.
pub(crate) const LOOK_AHEAD: usize = 24;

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
        let (op, mut other) = (self.program.op(id), self.ties.partner(id));
        let previous = self.ties.previous_if_plain(id)?;
        if let OpKind::Send(_) = op.kind() {
            other = self.ties.previous_if_plain(other.get()?)?;
        }
        Some(Plain { op: id, previous, other, duration: op.time() })
    }

    /// Starts loading what [`Self::plain`] will soon read.
    #[inline]
    pub(crate) fn prefetch_after(&self, op: OpId) {
        self.program.prefetch(op.index() + LOOK_AHEAD);
        self.ties.prefetch(op.index() + LOOK_AHEAD);
    }
}
