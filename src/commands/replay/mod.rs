//! `debubble replay`.

pub mod layers;
mod result;
pub mod saved;
pub mod train;

use std::path::{Path, PathBuf};

use debubble_gpu::{Observation, Optimizer, Rig, Runner};
use debubble_sim::{Graph, Timeline};

use crate::draw::{DrawArgs, check_differs, check_not_input, check_writable};
use crate::error::{Error, Result, Status};
use crate::files;
use crate::judge::JudgeArgs;
use crate::schedule::{Schedule, ScheduleArgs};
use layers::LayerJob;
use result::Outcome;
use saved::Timelines;
use train::TrainJob;

/// Run a schedule on the GPU and hold the result against the simulation
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble replay 1f1b -p 4 -m 8 --transfer-time 100us -o replay.svg
  debubble replay zb-v -p 4 -m 8 --compute layers --save run.json
  debubble replay dualpipe --compute train --optimizer adam --steps 5
  debubble replay hangs.csv --allow-unsafe")]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArgs,
    /// How messages travel
    #[arg(long, value_enum, default_value_t, help_heading = "Replay")]
    via: Via,
    /// What a compute op runs
    #[arg(long, value_enum, default_value_t, help_heading = "Replay")]
    compute: Compute,
    /// Run the step this many times, and report the run with the median step time. In training, each run is a step
    #[arg(long, visible_alias = "steps", value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000), help_heading = "Replay")]
    runs: u32,
    /// For --compute train: how the parameters are updated [default: sgd]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = train::optimizer_parser(), help_heading = "Replay")]
    optimizer: Option<Optimizer>,
    /// The error of the step time, in percent, beyond which the replay disagrees
    #[arg(long, value_name = "PERCENT", default_value_t = 5.0, value_parser = percent, help_heading = "Replay")]
    tolerance: f64,
    /// Run a schedule that fails the check, to see it fail
    #[arg(long, help_heading = "Replay")]
    allow_unsafe: bool,
    #[command(flatten)]
    draw: DrawArgs,
    /// Keep the result and both timelines, for `debubble plot` to draw without a GPU
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    save: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long, help_heading = "Output")]
    json: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Via {
    /// Kernels that copy within the GPU's memory
    #[default]
    Copy,
}

#[derive(Clone, Copy, Default, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Compute {
    /// A kernel that only takes time
    #[default]
    Timed,
    /// Transformer layers, which are profiled first
    Layers,
    /// A small network, whose parameters are checked
    Train,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%').parse().ok().filter(|value| *value >= 0.0).ok_or("write a percentage, such as 2.5")
}

pub fn run(args: &Args) -> Result<Status> {
    args.draw.validate_for(&args.schedule)?;
    if let Some(path) = &args.save {
        check_writable(path)?;
        check_not_input(path, &args.schedule.costs)?;
        check_differs(path, Path::new(&args.schedule.schedule))?;
    }
    let trains = matches!(args.compute, Compute::Train);
    train::check_options(trains, args.optimizer, args.runs)?;
    let layers = matches!(args.compute, Compute::Layers).then(|| LayerJob::new(&args.schedule)).transpose()?;
    let load = if trains { train::load } else { ScheduleArgs::load };
    let mut schedule = load(layers.as_ref().map_or(&args.schedule, |job| &job.args))?;
    schedule.warnings.extend(args.schedule.costs.contention_left_out("a replay"));
    let judge = JudgeArgs::default();
    let judgement = judge.judge(&schedule, &Graph::new(&schedule.program, judge.assumptions()).simulate())?;
    judgement.print_warnings();
    if judgement.status() != Status::Fine && !args.allow_unsafe {
        if args.json { files::print_json(&judgement.json()) } else { files::print(|out| judgement.write_text(out)) }?;
        return Err(Error::new(Status::Unsafe, "the schedule is unsafe, so it was not run; --allow-unsafe runs it"));
    }

    // The prediction is complete before the program first runs.
    let train =
        trains.then(|| TrainJob::new(&args.schedule, &schedule, args.optimizer.unwrap_or_default())).transpose()?;
    let mut runner = open(args.via, &schedule)?;
    let compute = match (&layers, &train) {
        (Some(job), _) => job.compute(),
        (_, Some(job)) => job.compute(),
        _ => debubble_gpu::Compute::Timed,
    };
    let mut calibration = runner.calibrate(&schedule.program, &compute)?;
    let judgement = match &layers {
        Some(job) => {
            schedule = job.priced(job.measure(&mut *runner, schedule.program.worker_count())?.table())?;
            calibration = layers::beside_measured_links(calibration);
            judge.judge(&schedule, &Graph::new(&schedule.program, judge.assumptions()).simulate())?
        }
        None => judgement,
    };
    let graph = Graph::new(&schedule.program, judge.assumptions());
    let mut as_run = schedule.program.clone();
    as_run.stretch_transfers(|transfer| calibration.copy_time(transfer)).map_err(Error::input)?;
    let graph_as_run = Graph::new(&as_run, judge.assumptions());
    let predicted = graph_as_run.simulate_with(&calibration.overhead);

    let runs = runner.run(&schedule.program, &compute, args.runs)?;
    let seen = median_or_faulty(&runs);
    let measured = Timeline::from_spans(&graph, seen.spans.iter().copied());
    let outcome = Outcome {
        args,
        schedule: &schedule,
        judgement: &judgement,
        gpu: runner.gpu_name(),
        calibration,
        predicted: &predicted,
        measured: &measured,
        seen,
        step_times: runs.iter().map(Observation::step_time).collect(),
        training: train.map_or(Ok(None), |job| job.judge(&schedule.program, &runs))?,
    };
    if args.json { files::print_json(&outcome.json()) } else { files::print(|out| outcome.write_text(out)) }?;

    let (title, gpu) = (&schedule.title, runner.gpu_name());
    let timelines = Timelines { title, gpu, predicted: &predicted, measured: &measured, cycle: judgement.cycle() };
    if let Some(path) = &args.save {
        timelines.save(path, &outcome.json())?;
    }
    timelines.draw(&args.draw)?;
    Ok(if outcome.agrees() { judgement.status() } else { Status::Unsafe })
}

fn open(via: Via, schedule: &Schedule) -> Result<Box<dyn Runner>> {
    match via {
        Via::Copy => {
            Rig::admits(&schedule.program)?;
            Ok(Box::new(Rig::open()?))
        }
    }
}

pub fn median_or_faulty(runs: &[Observation]) -> &Observation {
    let mut by_time: Vec<&Observation> = runs.iter().collect();
    by_time.sort_by_cached_key(|run| run.step_time());
    runs.iter().find(|run| went_wrong(run)).unwrap_or(by_time[by_time.len() / 2])
}

fn went_wrong(run: &Observation) -> bool {
    !run.stuck.is_empty() || !run.wrong_messages.is_empty()
}
