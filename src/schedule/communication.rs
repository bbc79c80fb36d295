//! The summary's line on how much communication was hidden.

use debubble_sim::{Nanos, OpKind, Timeline, WorkerId};

use super::{Fact, Schedule};
use crate::error::Result;

/// A [`Reporter`](super::loaded::Reporter) for the worker that has the most exposed.
///
/// Communication is exposed while data moves and nothing computes. The rest of it is hidden, behind
/// compute or behind another transfer. Waiting for a partner is neither.
pub fn report(_: &Schedule, timeline: &Timeline<'_>) -> Result<Vec<Fact>> {
    let workers = timeline.program().workers().rev();
    let worst = workers.map(|worker| (measure(timeline, worker), worker)).max_by_key(|(times, _)| *times);
    let Some(((exposed, total), worker)) = worst.filter(|_| timeline.is_complete()) else { return Ok(Vec::new()) };
    let hidden = total - exposed;
    let text = if total == Nanos::ZERO {
        "takes no time".into()
    } else {
        let share = 100.0 * hidden.as_seconds() / total.as_seconds();
        format!("{hidden} hidden ({share:.0}%), {exposed} exposed, on worker {worker}")
    };
    let fact = Fact::new("communication", text);
    Ok(vec![fact.field("hidden_communication_ns", hidden.0).field("exposed_communication_ns", exposed.0)])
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
