//! The checker. A broken schedule is an ordinary answer: a value that names the ops involved.

mod cycles;
mod deadlock;
mod finding;
mod margin;
mod mismatch;
mod moments;
mod names;
mod race;

pub use deadlock::{Deadlock, Link};
pub use finding::{Finding, Verdict, Warning};
pub use margin::BufferNeed;
pub use names::name_workers;

use crate::{Bytes, Timeline};

/// Finds everything that is wrong with the program of a simulated timeline.
///
/// Only memory depends on the times; the other findings hold for every possible timing.
pub fn check(timeline: &Timeline<'_>, memory_limit: Option<Bytes>) -> Verdict {
    let mut verdict = Verdict::default();
    verdict.findings.extend(deadlock::find(timeline).into_iter().map(Finding::Deadlock));
    mismatch::find(timeline, &mut verdict);
    race::find(timeline, &mut verdict.findings);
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
