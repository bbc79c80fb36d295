//! Putting the ranks on one clock. Each is taken to be off by a constant.
//!
//! The best evidence comes first: a collective ends on all its members at once; ranks of one host share a clock; the
//! quickest message takes as long one way as the other; and ranks with nothing between them begin their steps together.

use std::collections::{BTreeMap, BTreeSet};

use super::job::Job;
use super::statistics::{group, mean, median};

pub(super) struct Clocks {
    /// What to add to each rank's times.
    offsets: Vec<f64>,
    /// Ranks whose clocks are already tied together have the same number here.
    parts: Vec<usize>,
}

impl Clocks {
    pub fn of(job: &Job) -> Self {
        let mut clocks = Self { offsets: vec![0.0; job.ranks().len()], parts: job.ranks().collect() };
        for (one, other, ahead) in [by_collectives(job), by_hosts(job), by_messages(job)].concat() {
            clocks.tie(one, other, ahead);
        }
        if clocks.seem_to_be_one(job) {
            return clocks;
        }
        for ranks in group(job.ranks().map(|rank| (clocks.parts[rank], rank))).values().rev() {
            let first: Vec<usize> = job.ranks().filter(|rank| clocks.parts[*rank] == clocks.parts[0]).collect();
            let later = |step| clocks.step_start(job, step, ranks) - clocks.step_start(job, step, &first);
            let ahead = middle((0..job.steps.len()).map(later).collect());
            ranks.iter().for_each(|rank| clocks.offsets[*rank] -= ahead);
        }
        clocks
    }

    /// A time of the rank `from` by the clock of the rank `to`.
    pub fn convert(&self, time: f64, from: usize, to: usize) -> f64 {
        time + (self.offsets[from] - self.offsets[to])
    }

    /// Where neighbouring ranks are in different pipelines, every pipeline spans the same hosts. So if the clocks agree
    /// within each, they agree between them, and a pipeline that begins late is late. Step markers tell better.
    fn seem_to_be_one(&self, job: &Job) -> bool {
        const AGREEING: f64 = 1000.0;
        let is_interleaved =
            self.parts.chunk_by(|a, b| a == b).count() > self.parts.iter().collect::<BTreeSet<_>>().len();
        is_interleaved && job.traced(0, 0).marker.is_none() && self.offsets.iter().all(|offset| offset.abs() < AGREEING)
    }

    /// Ties two ranks together, of which the `other`'s clock is `ahead`.
    fn tie(&mut self, one: usize, other: usize, ahead: f64) {
        let (part, moved, shift) =
            (self.parts[one], self.parts[other], self.offsets[one] - ahead - self.offsets[other]);
        if part != moved {
            for (own, offset) in self.parts.iter_mut().zip(&mut self.offsets).filter(|(own, _)| **own == moved) {
                (*own, *offset) = (part, *offset + shift);
            }
        }
    }

    fn step_start(&self, job: &Job, step: usize, ranks: &[usize]) -> f64 {
        let start = |rank: &usize| {
            let traced = job.traced(step, *rank);
            traced.marker.map_or(traced.segments[0].ran.start, |(_, marker)| marker.start) + self.offsets[*rank]
        };
        ranks.iter().map(start).fold(f64::INFINITY, f64::min)
    }

    /// The mean step as it was recorded.
    pub fn mean_step(&self, job: &Job) -> f64 {
        let end = |step| {
            job.ranks()
                .map(|rank| self.convert(job.traced(step, rank).end(), rank, 0))
                .fold(f64::NEG_INFINITY, f64::max)
        };
        mean((0..job.steps.len()).map(|step| end(step) - self.origin(job, step))).unwrap_or(0.0)
    }

    /// When a step begins, by the first rank's clock: where the step before it ended, if that one was traced too.
    /// Otherwise it begins with its first kernel, but not before every rank's profiler is running.
    pub fn origin(&self, job: &Job, step: usize) -> f64 {
        let latest = |time: &dyn Fn(usize) -> f64| {
            job.ranks().map(|rank| self.convert(time(rank), rank, 0)).fold(f64::NEG_INFINITY, f64::max)
        };
        if step > 0
            && job.ranks().all(|rank| job.traced(step, rank).follows_the_last)
            && job.steps[step].number == job.steps[step - 1].number + 1
        {
            return latest(&|rank| job.traced(step - 1, rank).end());
        }
        let first_kernel = job.ranks().map(|rank| self.convert(job.traced(step, rank).segments[0].ran.start, rank, 0));
        let marker = |rank| job.traced(step, rank).marker.map_or(f64::NEG_INFINITY, |(_, marker)| marker.start);
        first_kernel.fold(f64::INFINITY, f64::min).max(latest(&marker))
    }
}

/// The median. Of two middle values it is the one nearer to zero, since clocks are more likely right than not.
fn middle(values: Vec<f64>) -> f64 {
    let lower = median(values.iter().copied()).unwrap_or(0.0);
    let upper = -median(values.iter().map(|value| -value)).unwrap_or(0.0);
    if lower.abs() < upper.abs() { lower } else { upper }
}

fn by_collectives(job: &Job) -> Vec<(usize, usize, f64)> {
    let mut differences: BTreeMap<(usize, usize), Vec<f64>> = BTreeMap::new();
    for (step, members) in
        job.steps.iter().enumerate().flat_map(|(step, own)| own.collectives.iter().map(move |members| (step, members)))
    {
        let first = job.communication(step, members[0]);
        // The root of these need not wait for the others.
        if !matches!(first.call.operation.as_str(), "broadcast" | "reduce") && !first.call.is_point_to_point() {
            for member in &members[1..] {
                let later = job.communication(step, *member).ran.end - first.ran.end;
                differences.entry((members[0].0, member.0)).or_default().push(later);
            }
        }
    }
    differences.into_iter().map(|((one, other), differences)| (one, other, middle(differences))).collect()
}

fn by_hosts(job: &Job) -> Vec<(usize, usize, f64)> {
    let hosts = group(job.ranks().filter_map(|rank| Some((job.layout.traces[rank].host.as_ref()?, rank))));
    hosts.values().flat_map(|ranks| ranks.iter().map(|rank| (ranks[0], *rank, 0.0))).collect()
}

/// For each ordered pair of ranks, the least time from a result on one to its use on the other, each by its own clock.
pub(super) fn quickest_inputs(job: &Job) -> BTreeMap<(usize, usize), f64> {
    let mut quickest = BTreeMap::new();
    for input in job.steps.iter().flat_map(|step| &step.inputs) {
        let Some((end, start)) = job.times_of(*input) else { continue };
        let least =
            quickest.entry((job.passes[input.producer].rank, job.passes[input.consumer].rank)).or_insert(f64::INFINITY);
        *least = least.min(start - end);
    }
    quickest
}

/// The quickest round trips come first, since they leave the least room for error.
fn by_messages(job: &Job) -> Vec<(usize, usize, f64)> {
    let quickest = quickest_inputs(job);
    let pair = |(&(one, other), there): (&(usize, usize), &f64)| {
        // With no way back, as in inference, the quickest message is taken to be free.
        let back = quickest.get(&(other, one)).copied().unwrap_or(-there);
        (there + back, (one, other, (there - back) / 2.0))
    };
    let mut pairs: Vec<_> = quickest.iter().map(pair).collect();
    pairs.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    pairs.into_iter().map(|(_, tie)| tie).collect()
}
