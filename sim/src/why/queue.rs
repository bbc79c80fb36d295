//! Telling what a transfer needs from what merely stands in its way.

use super::critical::Latest;
use crate::{Cause, Graph, Moment, Nanos, OpId, OpKind, Reason, Timeline};

/// How many transfers back the search for a release goes, which keeps a long backlog linear.
const LOOK_BACK: usize = 8;

/// One thing that keeps a transfer from being posted.
#[derive(Clone, Copy)]
pub(super) enum Hold {
    /// It would wait for this on a stream and a communicator of its own, too.
    Needs(Moment),
    /// It waits its turn behind this transfer, and so for all that that one needs.
    Behind(OpId),
}

/// Visits what holds up `transfer`, looking through its group and the waits and records before it.
pub(super) fn holds(graph: &Graph<'_>, transfer: OpId, mut visit: impl FnMut(Hold)) {
    let mut next = Some(transfer);
    while let Some(op) = next.take() {
        graph.causes(Moment::ready(op), |cause| {
            let Cause::After(earlier, reason) = cause else { return };
            match (reason, graph.program().op(earlier.op).kind()) {
                (Reason::Group, _) | (Reason::Stream, OpKind::Wait | OpKind::Record) => next = Some(earlier.op),
                (Reason::Stream | Reason::Communicator | Reason::Queue, kind) if kind.communicates() => {
                    visit(Hold::Behind(earlier.op));
                }
                _ => visit(Hold::Needs(earlier)),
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
pub(super) struct Release {
    /// The last thing that any of its parties needed.
    pub needed: Latest,
    /// When the last transfer ahead of it ended.
    pub cleared: Nanos,
}

impl Timeline<'_> {
    /// The release of the message or the collective that `leader` leads.
    pub(super) fn release(&self, leader: OpId) -> Release {
        let mut release = Release::default();
        self.graph().causes(Moment::end(leader), |cause| match cause {
            Cause::After(ahead, reason) if is_channel_order(reason) => self.queue_behind(ahead.op, &mut release),
            Cause::After(party, _) => self.release_party(party.op, &mut release),
            _ => {}
        });
        release
    }

    fn release_party(&self, mut party: OpId, release: &mut Release) {
        for hop in 0..LOOK_BACK {
            let mut ahead = Latest::default();
            holds(self.graph(), party, |hold| match hold {
                Hold::Needs(moment) => release.needed.offer(self, moment),
                Hold::Behind(other) => {
                    ahead.offer(self, Moment::ready(other));
                    if hop == 0 {
                        self.queue_behind(other, release);
                    }
                }
            });
            match ahead.moment {
                Some(other) if ahead.time > release.needed.time => party = other.op,
                _ => return,
            }
        }
    }

    fn queue_behind(&self, other: OpId, release: &mut Release) {
        release.cleared = release.cleared.max(self.time(Moment::end(other)).unwrap_or_default());
    }
}
