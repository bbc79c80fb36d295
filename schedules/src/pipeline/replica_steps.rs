//! Where PyTorch puts `UNSHARD`, `RESHARD` and `REDUCE_GRAD` in a compute order.

use std::collections::BTreeSet;

use debubble_sim::ActionKind;

use super::step::Step;
use super::work::Work;

/// How many of a worker's next stages are kept gathered.
const GATHERED_STAGES: usize = 3;

/// The distinct stages from some point of a row onwards, each with the work that first uses it.
#[derive(Clone, Copy, Default)]
struct Upcoming {
    /// A pair may bring in one stage too many.
    stages: [(u32, u32); GATHERED_STAGES + 1],
    count: usize,
}

impl Upcoming {
    #[inline]
    fn prepend(&mut self, stage: u32, index: u32) {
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

    /// Whether the last two stages come with one pair.
    #[inline]
    fn has_extra(&self) -> bool {
        let [.., last, extra] = self.stages;
        self.count > GATHERED_STAGES && last.1 == extra.1
    }

    #[inline]
    fn gathered(&self) -> impl DoubleEndedIterator<Item = u32> {
        let count = if self.has_extra() { self.count } else { self.count.min(GATHERED_STAGES) };
        self.stages[..count].iter().map(|(stage, _)| *stage)
    }

    /// Whether the same stages are gathered with an action of `stage` in front.
    #[inline]
    fn keeps(&self, stage: u32) -> bool {
        !self.has_extra() && self.gathered().any(|own| own == stage)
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
    let (mut reduced, mut last_reduced) = (BTreeSet::new(), None);
    let mut after = Upcoming::default();
    for (index, work) in row.iter().enumerate().rev() {
        let index = index as u32;
        // Most work neither changes what is gathered nor ends a stage's backwards.
        if let Work::Single(action) = *work
            && after.keeps(action.stage)
            && (action.kind == ActionKind::Forward || last_reduced == Some(action.stage))
        {
            after.prepend(action.stage, index);
            reversed.push(Step::Compute(*work));
            continue;
        }
        let mut before = after;
        match *work {
            Work::Single(action) => before.prepend(action.stage, index),
            Work::Pair(forward, backward) => {
                [backward, forward].iter().for_each(|half| before.prepend(half.stage, index))
            }
        }
        if !matches!(work, Work::Single(action) if after.keeps(action.stage)) {
            reversed.extend(after.without(&before).rev().map(Step::Unshard));
            reversed.extend(before.without(&after).rev().map(Step::Reshard));
        }
        for action in work.actions() {
            if matches!(action.kind, ActionKind::Backward | ActionKind::BackwardWeight)
                && last_reduced.replace(action.stage) != Some(action.stage)
                && reduced.insert(action.stage)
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
