//! `debubble export`.

use std::path::PathBuf;

use debubble_schedules::{PyTorchVersion, Transfers};
use debubble_sim::Nanos;

use crate::error::{Error, Result, Status};
use crate::files;
use crate::judge::JudgeArgs;
use crate::schedule::{Schedule, ScheduleArgs, task_graph};

/// Write a schedule in another format
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble export zb-v -p 4 -m 16 --to pytorch -o schedule.csv
  debubble export interleaved --transfer-time 200us --transfers tuned --to pytorch-2.11-comms
  debubble export 1f1b -p 2 -m 2 --to program")]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArgs,
    #[command(flatten)]
    judge: JudgeArgs,
    /// The format
    #[arg(long, value_name = "FORMAT", ignore_case = true, help_heading = "Output")]
    to: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Write it even if it is unsafe
    #[arg(long, help_heading = "Output")]
    allow_unsafe: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// debubble's own form: every op of every worker
    Program,
    /// A compute_only CSV, for any PyTorch and for torchtitan. PyTorch places its transfers
    Pytorch,
    /// A compute_comms CSV for PyTorch 2.11, with its own sends and receives
    #[value(name = "pytorch-2.11-comms")]
    Comms2_11,
    /// The same for PyTorch 2.16, with its waits
    #[value(name = "pytorch-2.16-comms")]
    Comms2_16,
    /// A task graph
    Graph,
    /// Each actor's order of READ, COMPUTE and WRITE
    Order,
}

pub fn run(args: &Args) -> Result<Status> {
    let schedule = args.schedule.load()?;
    if let Some(warning) = args.schedule.costs.contention_left_out("an exported schedule") {
        files::print_note(format_args!("warning: {}", warning.message));
    }
    let judged = || args.admit(&schedule, "the schedule");
    let path = args.output.as_deref();
    match args.to {
        Format::Program => judged().and_then(|_| files::write_or_print(path, |out| schedule.program.write_json(out))),
        Format::Graph => judged().and_then(|_| task_graph::write_graph(&schedule, &args.schedule, path)),
        Format::Order => judged().and_then(|_| task_graph::write_order(&schedule, &args.schedule, path)),
        Format::Pytorch => args.write_csv(schedule, None),
        Format::Comms2_11 => args.write_csv(schedule, Some(PyTorchVersion::V2_11)),
        Format::Comms2_16 => args.write_csv(schedule, Some(PyTorchVersion::V2_16)),
    }?;
    Ok(Status::Fine)
}

impl Args {
    /// Refuses what is unsafe, unless told not to. Gives the step time of what is safe.
    fn admit(&self, schedule: &Schedule, what: &str) -> Result<Option<Nanos>> {
        let graph = self.judge.graph(schedule);
        let timeline = schedule.simulate(&graph);
        let judgement = self.judge.judge(schedule, &timeline)?;
        judgement.print_warnings();
        if judgement.status() == Status::Fine {
            return Ok(Some(timeline.step_time()));
        }
        if self.allow_unsafe {
            files::print_note(format_args!("warning: {what} is unsafe; `debubble check` says why"));
            return Ok(None);
        }
        let mut verdict = Vec::new();
        judgement.write_text(&mut verdict).map_err(Error::input)?;
        files::print_note(String::from_utf8_lossy(&verdict));
        Err(Error::new(
            Status::Unsafe,
            format_args!("{what} is unsafe, so nothing was written; --allow-unsafe writes it anyway"),
        ))
    }

    /// Writes a `compute_comms` file for a release of PyTorch, or else a `compute_only` one.
    fn write_csv(&self, mut schedule: Schedule, comms: Option<PyTorchVersion>) -> Result<()> {
        let Some(loaded) = &schedule.pipeline else {
            let advice = "PyTorch's CSV holds only pipelines, and this is none; try --to program";
            return Err(Error::at(&self.schedule.schedule, advice));
        };
        loaded.pipeline.fits_pytorch().map_err(Error::input)?;
        let placed = match (comms, &loaded.placed, &self.schedule.pipeline.transfers) {
            (None, ..) => loaded.pipeline.placed_by_pytorch(),
            (Some(version), Some(placed), _) => placed.for_pytorch(version),
            (Some(version), None, None) => loaded.pipeline.placed_by_pytorch().for_pytorch(version),
            (Some(version), None, Some(_)) => {
                loaded.pipeline.place(&loaded.costs, loaded.lowering).map_err(Error::input)?.for_pytorch(version)
            }
        };

        // What PyTorch will run may differ from what was loaded, so both are judged.
        let mut step_time = self.admit(&schedule, "the schedule")?;
        drop(std::mem::take(&mut schedule.program));
        if step_time.is_some() {
            let program = placed.to_program(&loaded.costs, loaded.lowering).map_err(Error::input)?;
            let mut in_pytorch = Schedule::new(schedule.title.clone(), program);
            in_pytorch.knows_activations = schedule.knows_activations;
            in_pytorch.timing = schedule.timing.clone();
            step_time = self.admit(&in_pytorch, "the file, as PyTorch would run it,")?;
        }

        let text = if comms.is_some() { placed.to_csv() } else { loaded.pipeline.to_csv() }.map_err(Error::input)?;
        files::write_or_print(self.output.as_deref(), |out| out.write_all(text.as_bytes()))?;
        if loaded.pipeline.is_inference() {
            files::print_note("warning: PyTorch refuses to load a file that has no backward");
        }
        if let Some(step_time) = step_time {
            let how = if comms.is_some() { "runs this file as written" } else { "places this file's transfers itself" };
            let communicators = loaded.communicators(Transfers::PyTorch);
            files::print_note(format_args!(
                "PyTorch {how}: a step takes {step_time} with these costs, on {communicators}"
            ));
        }
        Ok(())
    }
}
