//! A shortcut through the rules for the commonest ops.
//!
//! Nearly every op ends its own time after the later of two other
//! ends. Whatever has any further dependency is marked general as the graph is built, and goes by
//! [`Graph::dependencies`]. A test holds the two ways against each other.

use std::ops::Range;

use super::links::OpLinks;
use super::{Graph, MaybeOp};
use crate::{Nanos, OpId, OpKind, OpRef};

/// An op that waits for no more than two ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SimpleOp {
    pub op: OpId,
    /// The op before it on its stream.
    pub previous: MaybeOp,
    /// For a wait its record, for a receive its send, and for a send the op before its receive.
    pub other: MaybeOp,
    pub duration: Nanos,
}

impl Graph<'_> {
    #[inline(always)]
    pub(crate) fn simple(&self, id: OpId) -> Option<SimpleOp> {
        self.simple_with(self.program.op(id), self.links.of(id))
    }

    /// These ops, up to the first that is not simple.
    #[inline(always)]
    pub(crate) fn simple_run(&self, ids: Range<u32>) -> impl Iterator<Item = SimpleOp> {
        let ops = self.program.ops_in(ids.clone()).zip(self.links.along(ids));
        ops.map_while(|(op, own)| self.simple_with(op, own))
    }

    #[inline(always)]
    fn simple_with(&self, op: OpRef<'_>, own: OpLinks<'_>) -> Option<SimpleOp> {
        if !own.is_simple() {
            return None;
        }
        let other = match op.kind() {
            OpKind::Send(_) => Some(self.links.of(own.partner().get()?)).filter(|recv| recv.is_simple())?.previous(),
            _ => own.partner(),
        };
        Some(SimpleOp { op: op.id(), previous: own.previous(), other, duration: op.time() })
    }

    /// Starts loading what [`Self::simple`] reads of the op at this position, if there is one.
    #[inline]
    pub(crate) fn prefetch(&self, op: usize) {
        self.program.prefetch(op);
        self.links.prefetch(op);
    }

    /// Starts loading the commonest further dependencies of a general op.
    #[inline]
    pub(crate) fn prefetch_general(&self, op: usize) {
        self.host_block.prefetch(op);
        self.previous_on_comm.prefetch(op);
    }
}
