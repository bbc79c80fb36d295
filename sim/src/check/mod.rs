//! The checker. A broken schedule is an ordinary answer: a value that names the ops involved.

mod ancestry;
mod cycles;
mod deadlock;
mod finding;
mod margin;
mod mismatch;
mod names;
mod per_node;
mod race;
#[cfg(test)]
mod tests;

pub use deadlock::{Deadlock, Link};
pub use finding::{Finding, Verdict, Warning};
pub use margin::BufferNeed;
pub use names::name_workers;

use crate::graph::Node;
use crate::{Bytes, Timeline};

/// Finds everything that is wrong with the program of a simulated timeline.
///
/// Only memory depends on the times; the other findings hold for every possible timing.
pub fn check(timeline: &Timeline<'_>, memory_limit: Option<Bytes>) -> Verdict {
    let mut verdict = Verdict::default();
    mismatch::find(timeline, &mut verdict);
    // A mix-up that comes before a stall is likely to be its cause.
    let happened = verdict.findings.partition_point(|finding| timeline.time(Node::ready(finding.ops()[0])).is_some());
    verdict.findings.splice(happened..happened, deadlock::find(timeline).into_iter().map(Finding::Deadlock));
    race::find(timeline, &mut verdict.findings);
    if let Some(limit) = memory_limit {
        let peaks: Vec<_> = timeline.program().workers().map(|worker| timeline.peak_memory(worker)).collect();
        for (worker, simulated) in timeline.program().ranks() {
            let peak = peaks[simulated.index()];
            if peak.held.total() > limit {
                verdict.findings.push(Finding::OutOfMemory { worker, peak, limit });
            }
        }
    }
    verdict
}
