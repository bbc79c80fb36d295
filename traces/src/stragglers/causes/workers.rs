//! Ranks that compute more slowly than their peers on the same stage.
//!
//! Long sequences also make a rank look slow. But they vary from one microbatch to the next, and a slow GPU does not, so
//! a rank counts as slow only if it stands out from that variation.

use std::collections::{BTreeMap, BTreeSet};

use super::suspect::{CauseKind, Suspect};
use crate::profiler::nanos;
use crate::stragglers::job::{Job, Kind, Pass};
use crate::stragglers::replay::Change;
use crate::stragglers::statistics::{group, leading, mean, means, median, medians, ratio, sums};

/// Healthy GPUs differ by less than this share.
const LEAST_EXCESS: f64 = 0.03;

/// How many standard deviations a rank must stand out by: over all steps, and within one.
const DEVIATIONS: (f64, f64) = (3.5, 4.5);

/// Passes that vary by more than this standard deviation have uneven data.
const UNEVEN: f64 = 0.1;

/// The deviation of the difference of two medians, against that of one mean.
const MEDIANS_APART: f64 = 1.8;

type Class = (u32, Kind);

pub(super) fn slow_workers(job: &Job) -> Option<Suspect> {
    let slow = slow_steps(job);
    let is_slow = |rank, step| slow.contains(&(rank, step));
    let healthy =
        means(job.passes.iter().filter(|pass| !is_slow(pass.rank, pass.step)).map(|pass| (pass.class(), pass.busy)));
    let affected = || job.passes.iter().filter(|pass| is_slow(pass.rank, pass.step));
    let own = means(affected().map(|pass| ((pass.rank, pass.class()), pass.busy)));
    let factor = |rank, class: Class| healthy.get(&class).map_or(1.0, |healthy| ratio(*healthy, own[&(rank, class)]));
    let factors =
        job.passes.iter().map(|pass| if is_slow(pass.rank, pass.step) { factor(pass.rank, pass.class()) } else { 1.0 });

    let taken = sums(affected().map(|pass| (pass.rank, pass.busy)));
    let due = sums(affected().map(|pass| (pass.rank, pass.busy * factor(pass.rank, pass.class()))));
    let ranks = leading(taken.iter().map(|(rank, taken)| (*rank, taken - due[rank])));
    let worst = ratio(taken[ranks.first()?], due[&ranks[0]]);
    let message = match ranks.len() {
        1 => format!("{} computes {worst:.2} times as long as its peers on the same stage", job.name_ranks(&ranks)),
        _ => format!(
            "{} compute up to {worst:.2} times as long as their peers on the same stage",
            job.name_ranks(&ranks)
        ),
    };
    let evidence = ranks.iter().map(|rank| {
        let steps = slow.range((*rank, 0)..(rank + 1, 0)).count();
        let (own, peers) = (nanos(taken[rank] / steps as f64), nanos(due[rank] / steps as f64));
        let rank = job.place(*rank).rank;
        format!(
            "rank {rank} computes for {own} a step and its peers for {peers}, in {steps} of {} steps",
            job.steps.len()
        )
    });
    let cure = "replace the GPU or its machine, after a look at its clocks, temperature and other processes";
    let suspect =
        Suspect::new(CauseKind::SlowWorker, ranks.clone(), message, Change::of_compute(factors.collect()), cure);
    Some(suspect.with_evidence(evidence))
}

/// How much times vary with no slow rank. Each figure is the standard deviation of a logarithm.
struct Variation {
    microbatches: usize,
    has_uneven_data: bool,
    /// Of a rank's slowness over all steps, and within one.
    overall: f64,
    in_a_step: f64,
    /// Among the ranks of each worker that has enough of them to tell.
    among_peers: BTreeMap<u32, f64>,
}

impl Variation {
    /// For a normal distribution, the standard deviation is 1.25 mean deviations, or 1.48 median deviations.
    fn new(job: &Job, own: &BTreeMap<(usize, Class), f64>, slowness: &BTreeMap<usize, f64>) -> Self {
        let deviations = work(job).map(|pass| (pass.busy / own[&(pass.rank, pass.class())]).ln().abs());
        let of_a_pass = 1.25 * mean(deviations).unwrap_or(0.0);
        let microbatches =
            BTreeSet::from_iter(work(job).filter_map(Pass::action).map(|action| action.microbatch)).len();
        let (of_a_mean, has_uneven_data) = (of_a_pass / (microbatches.max(1) as f64).sqrt(), of_a_pass > UNEVEN);
        let in_a_step = if has_uneven_data { MEDIANS_APART * of_a_mean } else { of_a_mean };
        let overall = if has_uneven_data { in_a_step / fresh_steps(job, of_a_pass).sqrt() } else { in_a_step };
        let peers = group(slowness.iter().map(|(rank, slowness)| (job.place(*rank).worker, slowness.ln().abs())));
        let enough = peers.into_iter().filter(|(_, peers)| peers.len() >= 5);
        let among_peers = enough.filter_map(|(worker, peers)| Some((worker, 1.48 * median(peers)?))).collect();
        Self { microbatches, has_uneven_data, overall, in_a_step, among_peers }
    }

    fn is_exceeded(&self, worker: u32, slowness: f64, deviation: f64, times: f64) -> bool {
        let among_peers = self.among_peers.get(&worker).copied().unwrap_or(0.0);
        slowness.ln() > LEAST_EXCESS.max(times * deviation.max(among_peers))
    }
}

fn work(job: &Job) -> impl Iterator<Item = &Pass> {
    job.work().map(|(_, pass)| pass).filter(|pass| pass.busy > 0.0)
}

/// Each slow rank, with each step in which it is slow.
fn slow_steps(job: &Job) -> BTreeSet<(usize, usize)> {
    let own = medians(work(job).map(|pass| ((pass.rank, pass.class()), pass.busy)));
    let typical = medians(own.iter().map(|((_, class), time)| (*class, *time)));
    let overall = slowness(&own, &typical);
    let by_step =
        slowness(&medians(work(job).map(|pass| (((pass.rank, pass.step), pass.class()), pass.busy))), &typical);
    let variation = Variation::new(job, &own, &overall);
    let replicas = group(overall.keys().map(|rank| (job.place(*rank).replica, *rank)));
    let in_one_step = |rank: usize, step| {
        let slowness = by_step.get(&(rank, step)).copied().unwrap_or(1.0);
        variation.is_exceeded(job.place(rank).worker, slowness, variation.in_a_step, DEVIATIONS.1)
    };
    let is_slow = |&(rank, step): &(usize, usize)| {
        let (place, halfway) = (job.place(rank), overall[&rank].sqrt());
        // What is slow on all stages of a replica is put down to its data, unless it lasts and the data is even.
        let replica = &replicas[&place.replica];
        let on_all_stages = |holds: &dyn Fn(usize) -> bool| replica.len() > 1 && replica.iter().copied().all(holds);
        if variation.is_exceeded(place.worker, overall[&rank], variation.overall, DEVIATIONS.0) {
            let is_data = variation.has_uneven_data && on_all_stages(&|other| overall[&other] > halfway);
            by_step[&(rank, step)] > halfway && !is_data
        } else {
            variation.microbatches > 1 && in_one_step(rank, step) && !on_all_stages(&|other| in_one_step(other, step))
        }
    };
    by_step.keys().copied().filter(is_slow).collect()
}

/// How many steps have data of their own. A benchmark may repeat one batch, and then more steps are no more evidence.
fn fresh_steps(job: &Job, of_a_pass: f64) -> f64 {
    let actions = group(work(job).map(|pass| ((pass.rank, pass.action()), pass.busy)));
    let changes = actions.values().flat_map(|times| times.windows(2).map(|pair| (pair[1] / pair[0]).ln().abs()));
    if mean(changes).is_some_and(|change| change > of_a_pass / 2.0) { job.steps.len() as f64 } else { 1.0 }
}

/// For each key, its times against the typical times of the same classes.
fn slowness<K: Copy + Ord>(own: &BTreeMap<(K, Class), f64>, typical: &BTreeMap<Class, f64>) -> BTreeMap<K, f64> {
    let due = sums(own.keys().map(|(key, class)| (*key, typical[class])));
    sums(own.iter().map(|((key, _), time)| (*key, *time)))
        .into_iter()
        .map(|(key, taken)| (key, ratio(taken, due[&key])))
        .collect()
}
