//! How much communication was hidden behind compute.

use debubble_sim::{Nanos, OpKind, Timeline, WorkerId};
use serde::Serialize;

/// The communication of the worker that has the most exposed. Waiting for a partner counts as neither part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Communication {
    /// Behind compute or behind another transfer.
    #[serde(rename = "hidden_communication_ns")]
    pub hidden: Nanos,
    /// While data moves and nothing computes.
    #[serde(rename = "exposed_communication_ns")]
    pub exposed: Nanos,
    /// That worker.
    #[serde(skip)]
    pub worker: WorkerId,
}

impl Communication {
    /// `None` if the step never ends.
    pub(crate) fn of(timeline: &Timeline<'_>) -> Option<Self> {
        let workers = timeline.program().workers().rev().filter(|_| timeline.is_complete());
        let ((exposed, total), worker) =
            workers.map(|worker| (measure(timeline, worker), worker)).max_by_key(|(times, _)| *times)?;
        Some(Self { hidden: total - exposed, exposed, worker: timeline.program().rank_of(worker) })
    }
}

/// A worker's exposed time, and the sum of its transfers' times.
fn measure(timeline: &Timeline<'_>, worker: WorkerId) -> (Nanos, Nanos) {
    let mut intervals = timeline.busy_intervals(worker);
    let busy: Nanos = intervals.iter().map(|(start, end)| *end - *start).sum();
    let mut total = Nanos::ZERO;
    for op in timeline.program().ops_of(worker).filter(|op| op.kind().communicates() && op.kind() != OpKind::Group) {
        if let Some(span) = timeline.span(op.id()).filter(|span| span.end > span.start) {
            total += span.end - span.start;
            intervals.push((span.start, span.end));
        }
    }
    intervals.sort_unstable();
    let (mut covered, mut reached) = (Nanos::ZERO, Nanos::ZERO);
    for (start, end) in intervals {
        covered += end - start.max(reached);
        reached = reached.max(end);
    }
    (covered - busy, total)
}
