//! PyTorch's lowering of a compute order. Costs play no part in it.
//!
//! It first adds the steps that serve replicas. Then it visits the workers in turn, again and again,
//! taking from each its next step if the inputs have been received. Every step uses up a turn, and so
//! the waits for reductions that 2.16 adds can move a receive. Its waits for sends are added afterwards.

use std::collections::BTreeMap;

use debubble_sim::WorkerId;

use super::global_order::{self, Turn, TurnOrder};
use crate::pipeline::{Pipeline, PlacedPipeline, PyTorchVersion, Step, replica_steps};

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

impl TurnOrder for RoundRobin {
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
        self.placed_in_turns(self.rows().iter().map(|row| replica_steps(row)).collect())
    }

    /// What PyTorch 2.16 makes of it.
    pub(super) fn placed_by_pytorch_2_16(&self) -> PlacedPipeline {
        let with_wait = |step| {
            let wait = if let Step::ReduceGrad(stage) = step { Some(Step::WaitReduceGrad(stage)) } else { None };
            std::iter::once(step).chain(wait)
        };
        let rows = self.rows().iter().map(|row| replica_steps(row).into_iter().flat_map(with_wait).collect());
        self.placed_in_turns(rows.collect()).for_pytorch(PyTorchVersion::V2_16)
    }

    fn placed_in_turns(&self, rows: Vec<Vec<Step>>) -> PlacedPipeline {
        let order = RoundRobin { awake: BTreeMap::new(), word: (0, 0), unvisited: u64::MAX };
        self.with_steps(global_order::add_transfers(self, &rows, order))
    }
}
