//! The checker. A broken schedule is an ordinary answer: a value that names the ops involved.

mod deadlock;
mod finding;
mod mismatch;

pub use deadlock::{Deadlock, Link};
pub use finding::{Finding, Verdict, Warning};

use crate::{Bytes, Timeline};

/// Finds everything that is wrong with the program of a simulated timeline.
///
/// Only memory depends on the times; the other findings hold for every possible timing.
pub fn check(timeline: &Timeline<'_>, memory_limit: Option<Bytes>) -> Verdict {
    let mut verdict = Verdict::default();
    verdict.findings.extend(deadlock::find(timeline).map(Finding::Deadlock));
    mismatch::find(timeline.graph(), &mut verdict.findings);
    if let Some(limit) = memory_limit {
        for worker in timeline.program().workers() {
            let peak = timeline.peak_memory(worker);
            if peak.held.total() > limit {
                verdict.findings.push(Finding::OutOfMemory { worker, peak, limit });
            }
        }
    }
    verdict
}
