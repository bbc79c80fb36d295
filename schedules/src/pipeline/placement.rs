//! Which worker runs each microbatch on each stage.

use debubble_sim::WorkerId;

use super::work::{Work, for_each_action};

/// A table by stage and microbatch. A stage may live on two workers, as in DualPipe, and a faulty
/// file may leave a microbatch out. When neither happens it has one column, and stays in the cache.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct StagePlacement {
    workers: Vec<u32>,
    columns: usize,
}

pub(super) const NOWHERE: u32 = u32::MAX;

impl StagePlacement {
    /// Where rows disagree, the first counts.
    pub(super) fn new(rows: &[Vec<Work>], stages: usize, microbatches: usize) -> Self {
        let mut workers = vec![NOWHERE; stages * microbatches];
        for (worker, row) in rows.iter().enumerate().rev() {
            for_each_action(row, |action| {
                workers[action.stage as usize * microbatches + action.microbatch as usize] = worker as u32;
            });
        }
        let by_stage = || workers.chunks(microbatches.max(1));
        if by_stage().all(|row| row.iter().all(|worker| *worker == row[0])) {
            return Self { workers: by_stage().map(|row| row[0]).collect(), columns: 1 };
        }
        Self { workers, columns: microbatches }
    }

    pub(super) fn is_by_stage(&self) -> bool {
        self.columns == 1
    }

    /// `microbatch` must be one of the pipeline's; `stage` may be any.
    #[inline]
    pub(super) fn get(&self, stage: u32, microbatch: u32) -> Option<WorkerId> {
        Some(self.entry(stage, microbatch)).filter(|worker| *worker != NOWHERE).map(WorkerId)
    }

    /// The same as a plain number, or [`NOWHERE`].
    #[inline(always)]
    pub(super) fn entry(&self, stage: u32, microbatch: u32) -> u32 {
        let index =
            if self.columns == 1 { stage as usize } else { stage as usize * self.columns + microbatch as usize };
        self.workers.get(index).copied().unwrap_or(NOWHERE)
    }
}
