//! The delays of a real device.

use serde::{Deserialize, Serialize};

use crate::graph::{Node, Phase};
use crate::{Graph, Nanos, OpKind, Reason};

/// What a real device adds to the times that a program states. The default adds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Overhead {
    /// From a compute op getting its turn until it runs.
    #[serde(rename = "launch_ns")]
    pub launch: Nanos,
    /// From a transfer or a collective getting its turn until it is posted.
    #[serde(rename = "post_ns")]
    pub post: Nanos,
    /// What a record or a wait takes of its own stream.
    #[serde(rename = "marker_ns")]
    pub marker: Nanos,
    /// From a record until a wait on it lets its stream go on.
    #[serde(rename = "event_ns")]
    pub event: Nanos,
    /// From the last party arriving at a transfer or a collective until it starts.
    #[serde(rename = "handshake_ns")]
    pub handshake: Nanos,
    /// From the device finishing until a `sync` returns.
    #[serde(rename = "sync_ns")]
    pub sync: Nanos,
}

impl Overhead {
    /// The delay on one edge of the graph.
    #[inline]
    pub(crate) fn across(&self, reason: Reason) -> Nanos {
        if reason == Reason::Event { self.event } else { Nanos::ZERO }
    }

    /// The delay between a node's last dependency and the node, the op's own time apart.
    #[inline]
    pub(crate) fn before(&self, graph: &Graph<'_>, node: Node) -> Nanos {
        let op = graph.program().op(node.op);
        match (node.phase, op.kind()) {
            (Phase::Ready, OpKind::Compute) => self.launch,
            (Phase::Ready, OpKind::Record | OpKind::Wait) => self.marker,
            (Phase::Ready, kind) if kind.communicates() && graph.group_of(op.id()).is_none() => self.post,
            (Phase::End, OpKind::Send(_) | OpKind::Collective(_)) if graph.leader(op.id()) == op.id() => self.handshake,
            (Phase::End, OpKind::SyncStream | OpKind::SyncEvent | OpKind::SyncDevice) => self.sync,
            _ => Nanos::ZERO,
        }
    }
}
