//! One entry of a worker's compute order.

use debubble_sim::Action;

/// What a worker's compute stream does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// One action.
    Single(Action),
    /// A forward and a backward overlapped in one op: it needs both inputs, and both results
    /// appear at its end.
    Pair(Action, Action),
}

impl Work {
    /// Its one or two actions.
    #[inline]
    pub fn actions(self) -> impl Iterator<Item = Action> + Clone {
        match self {
            Self::Single(action) => Actions(Some(action), None),
            Self::Pair(forward, backward) => Actions(Some(forward), Some(backward)),
        }
    }

    /// Its lowest microbatch, and the same work with that taken off its microbatches.
    #[inline]
    pub(crate) fn rebased(self) -> (u32, Self) {
        let lowered = |action: Action, by: u32| Action { microbatch: action.microbatch - by, ..action };
        match self {
            Self::Single(action) => (action.microbatch, Self::Single(lowered(action, action.microbatch))),
            Self::Pair(forward, backward) => {
                let lowest = forward.microbatch.min(backward.microbatch);
                (lowest, Self::Pair(lowered(forward, lowest), lowered(backward, lowest)))
            }
        }
    }
}

/// Up to two actions. Every pass loops over these, and a chain of options is far slower.
#[derive(Clone)]
pub(super) struct Actions(pub Option<Action>, pub Option<Action>);

impl Iterator for Actions {
    type Item = Action;

    #[inline]
    fn next(&mut self) -> Option<Action> {
        std::mem::replace(&mut self.0, self.1.take())
    }
}

/// Visits a row's actions in order, in half the instructions of a loop over [`Work::actions`].
#[inline(always)]
pub(crate) fn for_each_action(row: &[Work], mut visit: impl FnMut(Action)) {
    for work in row {
        match *work {
            Work::Single(action) => visit(action),
            Work::Pair(forward, backward) => {
                visit(forward);
                visit(backward);
            }
        }
    }
}

impl From<Action> for Work {
    fn from(action: Action) -> Self {
        Self::Single(action)
    }
}

/// The stages that a row works on, in rising order.
pub(crate) fn stages_of(row: &[Work]) -> Vec<u32> {
    let mut stages = Vec::new();
    // Rows dwell on a few stages, so this spares the sort nearly all its work.
    const SLOTS: usize = 61;
    let mut recent = [u32::MAX; SLOTS];
    for_each_action(row, |action| {
        if std::mem::replace(&mut recent[action.stage as usize % SLOTS], action.stage) != action.stage {
            stages.push(action.stage);
        }
    });
    stages.sort_unstable();
    stages.dedup();
    stages
}
