//! Telling what a transfer needs from what merely stands in its way.

use super::critical::Latest;
use crate::graph::{Dependency, Node};
use crate::{Graph, Nanos, OpId, OpKind, Reason, Timeline};

/// How many transfers back the search for an earliest start goes, which keeps a long backlog linear.
const LOOK_BACK: usize = 8;

/// One thing that keeps a transfer from being posted.
#[derive(Clone, Copy)]
pub(super) enum Blocker {
    /// It would wait for this on a stream and a communicator of its own, too.
    Needs(Node),
    /// It waits its turn behind this transfer, and so for all that that one needs.
    Behind(OpId),
}

/// Visits what holds up `transfer`, looking through its group and the waits and records before it.
pub(super) fn blockers(graph: &Graph<'_>, transfer: OpId, mut visit: impl FnMut(Blocker)) {
    let mut next = Some(transfer);
    while let Some(op) = next.take() {
        graph.dependencies(Node::ready(op), |dependency| {
            let Dependency::After(earlier, reason) = dependency else { return };
            match (reason, graph.program().op(earlier.op).kind()) {
                (Reason::Group, _) | (Reason::Stream, OpKind::Wait | OpKind::Record) => next = Some(earlier.op),
                (Reason::Stream | Reason::Communicator | Reason::Queue, kind) if kind.communicates() => {
                    visit(Blocker::Behind(earlier.op));
                }
                _ => visit(Blocker::Needs(earlier)),
            }
        });
    }
}

/// Whether an end waits in this way only because another message is ahead on its channel.
pub(super) fn is_channel_order(reason: Reason) -> bool {
    matches!(reason, Reason::Channel | Reason::BufferSpace)
}

/// When a transfer could have started, had nothing been ahead of it.
#[derive(Default)]
pub(super) struct EarliestStart {
    /// The last thing that any of its parties needed.
    pub needed: Latest,
    /// When the last transfer ahead of it ended.
    pub cleared: Nanos,
}

impl Timeline<'_> {
    /// The earliest start of the message or the collective that `leader` leads.
    pub(super) fn earliest_start(&self, leader: OpId) -> EarliestStart {
        let mut earliest_start = EarliestStart::default();
        self.graph().dependencies(Node::end(leader), |dependency| match dependency {
            Dependency::After(ahead, reason) if is_channel_order(reason) => {
                self.queue_behind(ahead.op, &mut earliest_start)
            }
            Dependency::After(party, _) => self.add_party(party.op, &mut earliest_start),
            _ => {}
        });
        earliest_start
    }

    fn add_party(&self, mut party: OpId, earliest_start: &mut EarliestStart) {
        for hop in 0..LOOK_BACK {
            let mut ahead = Latest::default();
            blockers(self.graph(), party, |blocker| match blocker {
                Blocker::Needs(node) => earliest_start.needed.offer(self, node),
                Blocker::Behind(other) => {
                    ahead.offer(self, Node::ready(other));
                    if hop == 0 {
                        self.queue_behind(other, earliest_start);
                    }
                }
            });
            match ahead.node {
                Some(other) if ahead.time > earliest_start.needed.time => party = other.op,
                _ => return,
            }
        }
    }

    fn queue_behind(&self, other: OpId, earliest_start: &mut EarliestStart) {
        earliest_start.cleared = earliest_start.cleared.max(self.time(Node::end(other)).unwrap_or_default());
    }
}
