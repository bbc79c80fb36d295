//! Stages with more work than others, and a better split of the layers.

use std::collections::BTreeMap;

use super::suspect::{CauseKind, Suspect};
use crate::profiler::nanos;
use crate::stragglers::job::Job;
use crate::stragglers::replay::{Change, Replay};
use crate::stragglers::statistics::{group, leading, mean, means, median, ratio, sums};

/// A stage must be over the mean by this share.
const LEAST_EXCESS: f64 = 0.02;

/// `times` has one for each pass.
pub(super) fn uneven(job: &Job, replay: &Replay, times: &[f64], layers: Option<u32>) -> Option<Suspect> {
    let classes = means(job.work().map(|(place, pass)| (pass.class(), times[place])));
    let kinds = means(classes.iter().map(|((_, kind), time)| (*kind, *time)));
    let stages = stage_times(job, times);
    let even = mean(stages.values().copied())?;
    let heavy = leading(stages.iter().map(|(stage, time)| (*stage, time - even)));
    let worst = ratio(stages[heavy.first()?], even);
    if worst < 1.0 + LEAST_EXCESS {
        return None;
    }
    let factors =
        job.passes.iter().map(|pass| pass.work.map_or(1.0, |_| ratio(kinds[&pass.kind], classes[&pass.class()])));
    let ranks = leading(
        job.work()
            .filter(|(_, pass)| heavy.contains(&pass.stage))
            .map(|(_, pass)| (pass.rank, stages[&pass.stage] - even)),
    );
    let message = format!("stage {} takes {worst:.2} times as long as the mean stage", heavy[0]);
    let mut evidence: Vec<String> = heavy
        .iter()
        .take(Suspect::SHOWN - 1)
        .map(|stage| {
            format!(
                "a microbatch takes {} on stage {stage}, and {} on the mean stage",
                nanos(stages[stage]),
                nanos(even)
            )
        })
        .collect();
    if ranks
        .iter()
        .all(|rank| job.ranks().all(|other| other == *rank || job.place(other).worker != job.place(*rank).worker))
    {
        let gain = nanos(replay.mean_step(&Change::default()) - replay.mean_step(&replaced(job, &stages, heavy[0])));
        evidence.push(format!(
            "no other replica is traced, so this may also be a slow GPU, whose replacement would gain {gain}"
        ));
    }
    let split = layers.and_then(|layers| split(job, &stages, layers));
    let cure = match &split {
        Some((counts, _)) => {
            let counts = counts.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
            format!("split the layers {counts}, if they are split evenly now")
        }
        None => format!("move {:.0}% of stage {}'s work to the other stages", 100.0 * (1.0 - 1.0 / worst), heavy[0]),
    };
    let suspect = Suspect::new(CauseKind::UnevenStages, ranks, message, Change::of_compute(factors.collect()), cure);
    Some(Suspect { split, ..suspect.with_evidence(evidence) })
}

/// One stage as fast as the typical other one.
fn replaced(job: &Job, stages: &BTreeMap<u32, f64>, slow: u32) -> Change {
    let others = stages.iter().filter(|(stage, _)| **stage != slow).map(|(_, time)| *time);
    let factor = median(others).map_or(1.0, |typical| ratio(typical, stages[&slow]));
    Change::of_compute(
        job.passes.iter().map(|pass| if pass.work.is_some() && pass.stage == slow { factor } else { 1.0 }).collect(),
    )
}

/// The mean time of all passes of one microbatch on each stage.
fn stage_times(job: &Job, times: &[f64]) -> BTreeMap<u32, f64> {
    let microbatches = job.work().filter_map(|(place, pass)| {
        Some(((pass.stage, pass.rank, pass.step, pass.action()?.microbatch), times[place]))
    });
    let stages = group(sums(microbatches).into_iter().map(|((stage, ..), time)| (stage, time)));
    stages.into_iter().filter_map(|(stage, times)| Some((stage, mean(times)?))).collect()
}

/// The split of whole layers whose slowest stage is fastest. The typical stage gives the time of a layer, and what a
/// stage takes beyond its layers, such as the loss, stays on it.
fn split(job: &Job, stages: &BTreeMap<u32, f64>, layers: u32) -> Option<(Vec<u32>, Change)> {
    let (times, count): (Vec<f64>, u32) = (stages.values().copied().collect(), stages.len() as u32);
    if layers < count || stages.keys().copied().ne(0..count) {
        return None;
    }
    let now: Vec<u32> = (0..count).map(|stage| layers / count + u32::from(stage < layers % count)).collect();
    let layer = median(times.iter().zip(&now).map(|(time, layers)| time / f64::from(*layers)))?;
    let time_with = |stage: usize, layers: u32| times[stage] + (f64::from(layers) - f64::from(now[stage])) * layer;
    let mut counts = vec![1; times.len()];
    for _ in count..layers {
        let with_one_more = |stage: &usize| time_with(*stage, counts[*stage] + 1);
        let lightest = (0..times.len()).min_by(|a, b| with_one_more(a).total_cmp(&with_one_more(b)))?;
        counts[lightest] += 1;
    }
    let factor = |stage: usize| ratio(time_with(stage, counts[stage]).max(0.0), times[stage]);
    let factors = job.passes.iter().map(|pass| pass.work.map_or(1.0, |_| factor(pass.stage as usize)));
    (counts != now).then(|| (counts.clone(), Change::of_compute(factors.collect())))
}
