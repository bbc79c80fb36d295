//! The figures of a timeline.

use crate::{Memory, Nanos, OpKind, Program, Timeline, WorkerId};

/// The figures of a whole step.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// From time zero to the end of the last op, host ops included.
    pub step_time: Nanos,
    /// The longest, over workers, of [`WorkerSummary::span`].
    pub longest_span: Nanos,
    /// One minus the mean busy time over the step time.
    pub bubble: f64,
    /// The figures of each worker.
    pub workers: Vec<WorkerSummary>,
}

/// The figures of one worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerSummary {
    /// The time during which any compute op ran.
    pub busy: Nanos,
    /// From the start of its first compute op to the end of its last.
    pub span: Nanos,
    /// What it held when it held the most.
    pub peak_memory: Memory,
}

impl Summary {
    pub(crate) fn new(program: &Program, step_time: Nanos, workers: Vec<WorkerSummary>) -> Self {
        let mean_busy = program.ranks().map(|(_, worker)| workers[worker.index()].busy.0 as f64).sum::<f64>()
            / program.rank_count() as f64;
        Self {
            step_time,
            longest_span: workers.iter().map(|worker| worker.span).max().unwrap_or_default(),
            bubble: if step_time == Nanos::ZERO { 0.0 } else { 1.0 - mean_busy / step_time.0 as f64 },
            workers,
        }
    }
}

impl Timeline<'_> {
    /// Sums the timeline up.
    pub fn summary(&self) -> Summary {
        Summary::new(
            self.program(),
            self.step_time(),
            self.program().workers().map(|worker| self.summarise(worker)).collect(),
        )
    }

    /// The stretches of time during which any compute op of `worker` ran, in order and apart.
    #[doc(hidden)]
    pub fn busy_intervals(&self, worker: WorkerId) -> Vec<(Nanos, Nanos)> {
        let (mut intervals, mut is_in_order) = (Vec::<(Nanos, Nanos)>::new(), true);
        for op in self.program().ops_of(worker).filter(|op| matches!(op.kind(), OpKind::Compute)) {
            let Some((start, end)) = self.compute_interval(op) else { continue };
            match intervals.last_mut() {
                Some(last) if start < last.0 => is_in_order = false,
                Some(last) if start <= last.1 => {
                    last.1 = last.1.max(end);
                    continue;
                }
                _ => {}
            }
            intervals.push((start, end));
        }
        if is_in_order {
            return intervals;
        }
        intervals.sort_unstable();
        intervals.dedup_by(|next, merged| {
            let touches = next.0 <= merged.1;
            if touches {
                merged.1 = merged.1.max(next.1);
            }
            touches
        });
        intervals
    }

    fn summarise(&self, worker: WorkerId) -> WorkerSummary {
        let intervals = self.busy_intervals(worker);
        WorkerSummary {
            busy: intervals.iter().map(|(start, end)| *end - *start).sum(),
            span: intervals.first().zip(intervals.last()).map_or(Nanos::ZERO, |(first, last)| last.1 - first.0),
            peak_memory: self.peak_memory(worker).held,
        }
    }
}
