//! Passes that take longer than others of their stage. If a microbatch does so on every stage, forward and backward, its
//! data is the cause. Noise and single slow passes do not follow it.

use std::collections::BTreeMap;

use super::suspect::{CauseKind, Suspect};
use crate::profiler::nanos;
use crate::stragglers::job::{Job, Kind, Pass};
use crate::stragglers::replay::Change;
use crate::stragglers::statistics::{group, leading, mean, means, medians, ratio};

/// The variance between microbatches must be this many times what the variance within them would give.
const LEAST_VARIANCE_RATIO: f64 = 4.0;

/// Microbatches must differ by this standard deviation, or one by five times as much.
const LEAST_DEVIATION: f64 = 0.02;

/// A single pass is slow from this many times the usual.
const SLOW_PASS: f64 = 1.5;

/// A step, a replica, and the microbatch's number in it.
type Microbatch = (usize, u32, u32);

/// `times` has one for each pass.
pub(super) fn uneven_or_single(job: &Job, times: &[f64]) -> Option<Suspect> {
    uneven(job, times).or_else(|| slow_passes(job, times))
}

fn microbatch_of(job: &Job, pass: &Pass) -> Option<Microbatch> {
    let action = pass.action().filter(|_| pass.kind != Kind::Pair)?;
    Some((pass.step, job.place(pass.rank).replica, action.microbatch))
}

fn uneven(job: &Job, times: &[f64]) -> Option<Suspect> {
    let classes = means(job.work().map(|(place, pass)| (pass.class(), times[place])));
    let passes = group(
        job.work()
            .filter_map(|(place, pass)| Some((microbatch_of(job, pass)?, (times[place], classes[&pass.class()])))),
    );
    let length =
        |passes: &[(f64, f64)]| ratio(passes.iter().map(|pass| pass.0).sum(), passes.iter().map(|pass| pass.1).sum());
    let lengths: BTreeMap<Microbatch, f64> = passes.iter().map(|(key, passes)| (*key, length(passes))).collect();

    // Each pass weighs as much as it usually takes, so that the noise of tiny ones does not count.
    let between = mean(
        passes.iter().map(|(key, passes)| passes.iter().map(|pass| pass.1).sum::<f64>() * (lengths[key] - 1.0).powi(2)),
    )?;
    let within = mean(passes.iter().filter(|(_, passes)| passes.len() > 1).map(|(key, passes)| {
        let squares = passes.iter().map(|(time, usual)| usual * (ratio(*time, *usual) - lengths[key]).powi(2));
        squares.sum::<f64>() / (passes.len() - 1) as f64
    }));
    let deviation = mean(lengths.values().map(|length| (length - 1.0).powi(2)))?.sqrt();
    let (longest, most) = lengths.iter().max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    if between < LEAST_VARIANCE_RATIO * within.unwrap_or(0.0) || deviation.max((most - 1.0) / 5.0) < LEAST_DEVIATION {
        return None;
    }

    let length_of = |pass: &Pass| microbatch_of(job, pass).map_or(1.0, |key| lengths[&key]);
    let ranks = leading(
        job.work().filter(|(_, pass)| length_of(pass) - 1.0 >= (most - 1.0) / 2.0).map(|(_, pass)| (pass.rank, 1.0)),
    );
    let least = lengths.values().copied().fold(f64::INFINITY, f64::min);
    let message = format!(
        "microbatches take from {least:.2} to {most:.2} times the mean, as when their sequences differ in length"
    );
    let first = job.work().find(|(_, pass)| microbatch_of(job, pass) == Some(*longest))?.0;
    let evidence = [
        format!("their standard deviation is {:.0}%, and a long one is long in all its passes", 100.0 * deviation),
        format!("the longest begins with {}", job.name_pass(first)),
    ];
    let change = Change::of_compute(job.passes.iter().map(|pass| ratio(1.0, length_of(pass))).collect());
    let cure = "pack the sequences so that microbatches take equally long; attention grows with the square of a length";
    Some(Suspect::new(CauseKind::UnevenMicrobatches, ranks, message, change, cure).with_evidence(evidence))
}

fn slow_passes(job: &Job, times: &[f64]) -> Option<Suspect> {
    let usual = medians(job.work().map(|(place, pass)| (pass.class(), times[place])));
    let excess = |place: usize| times[place] - usual[&job.passes[place].class()];
    let is_slow = |(place, pass): &(usize, &Pass)| times[*place] > SLOW_PASS * usual[&pass.class()];
    let mut slow: Vec<usize> = job.work().filter(is_slow).map(|(place, _)| place).collect();
    slow.sort_by(|a, b| excess(*b).total_cmp(&excess(*a)));
    let ranks = leading(slow.iter().map(|place| (job.passes[*place].rank, excess(*place))));
    ranks.first()?;
    let mut factors = vec![1.0; times.len()];
    slow.iter().for_each(|place| factors[*place] = 1.0 - excess(*place) / times[*place]);
    let message = format!(
        "{} of {} passes take far longer than the rest, mostly on {}",
        slow.len(),
        job.work().count(),
        job.name_ranks(&ranks)
    );
    let evidence = slow.iter().map(|place| {
        format!(
            "{} takes {}, and usually {}",
            job.name_pass(*place),
            nanos(times[*place]),
            nanos(times[*place] - excess(*place))
        )
    });
    let cure =
        "look at those passes in the trace for recompiling, retried allocations, uneven experts or another process";
    Some(Suspect::new(CauseKind::SlowPasses, ranks, message, Change::of_compute(factors), cure).with_evidence(evidence))
}
