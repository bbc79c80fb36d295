//! Pricing the causes, and all that is said about a job.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use debubble_sim::{Nanos, ProgramError, Warning, WorkerId};
use serde::Serialize;

use super::causes::{self, CauseKind, Suspect};
use super::clocks::Clocks;
use super::job::{Job, Kind};
use super::replay::{Change, Replay};
use super::schedules::{self, OtherSchedule};
use super::statistics::{means, median, ratio, sums};
use super::timeline::{self, ReplayedStep};
use super::waits;
use crate::profiler::{Trace, TraceError, nanos, warnings};

/// What gains less than this share of the step is left out.
const LEAST_GAIN: f64 = 0.01;

/// Why a job's step takes as long as it does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The mean step, replayed from the recorded times.
    #[serde(rename = "step_time_ns")]
    pub step_time: Nanos,
    /// The mean step as the traces show it, to check the replay by.
    #[serde(rename = "recorded_step_time_ns")]
    pub recorded_step_time: Nanos,
    /// The replayed step with each kind of action at its mean time on every rank and microbatch.
    #[serde(rename = "even_step_time_ns")]
    pub even_step_time: Nanos,
    /// The replayed step with all causes removed.
    #[serde(rename = "cured_step_time_ns")]
    pub cured_step_time: Nanos,
    /// What the step would gain if messages and collectives took no time once all their members had come.
    #[serde(rename = "communication_ns")]
    pub communication: Nanos,
    /// The largest first.
    pub causes: Vec<Cause>,
    /// Those that would be faster.
    pub other_schedules: Vec<OtherSchedule>,
    /// The workers of one pipeline.
    pub workers: u32,
    /// The profiler's numbers of the steps that were replayed, or their places.
    pub steps: Vec<u64>,
    /// Each traced rank.
    pub ranks: Vec<RankSlowness>,
    /// What the traces lack, and what to record.
    pub warnings: Vec<Warning>,
}

/// One reason for a slow step.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cause {
    /// Its kind.
    pub kind: CauseKind,
    /// What the step would gain with this cause alone removed.
    #[serde(rename = "cost_ns")]
    pub cost: Nanos,
    /// The ranks that have it, the worst first.
    pub ranks: Vec<WorkerId>,
    /// Their hosts, if the traces name them.
    pub hosts: Vec<String>,
    /// What is wrong, in a line.
    pub message: String,
    /// The figures that show it.
    pub evidence: Vec<String>,
    /// What to do.
    pub cure: Cure,
}

/// What to do about a cause.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cure {
    /// The advice.
    pub message: String,
    /// What the step would gain by it.
    #[serde(rename = "gain_ns")]
    pub gain: Nanos,
    /// For a new split, the layers of each stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Vec<u32>>,
}

/// One traced rank.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RankSlowness {
    /// Its rank in the job.
    pub rank: WorkerId,
    /// Its place in its pipeline.
    pub worker: u32,
    /// Its machine, if its trace names it.
    pub host: Option<String>,
    /// In each step, how long it computed or waited for its host, against the job's median.
    pub slowness: Vec<f64>,
}

/// The replayed traces of one job.
pub struct Stragglers {
    /// What they show.
    pub diagnosis: Diagnosis,
    job: Job,
    replay: Replay,
    cures: Change,
}

impl Stragglers {
    /// Replays the traces of one job. With the model's `layers`, a new split is given in whole layers.
    pub fn new(traces: Vec<Trace>, layers: Option<u32>) -> Result<Self, TraceError> {
        let job = Job::new(traces)?;
        let clocks = Clocks::of(&job);
        let mut replay = waits::explain(&job, &clocks);
        let dropped_waits = replay.sort();
        let step = replay.mean_step(&Change::default());
        let gain = |change: &Change| step - replay.mean_step(change);
        let is_large = |gain: f64| gain > 0.0 && gain >= LEAST_GAIN * step;

        let mut suspects = causes::suspects(&job, &replay, layers);
        suspects.retain(|suspect| is_large(gain(&suspect.change)));
        let cures = suspects.iter().fold(Change::default(), |cures, suspect| cures.and(&suspect.change));
        let mut causes: Vec<Cause> = suspects.into_iter().map(|suspect| price(&job, suspect, &gain)).collect();
        causes.sort_by_key(|cause| Reverse(cause.cost));
        let mut other_schedules = schedules::others(&job, &replay).unwrap_or_default();
        other_schedules.retain(|other| is_large(other.gain.as_seconds() * 1e6));

        let recorded = clocks.mean_step(&job);
        let untraced = gain(&Change { drops_untraced: true, ..Change::default() });
        let mut warnings = warnings::about_traces(&job.layout);
        warnings.extend(
            [
                few_ranks(&job, Some(untraced).filter(|gain| is_large(*gain))),
                few_steps(&job),
                poor_fit(step, recorded, dropped_waits),
            ]
            .into_iter()
            .flatten(),
        );
        let diagnosis = Diagnosis {
            step_time: nanos(step),
            recorded_step_time: nanos(recorded),
            even_step_time: nanos(replay.mean_step(&even(&job))),
            cured_step_time: nanos(replay.mean_step(&cures)),
            communication: nanos(gain(&Change { transfers: vec![0.0; replay.transfers.len()], ..Change::default() })),
            causes,
            other_schedules,
            workers: job.layout.workers,
            steps: job.steps.iter().map(|step| step.number).collect(),
            ranks: slowness(&job, &replay),
            warnings,
        };
        Ok(Self { diagnosis, job, replay, cures })
    }

    /// The number of the step that the cures shorten most, and that step as recorded and as cured.
    pub fn worst_step(&self) -> Result<(u64, [ReplayedStep; 2]), ProgramError> {
        let (job, replay) = (&self.job, &self.replay);
        let (before, after) = (replay.step_times(&Change::default()), replay.step_times(&self.cures));
        let step =
            (0..before.len()).max_by(|a, b| (before[*a] - after[*a]).total_cmp(&(before[*b] - after[*b]))).unwrap_or(0);
        let draw = |change| timeline::of(job, replay, change, step);
        Ok((job.steps[step].number, [draw(&Change::default())?, draw(&self.cures)?]))
    }

    /// About `count` workers of [`Self::worst_step`]: whole pipelines, and first those that have the causes.
    pub fn workers_to_draw(&self, count: usize) -> Vec<WorkerId> {
        let places = &self.job.layout.places;
        let blamed = self.diagnosis.causes.iter().filter_map(|cause| cause.ranks.first());
        let blamed = blamed.filter_map(|rank| places.iter().find(|place| place.rank == rank.0));
        let replicas: indexmap::IndexSet<u32> = blamed.chain(places).map(|place| place.replica).collect();
        let shown: BTreeSet<u32> =
            replicas.into_iter().take((count / self.job.layout.workers as usize).max(1)).collect();
        (0..)
            .zip(places)
            .filter(|(_, place)| shown.contains(&place.replica))
            .map(|(worker, _)| WorkerId(worker))
            .collect()
    }
}

fn price(job: &Job, suspect: Suspect, gain: &dyn Fn(&Change) -> f64) -> Cause {
    let hosts: indexmap::IndexSet<&String> =
        suspect.ranks.iter().filter_map(|rank| job.layout.traces[*rank].host.as_ref()).collect();
    let (cost, (layout, split)) = (nanos(gain(&suspect.change)), suspect.split.unzip());
    Cause {
        kind: suspect.kind,
        cost,
        ranks: suspect.ranks.iter().map(|rank| WorkerId(job.place(*rank).rank)).collect(),
        hosts: hosts.into_iter().cloned().collect(),
        message: suspect.message,
        evidence: suspect.evidence,
        cure: Cure { message: suspect.cure, gain: split.map_or(cost, |split| nanos(gain(&split))), layout },
    }
}

fn even(job: &Job) -> Change {
    let kinds = means(job.passes.iter().map(|pass| (pass.kind, pass.busy)));
    let factor =
        |pass: &super::job::Pass| if pass.kind == Kind::Other { 1.0 } else { ratio(kinds[&pass.kind], pass.busy) };
    Change::of_compute(job.passes.iter().map(factor).collect())
}

fn slowness(job: &Job, replay: &Replay) -> Vec<RankSlowness> {
    let idle = replay.host_idle(job.passes.len());
    let times = sums(job.passes.iter().zip(idle).map(|(pass, idle)| ((pass.rank, pass.step), pass.busy + idle)));
    let typical = median(times.values().copied()).unwrap_or(0.0);
    let rounded = |time: f64| (1000.0 * ratio(time, typical)).round() / 1000.0;
    let of_rank = |rank| RankSlowness {
        rank: WorkerId(job.place(rank).rank),
        worker: job.place(rank).worker,
        host: job.layout.traces[rank].host.clone(),
        slowness: (0..job.steps.len()).map(|step| rounded(times[&(rank, step)])).collect(),
    };
    job.ranks().map(of_rank).collect()
}

/// `untraced` is what waiting for the other ranks is seen to cost.
fn few_ranks(job: &Job, untraced: Option<f64>) -> Option<Warning> {
    let (given, world) =
        (job.ranks().len(), job.layout.traces.iter().filter_map(|trace| trace.world_size).max().unwrap_or(0) as usize);
    let waiting =
        untraced.map(|time| format!("; waiting for their messages costs {} a step", nanos(time))).unwrap_or_default();
    let traced = match given {
        _ if given < world => format!("the traces are of {given} of the job's {world} ranks"),
        _ if untraced.is_some() => "some stages have no trace".into(),
        _ => return None,
    };
    let advice = "A fault on the others cannot be found, and waiting for them in a collective counts as communication; profile every rank to be sure";
    Some(Warning::new("missing_ranks", format!("{traced}{waiting}. {advice}")))
}

fn few_steps(job: &Job) -> Option<Warning> {
    let message = "the traces hold one step, so a lasting fault looks like a passing one; profile three steps or more, with profiler.step() after each";
    (job.steps.len() == 1).then(|| Warning::new("one_step", message))
}

fn poor_fit(replayed: f64, recorded: f64, dropped_waits: usize) -> Option<Warning> {
    const LARGEST_ERROR: f64 = 0.05;
    let message = format!(
        "the replay takes {} and the recorded step {}, and {dropped_waits} waits contradict others, so the costs are rough; \
         check that the traces are of the same steps of one job",
        nanos(replayed),
        nanos(recorded)
    );
    (dropped_waits > 0 || (replayed - recorded).abs() > LARGEST_ERROR * recorded)
        .then(|| Warning::new("poor_fit", message))
}
