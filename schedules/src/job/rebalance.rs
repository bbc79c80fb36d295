//! Other splits of a job's layers than its framework's own, for a planner to try.
//!
//! There are usually far too many splits to simulate each. So a few are made by rule, and the best can then be improved
//! further. Only Megatron's flags can give each stage its own count.

use std::cmp::Reverse;

use debubble_sim::{Bytes, Nanos};

use super::{PreparedJob, split};
use crate::costs::Layout;

/// What one improvement may simulate, in actions and layers, and how many splits it may bound.
const MOST_SIMULATED: u64 = 150_000;
const MOST_BOUNDED: usize = 4000;

impl PreparedJob<'_> {
    /// Its own split, and the most even in time with the embedding and the head counted. Where that is over `limit`,
    /// it gives way to splits whose layers have moved off the full ranks, or to their later chunks.
    pub fn splits(self, limit: Bytes) -> Vec<Self> {
        let Self { predictor, job, schedule, parts, .. } = &self;
        let by_time = split::by_time(&predictor.model, job, parts, schedule).filter(|layout| *layout != self.layout);
        let even = by_time.map(|layout| self.with_layout(layout));
        let start = even.as_ref().unwrap_or(&self);
        let full: Vec<usize> = if job.is_megatron() { start.ranks_over(limit).collect() } else { Vec::new() };
        let others = match full.is_empty() {
            true => [even, None],
            false => [start.moved_to_other_ranks(&full, limit), start.moved_to_later_chunks(&full, limit)],
        };
        [self].into_iter().chain(others.into_iter().flatten()).collect()
    }

    /// A faster split that fits in `limit`, with its step time. `time` is its own. Where there are few splits, all are
    /// tried in the order of their bounds. Otherwise single layers are moved for as long as that gains.
    pub fn improved(&self, mut time: Nanos, limit: Bytes) -> Option<(Self, Nanos)> {
        let (stages, layers) = (self.stages.len(), self.layout.total());
        let size = 2 * stages as u64 * u64::from(self.job.microbatches) + 8 * u64::from(layers);
        let mut simulations = if self.job.is_megatron() { MOST_SIMULATED / size } else { 0 };
        let (mut best, mut bounds_left) = (None::<Self>, MOST_BOUNDED);
        let mut all = all_splits(layers, stages);
        while simulations > 0 && bounds_left > 0 {
            let (is_exhaustive, before) = (all.is_some(), time);
            let from = best.as_ref().unwrap_or(self).layout.clone();
            let layouts = all.take().unwrap_or_else(|| single_moves(&from).take(bounds_left).collect());
            bounds_left -= layouts.len();
            let bounded = |layout: Layout| (self.with_layout(layout.clone()).lower_bound(), layout);
            let mut layouts: Vec<(Nanos, Layout)> = layouts.into_iter().map(bounded).collect();
            layouts.sort_by_key(|(bound, _)| *bound);
            for (bound, layout) in layouts {
                if bound >= time || simulations == 0 || (time < before && !is_exhaustive) {
                    break;
                }
                let Some(job) = Some(self.with_layout(layout)).filter(|job| job.fits(limit)) else { continue };
                simulations -= 1;
                if let Some(own) = job.step_time().ok().filter(|own| *own < time) {
                    (time, best) = (own, Some(job));
                }
            }
            if is_exhaustive || time == before {
                break;
            }
        }
        best.map(|best| (best, time))
    }

    /// Each full rank gives layers to the rank with the least work that has room.
    fn moved_to_other_ranks(&self, full: &[usize], limit: Bytes) -> Option<Self> {
        let ranks = &self.schedule.stages_by_rank;
        let mut open: Vec<usize> = (0..ranks.len()).rev().filter(|rank| !full.contains(rank)).collect();
        self.relieve(full, limit, |job, giver| {
            loop {
                let work = |rank: &usize| ranks[*rank].iter().map(|stage| job.work(*stage)).sum::<Nanos>();
                let taker = open.iter().copied().min_by_key(work)?;
                let next = job.moved_between(&ranks[giver], &ranks[taker])?;
                if next.rank_memory(taker).total() <= limit {
                    return Some(next);
                }
                open.retain(|rank| *rank != taker);
            }
        })
    }

    /// A rank's later chunks hold fewer microbatches at once.
    fn moved_to_later_chunks(&self, full: &[usize], limit: Bytes) -> Option<Self> {
        self.relieve(full, limit, |job, rank| {
            let own = &self.schedule.stages_by_rank[rank];
            let (earlier, later) = own.split_at(own.len() / 2);
            job.moved_between(earlier, later)
        })
    }

    /// Calls `move_one` for each full rank until that fits. `None` once it has no move left.
    fn relieve(
        &self,
        full: &[usize],
        limit: Bytes,
        mut move_one: impl FnMut(&Self, usize) -> Option<Self>,
    ) -> Option<Self> {
        let mut moved: Option<Self> = None;
        for &rank in full {
            while moved.as_ref().unwrap_or(self).rank_memory(rank).total() > limit {
                moved = Some(move_one(moved.as_ref().unwrap_or(self), rank)?);
            }
        }
        moved
    }

    /// The earliest of the givers with the most layers gives one to the latest of the takers with the least work.
    fn moved_between(&self, givers: &[u32], takers: &[u32]) -> Option<Self> {
        let from = givers.iter().min_by_key(|stage| Reverse(self.layout.layers()[**stage as usize]))?;
        let to = takers.iter().rev().min_by_key(|stage| self.work(**stage))?;
        moved(&self.layout, *from as usize, *to as usize).map(|layout| self.with_layout(layout))
    }

    fn with_layout(&self, layout: Layout) -> Self {
        let Self { predictor, job, schedule, parts, .. } = self;
        let stages = split::stages(&predictor.model, job, &layout, parts, predictor.pipeline_stall(job));
        Self { predictor, job: job.clone(), schedule: schedule.clone(), parts: parts.clone(), layout, stages }
    }

    fn work(&self, stage: u32) -> Nanos {
        let stage = &self.stages[stage as usize];
        stage.forward + stage.backward
    }

    /// Whether no GPU's peak is over `limit`.
    pub fn fits(&self, limit: Bytes) -> bool {
        self.ranks_over(limit).next().is_none()
    }

    fn ranks_over(&self, limit: Bytes) -> impl Iterator<Item = usize> {
        (0..self.schedule.stages_by_rank.len()).filter(move |rank| self.rank_memory(*rank).total() > limit)
    }
}

/// Only the stages of the embedding and of the head may have no layer.
fn fewest_layers(stage: usize, stages: usize) -> u32 {
    u32::from(0 < stage && stage + 1 < stages)
}

fn moved(layout: &Layout, from: usize, to: usize) -> Option<Layout> {
    let mut counts = layout.layers().to_vec();
    (counts[from] > fewest_layers(from, counts.len())).then(|| {
        (counts[from], counts[to]) = (counts[from] - 1, counts[to] + 1);
        Layout::new(counts)
    })
}

/// Those between near stages come first.
fn single_moves(layout: &Layout) -> impl Iterator<Item = Layout> {
    let stages = layout.layers().len();
    let pairs = (1..stages).flat_map(move |gap| (gap..stages).flat_map(move |to| [(to - gap, to), (to, to - gap)]));
    pairs.filter_map(|(from, to)| moved(layout, from, to))
}

/// `None` if there are more than may be bounded.
fn all_splits(layers: u32, stages: usize) -> Option<Vec<Layout>> {
    let spare = layers.checked_sub(stages.saturating_sub(2) as u32)?;
    // Each is the counts so far, and the spare layers that they leave.
    let mut splits = vec![(Vec::new(), spare)];
    for stage in 0..stages {
        let extended = splits.iter().flat_map(|(counts, left): &(Vec<u32>, u32)| {
            let extras = if stage + 1 == stages { *left } else { 0 }..=*left;
            extras.map(move |extra| ([&counts[..], &[fewest_layers(stage, stages) + extra]].concat(), left - extra))
        });
        splits = Some(Vec::from_iter(extended.take(MOST_BOUNDED + 1))).filter(|all| all.len() <= MOST_BOUNDED)?;
    }
    Some(splits.into_iter().map(|(counts, _)| Layout::new(counts)).collect())
}
