//! PyTorch 2.11's lowering of a compute order. Costs play no part in it.
//!
//! It first adds the steps that serve replicas. Then it visits the workers in turn, again and again,
//! taking from each its next step if the inputs have been received. Every step uses up a turn.

use std::collections::{BTreeMap, BTreeSet};

use debubble_sim::{ActionKind, WorkerId};

use super::sweep::{self, Agenda, Turn};
use crate::{Pipeline, PlacedPipeline, Step, Work};

/// How many of a worker's next stages are kept gathered.
const GATHERED_STAGES: usize = 3;

/// Visits the workers in a circle, skipping those that can do nothing.
struct RoundRobin {
    /// The workers that are awake, as a bit each, by their word. Words that are zero are left out,
    /// since a long pipeline is mostly asleep while it fills.
    awake: BTreeMap<u32, u64>,
    /// The word being visited, which is kept out of the map.
    word: (u32, u64),
    /// Its workers that are yet to be visited in this round.
    unvisited: u64,
}

impl Agenda for RoundRobin {
    #[inline]
    fn next(&mut self) -> Option<(WorkerId, Turn)> {
        if self.word.1 & self.unvisited == 0 {
            if self.word.1 != 0 {
                self.awake.insert(self.word.0, self.word.1);
            }
            let (&index, _) = self.awake.range(self.word.0 + 1..).next().or(self.awake.first_key_value())?;
            (self.word, self.unvisited) = (self.awake.remove_entry(&index)?, u64::MAX);
        }
        let bit = (self.word.1 & self.unvisited).trailing_zeros();
        self.word.1 &= !(1 << bit);
        self.unvisited = !1 << bit;
        Some((WorkerId(self.word.0 * u64::BITS + bit), Turn::Start))
    }

    #[inline]
    fn wake(&mut self, worker: WorkerId) {
        let index = worker.0 / u64::BITS;
        let word = if index == self.word.0 { &mut self.word.1 } else { self.awake.entry(index).or_default() };
        *word |= 1 << (worker.0 % u64::BITS);
    }

    fn lasts(&mut self, _: WorkerId, _: Step) -> bool {
        false
    }
}

impl Pipeline {
    /// What PyTorch 2.11 makes of it as a `compute_only` file.
    pub fn placed_by_pytorch(&self) -> PlacedPipeline {
        let rows: Vec<Vec<Step>> = self.rows().iter().map(|row| replica_steps(row)).collect();
        let rows =
            sweep::add_transfers(self, &rows, RoundRobin { awake: BTreeMap::new(), word: (0, 0), unvisited: u64::MAX });
        self.with_steps(rows)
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
        let mut carried = (stage, index);
        for entry in &mut self.stages[..self.count] {
            carried = std::mem::replace(entry, carried);
            if carried.0 == stage {
                return;
            }
        }
        if let Some(entry) = self.stages.get_mut(self.count) {
            *entry = carried;
            self.count += 1;
        }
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
pub(crate) fn replica_steps(row: &[Work]) -> Vec<Step> {
    let mut reversed = Vec::with_capacity(row.len() + 3 * GATHERED_STAGES);
    let mut reduced = BTreeSet::new();
    let mut after = Upcoming::default();
    for (index, work) in row.iter().enumerate().rev() {
        let mut before = after;
        match *work {
            Work::Single(action) => before.prepend(action.stage, index),
            Work::Pair(forward, backward) => {
                [backward, forward].iter().for_each(|half| before.prepend(half.stage, index))
            }
        }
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
