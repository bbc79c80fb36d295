//! PyTorch 2.11's lowering of a compute order. Costs play no part in it.
//!
//! It first adds the steps that serve replicas. Then it visits the workers in turn, again and again,
//! taking from each its next step if the inputs have been received. Every step uses up a turn.

use std::collections::BTreeSet;

use debubble_sim::{ActionKind, WorkerId};

use super::sweep::{self, Clock};
use crate::{Pipeline, PlacedPipeline, Step, Work};

/// How many of a worker's next stages are kept gathered.
const GATHERED_STAGES: usize = 3;

/// Time counts visits, of which each worker gets every `workers`-th.
struct RoundRobin {
    workers: u64,
}

impl Clock for RoundRobin {
    fn duration(&self, _: Step) -> u64 {
        0
    }

    #[inline]
    fn next_turn(&self, worker: WorkerId, now: Option<u64>) -> u64 {
        let Some(now) = now else { return worker.0.into() };
        let in_this_round = now - now % self.workers + u64::from(worker.0);
        if in_this_round > now { in_this_round } else { in_this_round + self.workers }
    }
}

impl Pipeline {
    /// What PyTorch 2.11 makes of it as a `compute_only` file.
    pub fn placed_by_pytorch(&self) -> PlacedPipeline {
        let rows: Vec<Vec<Step>> = self.rows().iter().map(|row| replica_steps(row)).collect();
        let rows = sweep::add_transfers(self, &rows, RoundRobin { workers: rows.len() as u64 });
        PlacedPipeline { pipeline: self.clone(), rows }
    }
}

/// The distinct stages from some point of a row onwards, each with the work that first uses it.
#[derive(Clone, Copy, Default)]
struct Upcoming {
    /// A pair may bring in one stage too many.
    stages: [(u32, usize); GATHERED_STAGES + 1],
    count: usize,
}

impl Upcoming {
    #[inline]
    fn prepend(&mut self, stage: u32, index: usize) {
        let known = self.stages[..self.count].iter().position(|(known, _)| *known == stage);
        self.count = (self.count + usize::from(known.is_none())).min(self.stages.len());
        self.stages.copy_within(..known.unwrap_or(self.count - 1), 1);
        self.stages[0] = (stage, index);
    }

    #[inline]
    fn gathered(&self) -> impl DoubleEndedIterator<Item = u32> {
        let [.., last, extra] = self.stages;
        let count = if last.1 == extra.1 { self.count } else { self.count.min(GATHERED_STAGES) };
        self.stages[..count].iter().map(|(stage, _)| *stage)
    }

    #[inline]
    fn without(&self, other: &Self) -> impl DoubleEndedIterator<Item = u32> {
        self.gathered().filter(|stage| other.gathered().all(|known| known != *stage))
    }
}

/// A row's work with its `UNSHARD`, `RESHARD` and `REDUCE_GRAD`. It is written from the end, since
/// each of them depends on what is yet to come.
pub(super) fn replica_steps(row: &[Work]) -> Vec<Step> {
    let mut reversed = Vec::with_capacity(row.len() + 3 * GATHERED_STAGES);
    let mut reduced = BTreeSet::new();
    let mut after = Upcoming::default();
    for (index, work) in row.iter().enumerate().rev() {
        let mut before = after;
        work.actions().rev().for_each(|action| before.prepend(action.stage, index));
        if before.count != after.count || before.count > GATHERED_STAGES {
            reversed.extend(after.without(&before).rev().map(Step::Unshard));
            reversed.extend(before.without(&after).rev().map(Step::Reshard));
        }
        for action in work.actions() {
            if matches!(action.kind, ActionKind::Backward | ActionKind::BackwardWeight) && reduced.insert(action.stage)
            {
                reversed.push(Step::ReduceGrad(action.stage));
            }
        }
        reversed.push(Step::Compute(*work));
        after = before;
    }
    reversed.extend(after.gathered().rev().map(Step::Unshard));
    reversed.reverse();
    reversed
}
