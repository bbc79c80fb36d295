//! `debubble replay`.

pub mod layers;
mod result;
pub mod saved;
pub mod train;
pub mod transport;

use std::path::{Path, PathBuf};

use debubble_gpu::{Calibration, Observation, Optimizer};
use debubble_sim::{Graph, Timeline};

use crate::draw::{DrawArgs, check_differs, check_not_input, check_writable};
use crate::error::{Error, Result, Status};
use crate::files;
use crate::schedule::ScheduleArgs;
use layers::LayerJob;
pub use result::Behaviour;
use result::Outcome;
use saved::Timelines;
use train::TrainJob;
use transport::TransportArgs;

const RUNS: u32 = 3;

/// Run a schedule on the GPU and hold the result against the simulation
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble replay 1f1b -p 4 -m 8 --transfer-time 100us -o replay.svg
  debubble replay zb-v -p 4 -m 8 --compute layers --save run.json
  debubble replay dualpipe --compute train --optimizer adam --steps 5
  debubble replay hangs.csv --allow-unsafe --via nccl")]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArgs,
    /// What a compute op runs
    #[arg(long, value_enum, default_value_t, help_heading = "Replay")]
    compute: Compute,
    /// Run the step this many times, and report the run with the median step time. In training, each run is a step
    /// [default: 3, or 1 if times are not judged]
    #[arg(long, visible_alias = "steps", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000), help_heading = "Replay")]
    runs: Option<u32>,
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
    transport: TransportArgs,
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
    let Some(venue) = args.transport.venue()? else { return Ok(Status::Fine) };
    args.draw.validate_for(&args.schedule)?;
    if let Some(path) = &args.save {
        check_writable(path)?;
        check_not_input(path, &args.schedule.costs)?;
        check_differs(path, Path::new(&args.schedule.schedule))?;
    }
    let trains = matches!(args.compute, Compute::Train);
    train::check_options(trains, args.optimizer, args.runs.unwrap_or(RUNS))?;
    let layers = matches!(args.compute, Compute::Layers).then(|| LayerJob::new(&args.schedule)).transpose()?;
    let load = if trains { train::load } else { ScheduleArgs::load };
    let mut schedule = load(layers.as_ref().map_or(&args.schedule, |job| &job.args))?;
    schedule.warnings.extend(args.schedule.costs.contention_left_out("a replay"));
    let judge = args.transport.judge();
    let judgement = judge.judge(&schedule, &Graph::new(&schedule.program, judge.assumptions()).simulate())?;
    judgement.print_warnings();
    if judgement.status() != Status::Fine && !args.allow_unsafe {
        if args.json { files::print_json(&judgement.json()) } else { files::print(|out| judgement.write_text(out)) }?;
        return Err(Error::new(Status::Unsafe, "the schedule is unsafe, so it was not run; --allow-unsafe runs it"));
    }

    let train =
        trains.then(|| TrainJob::new(&args.schedule, &schedule, args.optimizer.unwrap_or_default())).transpose()?;
    let compute = match (&layers, &train) {
        (Some(job), _) => job.compute(),
        (_, Some(job)) => job.compute(),
        _ => debubble_gpu::Compute::Timed,
    };
    let is_safe = judgement.status() == Status::Fine;
    let mut transport = args.transport.open(venue, &schedule.program, is_safe)?;

    // The prediction is complete before the program first runs.
    let untimed = args.transport.untimed(&transport, &schedule.program, &compute, is_safe);
    let mut calibration = match untimed {
        None => transport.runner().calibrate(&schedule.program, &compute)?,
        Some(_) => Calibration::default(),
    };
    let (judgement, as_run) = match &layers {
        Some(job) => {
            schedule = job.predicted(&job.measure(transport.runner(), schedule.program.worker_count())?)?;
            calibration = layers::beside_measured_links(calibration);
            let judgement = judge.judge(&schedule, &Graph::new(&schedule.program, judge.assumptions()).simulate())?;
            (judgement, schedule.program.clone())
        }
        None if untimed.is_some() => (judgement, schedule.program.clone()),
        None => (judgement, transport.as_run(&schedule.program, &calibration)?),
    };
    let graph = Graph::new(&schedule.program, judge.assumptions());
    let graph_as_run = Graph::new(&as_run, judge.assumptions());
    let predicted = debubble_sim::internal::Timing::from(calibration.overhead).simulate(&graph_as_run);

    let count = args.runs.unwrap_or(if untimed.is_some() && !trains { 1 } else { RUNS });
    let runs = transport.runner().run(&schedule.program, &compute, count)?;
    let (gpu, ranks) = (transport.runner().gpu_name().to_owned(), transport.layout().cloned());
    let unsized_bytes = transport.unsized_bytes(&schedule.program, &compute);
    drop(transport);
    let seen = median_or_faulty(&runs);
    let measured = Timeline::from_spans(&graph, seen.spans.iter().copied());
    let outcome = Outcome {
        args,
        schedule: &schedule,
        judgement: &judgement,
        gpu: &gpu,
        ranks,
        unsized_bytes,
        untimed,
        calibration,
        predicted: &predicted,
        measured: &measured,
        seen,
        step_times: runs.iter().map(Observation::step_time).collect(),
        training: train.map_or(Ok(None), |job| job.judge(&schedule.program, &runs))?,
    };
    if args.json { files::print_json(&outcome.json()) } else { files::print(|out| outcome.write_text(out)) }?;

    let (title, gpu) = (&schedule.title, &gpu);
    let timelines = Timelines { title, gpu, predicted: &predicted, measured: &measured, cycle: judgement.cycle() };
    if let Some(path) = &args.save {
        timelines.save(path, &outcome.json())?;
    }
    timelines.draw(&args.draw)?;
    if let Some(failure) = seen.failure.as_ref().filter(|_| is_safe) {
        return Err(Error::new(Status::NoGpu, failure));
    }
    Ok(if outcome.agrees() { judgement.status() } else { Status::Unsafe })
}

pub fn median_or_faulty(runs: &[Observation]) -> &Observation {
    let mut by_time: Vec<&Observation> = runs.iter().collect();
    by_time.sort_by_cached_key(|run| run.step_time());
    runs.iter().find(|run| went_wrong(run)).unwrap_or(by_time[by_time.len() / 2])
}

fn went_wrong(run: &Observation) -> bool {
    !run.stuck.is_empty() || !run.wrong_messages.is_empty()
}
