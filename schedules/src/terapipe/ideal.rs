//! The step time of a slicing under the `overlap` placement, without building its program.
//!
//! Every stage and every channel serves the slices in one order, so each end time is the later of
//! two earlier ones plus its own cost.

use debubble_sim::{Nanos, WorkerId};

use super::TeraPipe;
use crate::costs::{Slice, SliceCosts, StageCosts};

pub(super) struct Ideal<'a> {
    costs: &'a SliceCosts<'a>,
    shape: TeraPipe,
    /// Most stages cost the same, and so do most boundaries. These are the first of each kind.
    stage_kinds: Vec<u32>,
    boundary_kinds: Vec<u32>,
    /// The kind of each stage, and of the boundary after each but the last.
    stages: Vec<usize>,
    boundaries: Vec<usize>,
}

/// Sorts `0..count` into kinds by `probe`. Returns the first of each kind, and the kind of each.
fn kinds<T: PartialEq>(count: u32, probe: impl Fn(u32) -> T) -> (Vec<u32>, Vec<usize>) {
    let (mut firsts, mut probes) = (Vec::new(), Vec::new());
    let kind_of = |index| {
        let found = probe(index);
        probes.iter().position(|known| *known == found).unwrap_or_else(|| {
            firsts.push(index);
            probes.push(found);
            firsts.len() - 1
        })
    };
    let kinds = (0..count).map(kind_of).collect();
    (firsts, kinds)
}

pub(super) fn transfer_after(costs: &SliceCosts<'_>, stage: u32, slice: Slice) -> Nanos {
    costs.transfer_time(slice, WorkerId(stage), WorkerId(stage + 1))
}

impl<'a> Ideal<'a> {
    pub(super) fn new(shape: TeraPipe, costs: &'a SliceCosts<'a>) -> Self {
        let whole = whole(costs);
        let (stage_kinds, stages) = kinds(shape.workers, |stage| costs.stage(stage, whole));
        let (boundary_kinds, boundaries) = kinds(shape.workers - 1, |stage| transfer_after(costs, stage, whole));
        Self { costs, shape, stage_kinds, boundary_kinds, stages, boundaries }
    }

    pub(super) fn slowest_stage(&self) -> u32 {
        let time = |stage: &u32| self.shape.time_on(self.costs.stage(*stage, whole(self.costs)));
        self.stage_kinds.iter().copied().max_by_key(time).unwrap_or(0)
    }

    pub(super) fn step_time(&self, slices: &[Slice]) -> Nanos {
        let cost_of = |slice: &Slice| {
            let stages = self.stage_kinds.iter().map(|stage| self.costs.stage(*stage, *slice));
            let transfers = self.boundary_kinds.iter().map(|stage| transfer_after(self.costs, *stage, *slice));
            (stages.collect(), transfers.collect())
        };
        let slice_times: Vec<(Vec<StageCosts>, Vec<Nanos>)> = slices.iter().map(cost_of).collect();
        let in_order = || (0..self.shape.microbatches).flat_map(|_| &slice_times);

        let mut stages = vec![Nanos::ZERO; self.stages.len()];
        let mut channels = vec![Nanos::ZERO; self.boundaries.len()];
        for (costs, transfers) in in_order() {
            let mut arrival = Nanos::ZERO;
            for (stage, kind) in self.stages.iter().enumerate() {
                arrival = serve(&mut stages[stage], arrival, costs[*kind].forward);
                if let Some(kind) = self.boundaries.get(stage) {
                    arrival = serve(&mut channels[stage], arrival, transfers[*kind]);
                }
            }
        }
        if self.shape.is_inference {
            return stages.last().copied().unwrap_or_default();
        }
        for (costs, transfers) in in_order().rev() {
            let mut arrival = Nanos::ZERO;
            for (stage, kind) in self.stages.iter().enumerate().rev() {
                if let Some(kind) = self.boundaries.get(stage) {
                    arrival = serve(&mut channels[stage], arrival, transfers[*kind]);
                }
                arrival = serve(&mut stages[stage], arrival, costs[*kind].backward);
            }
        }
        let updates: Vec<Nanos> =
            self.stage_kinds.iter().map(|stage| self.costs.stage(*stage, whole(self.costs)).update).collect();
        stages.iter().zip(&self.stages).map(|(end, kind)| *end + updates[*kind]).max().unwrap_or_default()
    }
}

fn whole(costs: &SliceCosts<'_>) -> Slice {
    Slice { batch: costs.batch(), tokens: costs.tokens(), context: 0 }
}

/// Gives work that arrives at `arrival` to something that is free from `free_at`, and says when it is done.
#[inline]
fn serve(free_at: &mut Nanos, arrival: Nanos, time: Nanos) -> Nanos {
    *free_at = arrival.max(*free_at) + time;
    *free_at
}
