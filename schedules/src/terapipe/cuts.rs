//! Proposing slicings by dynamic programming.
//!
//! On p equal stages a step takes about the sum of its slices' times, plus p - 1 times the longest.
//! So for each cap on the longest, the cheapest cuts of a sequence are found for each count of
//! sequences in a slice, and a knapsack then covers the microbatch with those counts.

use debubble_sim::Nanos;

use super::ideal::transfer_after;
use super::{MOST_SLICES, Slicing, TeraPipe};
use crate::costs::{Slice, SliceCosts};

/// Each cap is below the last answer's longest slice by one part in so many.
const CAP_STEP: u64 = 500;

/// The time of what cannot be done. Saturating sums keep it.
const NEVER: Nanos = Nanos(u64::MAX);

/// Slicings that are good for a pipeline whose stages are all like `stage`.
pub(super) fn propose(shape: TeraPipe, costs: &SliceCosts<'_>, stage: u32) -> Vec<Slicing> {
    let points = cut_points(costs);
    let slice_times: Vec<SliceTimes> =
        group_sizes(costs.batch()).map(|batch| SliceTimes::new(shape, costs, stage, batch, &points)).collect();
    // A transfer delays the next stage, and may or may not hold up its own, so both cases are tried.
    let has_transfers = slice_times.iter().any(|slice_times| slice_times.with_transfers != slice_times.compute);
    let cases: &[TimesOf] = &[|slice_times| &slice_times.compute, |slice_times| &slice_times.with_transfers];

    let mut proposals = Vec::new();
    for times_of in &cases[..1 + usize::from(has_transfers)] {
        let (mut cap, mut best) = (NEVER, NEVER);
        while let Some(plan) = cheapest_under(cap, &slice_times, *times_of, costs.batch()) {
            let work = plan.sum * shape.microbatches.into();
            best = best.min(work + plan.longest * u64::from(shape.workers - 1));
            if work > best {
                break;
            }
            proposals.push(plan.slicing(&points));
            match plan.longest.0.checked_sub(1 + plan.longest.0 / CAP_STEP) {
                Some(lower) => cap = Nanos(lower),
                None => break,
            }
        }
    }
    proposals
}

/// The token counts at which a sequence may be cut, with its start and its end.
fn cut_points(costs: &SliceCosts<'_>) -> Vec<u32> {
    // A table of a few long lengths is interpolated, so cuts need not keep to them.
    let (tokens, step) = (costs.tokens(), costs.token_step().clamp(1, 8));
    let unit = tokens.div_ceil(MOST_SLICES).next_multiple_of(step).max(1);
    (0..tokens).step_by(unit as usize).chain([tokens]).collect()
}

/// The counts of sequences that a slice may have: the small ones, the powers of two, and near-even shares.
fn group_sizes(batch: u32) -> impl Iterator<Item = u32> {
    (1..=batch).filter(move |size| *size <= 8 || size.is_power_of_two() || (1..=4).any(|parts| batch / parts == *size))
}

/// The forward and backward time of every slice of `batch` sequences, by its end and then its start.
struct SliceTimes {
    batch: u32,
    compute: Vec<Vec<Nanos>>,
    with_transfers: Vec<Vec<Nanos>>,
}

type TimesOf = fn(&SliceTimes) -> &Vec<Vec<Nanos>>;

impl SliceTimes {
    fn new(shape: TeraPipe, costs: &SliceCosts<'_>, stage: u32, batch: u32, points: &[u32]) -> Self {
        let cost_of = |start: u32, end: u32| {
            let slice = Slice { batch, tokens: end - start, context: start };
            let transfer = shape.workers.checked_sub(2).map(|last| transfer_after(costs, stage.min(last), slice));
            let compute = shape.time_on(costs.stage(stage, slice));
            (compute, compute + transfer.unwrap_or_default() * if shape.is_inference { 1 } else { 2 })
        };
        let ending_at = |end: usize| points[..end].iter().map(|start| cost_of(*start, points[end])).unzip();
        let (compute, with_transfers) = (0..points.len()).map(ending_at).unzip();
        Self { batch, compute, with_transfers }
    }
}

/// Groups of sequences, each with the indices of the points that it is cut at.
#[derive(Clone, Default)]
struct Plan {
    groups: Vec<(u32, Vec<usize>)>,
    sum: Nanos,
    longest: Nanos,
}

impl Plan {
    fn slicing(&self, points: &[u32]) -> Slicing {
        let lengths =
            |cuts: &[usize]| cuts.windows(2).map(|pair| points[pair[1]] - points[pair[0]]).collect::<Vec<_>>();
        self.groups.iter().map(|(batch, cuts)| Slicing::of_lengths(*batch, lengths(cuts))).collect()
    }
}

/// The cheapest way to make up each amount from parts, given each one's size and cost. Returns the parts of the
/// last amount. Among equals the larger part wins, which gives fewer slices.
fn cheapest<P: Copy, I: Iterator<Item = (P, usize, Nanos)>>(
    total: usize,
    last_parts: impl Fn(usize) -> I,
) -> Option<Vec<P>> {
    let mut sums = vec![Nanos::ZERO; total + 1];
    let mut choices = vec![None; total + 1];
    for amount in 1..=total {
        let mut best = NEVER;
        for (part, rest, cost) in last_parts(amount) {
            if sums[rest] + cost < best {
                (best, choices[amount]) = (sums[rest] + cost, Some((part, rest)));
            }
        }
        sums[amount] = best;
    }
    let steps = std::iter::successors(choices[total], |(_, rest)| choices[*rest]);
    choices[total].map(|_| steps.map(|(part, _)| part).collect())
}

/// The cheapest cuts of one group of sequences in which no slice takes longer than `cap`.
fn cut_group(cap: Nanos, batch: u32, times: &[Vec<Nanos>]) -> Option<Plan> {
    let last = times.len() - 1;
    let slices_ending_at = |end: usize| {
        times[end].iter().enumerate().filter(move |(_, time)| **time <= cap).map(|(start, time)| (start, start, *time))
    };
    let mut cuts = cheapest(last, slices_ending_at)?;
    cuts.reverse();
    cuts.push(last);
    let slices = || cuts.windows(2).map(|pair| times[pair[1]][pair[0]]);
    Some(Plan { sum: slices().sum(), longest: slices().max()?, groups: vec![(batch, cuts)] })
}

/// The cheapest plan for `batch` sequences in which no slice takes longer than `cap`.
fn cheapest_under(cap: Nanos, slice_times: &[SliceTimes], times_of: TimesOf, batch: u32) -> Option<Plan> {
    let options: Vec<Plan> = slice_times
        .iter()
        .rev()
        .filter_map(|slice_times| cut_group(cap, slice_times.batch, times_of(slice_times)))
        .collect();
    let groups_ending_at = |sequences: usize| {
        options.iter().filter_map(move |plan| Some((plan, sequences.checked_sub(plan.groups[0].0 as usize)?, plan.sum)))
    };
    let chosen = cheapest(batch as usize, groups_ending_at)?;
    Some(Plan {
        groups: chosen.iter().flat_map(|plan| plan.groups.clone()).collect(),
        sum: chosen.iter().map(|plan| plan.sum).sum(),
        longest: chosen.iter().map(|plan| plan.longest).max()?,
    })
}
