//! Ranks that compute more slowly than their peers on the same stage.
//!
//! Long sequences also make a rank look slow. But they vary from one microbatch to the next, and a slow GPU does not, so
//! a rank counts as slow only if it stands out from that variation.

use std::collections::{BTreeMap, BTreeSet};

use super::suspect::{CauseKind, Suspect};
use crate::profiler::nanos;
use crate::stragglers::job::{Job, Kind};
use crate::stragglers::replay::Change;
use crate::stragglers::statistics::{group, leading, mean, means, median, medians, ratio, sums};

/// Healthy GPUs differ by less than this share.
const LEAST_EXCESS: f64 = 0.03;

/// How many standard deviations a rank must stand out by: over all steps, and within one.
const DEVIATIONS: (f64, f64) = (3.5, 4.5);

/// Passes that vary by more than this standard deviation have uneven data.
const UNEVEN: f64 = 0.1;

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

/// Each slow rank, with each step in which it is slow.
fn slow_steps(job: &Job) -> BTreeSet<(usize, usize)> {
    let work = || job.work().map(|(_, pass)| pass).filter(|pass| pass.busy > 0.0);
    let own = medians(work().map(|pass| ((pass.rank, pass.class()), pass.busy)));
    let typical = medians(own.iter().map(|((_, class), time)| (*class, *time)));
    let overall = slowness(&own, &typical);
    let by_step = slowness(&medians(work().map(|pass| (((pass.rank, pass.step), pass.class()), pass.busy))), &typical);

    // For a normal distribution, the standard deviation is 1.25 mean deviations, or 1.48 median deviations.
    let of_a_pass =
        1.25 * mean(work().map(|pass| (pass.busy / own[&(pass.rank, pass.class())]).ln().abs())).unwrap_or(0.0);
    let microbatches =
        work().filter_map(|pass| pass.action()).map(|action| action.microbatch).collect::<BTreeSet<_>>().len();
    // The data may repeat from step to step, so more steps are not counted as more evidence.
    let of_a_step = of_a_pass / (microbatches.max(1) as f64).sqrt();
    let peers = group(overall.iter().map(|(rank, slowness)| (job.place(*rank).worker, slowness.ln().abs())));
    let among_peers = |peers: &Vec<f64>| {
        median(peers.iter().copied()).filter(|_| peers.len() >= 5).map_or(0.0, |deviation| 1.48 * deviation)
    };
    let deviations: BTreeMap<u32, f64> =
        peers.iter().map(|(worker, peers)| (*worker, of_a_step.max(among_peers(peers)))).collect();
    let stands_out = |rank: usize, slowness: f64, times: f64| {
        slowness.ln() > LEAST_EXCESS.max(times * deviations[&job.place(rank).worker])
    };

    let in_one_step = |rank: usize, step| {
        by_step.get(&(rank, step)).is_some_and(|slowness| stands_out(rank, *slowness, DEVIATIONS.1))
    };
    let replicas = group(job.ranks().map(|rank| (job.place(rank).replica, rank)));
    // One step that is slow on all stages of a replica, or has a single microbatch, is put down to the data.
    let is_data = |rank: usize, step| {
        let replica = &replicas[&job.place(rank).replica];
        microbatches == 1 || replica.len() > 1 && replica.iter().all(|other| in_one_step(*other, step))
    };
    let throughout = |rank: usize| overall.get(&rank).is_some_and(|slowness| stands_out(rank, *slowness, DEVIATIONS.0));
    // So is a replica that is slow on all stages throughout, if its microbatches are clearly uneven.
    let has_long_data = |rank: usize| {
        let replica = &replicas[&job.place(rank).replica];
        of_a_pass > UNEVEN
            && replica.len() > 1
            && replica.iter().all(|other| overall.get(other).is_some_and(|own| *own > overall[&rank].sqrt()))
    };
    let is_slow = |&(rank, step): &(usize, usize)| {
        let is_lasting = throughout(rank) && by_step[&(rank, step)] > overall[&rank].sqrt();
        if is_lasting { !has_long_data(rank) } else { in_one_step(rank, step) && !is_data(rank, step) }
    };
    by_step.keys().copied().filter(is_slow).collect()
}

/// For each key, its times against the typical times of the same classes.
fn slowness<K: Copy + Ord>(own: &BTreeMap<(K, Class), f64>, typical: &BTreeMap<Class, f64>) -> BTreeMap<K, f64> {
    let due = sums(own.keys().map(|(key, class)| (*key, typical[class])));
    sums(own.iter().map(|((key, _), time)| (*key, *time)))
        .into_iter()
        .map(|(key, taken)| (key, ratio(taken, due[&key])))
        .collect()
}
