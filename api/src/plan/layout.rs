//! One layout, with its figures and its flags.

use std::collections::BTreeMap;

use debubble_launch::LaunchFlags;
use debubble_model::job::{Job, JobOptions, Recompute, Sharding};
use debubble_model::layer::TypicalError;
use debubble_schedules::internal::PreparedJob;
use debubble_sim::{Bytes, Nanos};
use serde::Serialize;

use super::job::PlanJob;
use crate::error::Result;
use crate::predict::SpeedReport;

/// A layout of a job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanLayout {
    /// The job, with every option filled in.
    pub job: Job,
    /// The built-in schedule's name, unless a file gave the order.
    pub schedule: Option<&'static str>,
    /// The layers of each stage.
    pub layers: Vec<u32>,
    /// The time of a step.
    pub step_time_ns: Nanos,
    /// What follows from that, and where it goes.
    #[serde(flatten)]
    pub speed: SpeedReport,
    /// What the fullest GPU has in use at its peak.
    pub peak_memory_bytes: Bytes,
    /// How far that is below the limit. Only a launch file's own layout can be above it.
    pub headroom_bytes: i64,
    /// Why it beats the next plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// Whether its lead over the next plan is smaller than a prediction's typical error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within_error: Option<bool>,
    /// The options with which `predict` gives the same figures.
    pub args: Vec<String>,
    /// The framework's own flags. `None` if it has none for a schedule that was insisted on.
    pub launch: Option<String>,
    /// The environment variables that those need.
    pub environment: BTreeMap<&'static str, &'static str>,
    /// The whole command: variables, launcher and flags.
    pub command: Option<String>,
    /// For torchtitan 0.4, which has no flags: the same as lines of a recipe.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assignments: Vec<String>,
    #[serde(skip)]
    pub(super) options: JobOptions,
}

impl PlanJob {
    pub(super) fn describe(&self, options: &JobOptions) -> Result<PlanLayout> {
        self.describe_prepared(&self.prepare(options)?, options)
    }

    pub(super) fn describe_prepared(&self, job: &PreparedJob<'_>, options: &JobOptions) -> Result<PlanLayout> {
        let (step_time, peak, flags) = (job.step_time()?, job.peak_memory(), self.launch_flags(job).ok());
        Ok(PlanLayout {
            job: job.job().clone(),
            schedule: job.schedule_name(),
            layers: job.layout().layers().to_vec(),
            step_time_ns: step_time,
            speed: SpeedReport::new(job, step_time, self.train_tokens)?,
            peak_memory_bytes: peak,
            headroom_bytes: (self.memory_limit.0 as i64).saturating_sub_unsigned(peak.0),
            why: None,
            within_error: None,
            args: self.arguments.of(options, job),
            launch: flags.as_ref().map(|flags| flags.flags.clone()),
            environment: flags.iter().flat_map(|flags| flags.variables.iter().copied()).collect(),
            command: flags.as_ref().map(LaunchFlags::to_string),
            assignments: flags.map(|flags| flags.assignments).unwrap_or_default(),
            options: options.clone(),
        })
    }
}

impl PlanLayout {
    /// Says of each plan but the last how it compares with the next.
    pub(super) fn compare_neighbours(plans: &mut [Self], error: Option<TypicalError>) {
        for index in 1..plans.len() {
            let (why, lead) = (plans[index - 1].why_beats(&plans[index]), plans[index - 1].lead_over(&plans[index]));
            (plans[index - 1].why, plans[index - 1].within_error) = (Some(why), error.map(|error| lead < error.mean));
        }
    }

    /// How much longer the other's step is, as a share of its own.
    pub(super) fn lead_over(&self, other: &Self) -> f64 {
        other.step_time_ns.as_seconds() / self.step_time_ns.as_seconds() - 1.0
    }

    /// The part of the step on which it saves the most, and the one on which it loses the most.
    pub(super) fn why_beats(&self, other: &Self) -> String {
        let theirs: BTreeMap<_, _> = other.speed.time.parts().into_iter().collect();
        let parts = self.speed.time.parts();
        let largest = |gap: fn(Nanos, Nanos) -> Nanos| {
            let gaps = parts.iter().map(|(name, own)| (gap(*own, theirs[name]), *name));
            gaps.max().filter(|(gap, _)| *gap > self.step_time_ns / 1000)
        };
        match (largest(|own, theirs| theirs - own), largest(|own, theirs| own - theirs)) {
            (Some((saved, on)), Some((lost, to))) => {
                format!("it spends {saved} less on {on}, though {lost} more on {to}")
            }
            (Some((saved, on)), None) => format!("it spends {saved} less on {on}"),
            _ if self.peak_memory_bytes < other.peak_memory_bytes => "it is as fast, and takes less memory".into(),
            _ => "they hardly differ".into(),
        }
    }
}

/// A job's parallel sizes, in the short forms that Megatron's users write.
pub(super) fn sizes(job: &Job) -> String {
    let has_own_expert_size = job.expert_tensor_parallel != job.tensor_parallel;
    let sizes = [
        ("TP", job.tensor_parallel, false),
        ("CP", job.context_parallel, false),
        ("PP", job.pipeline_parallel, false),
        ("VPP", job.chunks, false),
        ("EP", job.expert_parallel, false),
        ("ETP", job.expert_tensor_parallel, has_own_expert_size),
        ("DP", job.data_parallel, true),
    ];
    let is_shown = |(name, size, always): &(&str, u32, bool)| *always || (*size > 1 && *name != "ETP");
    sizes.into_iter().filter(is_shown).map(|(name, size, _)| format!("{name} {size}")).collect::<Vec<_>>().join(", ")
}

/// The rest of what was searched.
pub(super) fn settings(job: &Job, schedule: Option<&str>) -> String {
    let words = [
        Some(format!("microbatch size {}", job.microbatch_size)),
        schedule.filter(|_| job.pipeline_parallel > 1).map(String::from),
        Some(match job.sharding {
            Sharding::None => "no sharding".into(),
            Sharding::Optimizer => "distributed optimizer".into(),
            Sharding::Full => "FSDP".into(),
        }),
        (job.recompute != Recompute::None).then(|| format!("{} recomputation", job.recompute)),
        job.tp_overlap.then(|| "TP overlap".into()),
        job.ep_overlap.then(|| "EP overlap".into()),
        (!job.compile).then(|| "not compiled".into()),
    ];
    words.into_iter().flatten().collect::<Vec<String>>().join(", ")
}
