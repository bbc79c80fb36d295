//! A shortcut through the rules for the commonest ops.
//!
//! Nearly every op ends its own time after the later of two other
//! ends. Whatever has any further cause is marked special as the graph is built, and goes by
//! [`Graph::causes`]. A test holds the two ways against each other.

use std::ops::Range;

use super::links::Tie;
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

impl Graph<'_> {
    #[inline(always)]
    pub(crate) fn plain(&self, id: OpId) -> Option<Plain> {
        self.plain_with(self.program.op(id), self.ties.of(id))
    }

    /// These ops, up to the first that is not plain.
    #[inline(always)]
    pub(crate) fn plain_run(&self, ids: Range<u32>) -> impl Iterator<Item = Plain> {
        let ops = self.program.ops_in(ids.clone()).zip(self.ties.along(ids));
        ops.map_while(|(op, tie)| self.plain_with(op, tie))
    }

    #[inline(always)]
    fn plain_with(&self, op: OpRef<'_>, tie: Tie<'_>) -> Option<Plain> {
        if !tie.is_plain() {
            return None;
        }
        let other = match op.kind() {
            OpKind::Send(_) => Some(self.ties.of(tie.partner().get()?)).filter(|recv| recv.is_plain())?.previous(),
            _ => tie.partner(),
        };
        Some(Plain { op: op.id(), previous: tie.previous(), other, duration: op.time() })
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
