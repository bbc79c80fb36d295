//! `debubble validate`.

mod gradients;
pub mod record;
pub mod report;
mod score;
mod timing;
mod verdicts;

use std::path::{Path, PathBuf};
use std::time::Instant;

use debubble_gpu::{Backend, CopyBackend, NcclBackend, Rendezvous};

use crate::commands::replay::transport::Via;
use crate::draw::check_writable;
use crate::error::{Error, Result, Status};
use crate::files;
use record::{NotRun, Record};

const RESULT: &str = "result.json";
const REPORT: &str = "report.md";
const PLOT: &str = "timing.svg";

const COPY_WORKERS: [usize; 3] = [2, 4, 8];
const NCCL_WORKERS: usize = 2;

/// Replay a fixed suite, and report how far to trust the simulation on this GPU
///
/// It holds verdicts against real NCCL, trained parameters against one device's, and predicted
/// against measured step times of real transformer layers. It takes a few minutes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  debubble validate
  debubble validate --only timing -o h100
  debubble plot h100/result.json -o timing.svg")]
pub struct Args {
    /// The folder for result.json, report.md and timing.svg
    #[arg(short, long, value_name = "FOLDER", default_value = "validation")]
    output: PathBuf,
    /// Run only these parts [default: all three]
    #[arg(long, value_name = "PART,...", value_delimiter = ',')]
    only: Vec<Part>,
    /// Print the result file in place of the summary
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// Whether NCCL hangs or mixes up messages where the checker says so
    Verdicts,
    /// Whether schedules train to the parameters of one device
    Gradients,
    /// Whether a table predicts the step time of real layers
    Timing,
}

pub fn run(args: &Args) -> Result<Status> {
    let folder = &args.output;
    if folder.exists() && !folder.is_dir() {
        return Err(Error::at(folder.display(), "this is a file; -o names a folder for the result and the report"));
    }
    let mut rig = CopyBackend::open(crate::commands::gpu::caller())?;
    std::fs::create_dir_all(folder).map_err(|error| Error::at(folder.display(), error))?;
    [RESULT, REPORT, PLOT].iter().try_for_each(|name| check_writable(&folder.join(name)))?;

    let mut suite = Suite { folder, began: Instant::now(), record: Record::new(rig.gpu_name()) };
    let wants = |part| args.only.is_empty() || args.only.contains(&part);
    if wants(Part::Gradients) {
        suite.step("training", |record| gradients::run(&mut rig).map(|cases| record.gradients = cases))?;
    }
    if wants(Part::Timing) {
        for workers in COPY_WORKERS {
            suite.step(&format!("timing on {workers} workers, by copies"), |record| {
                timing::run(&mut rig, Via::Copy, workers).map(|bench| record.timing.push(bench))
            })?;
        }
        suite.step(&format!("timing on {NCCL_WORKERS} workers, by NCCL"), |record| {
            let mut ranks =
                NcclBackend::open(crate::commands::gpu::caller(), Rendezvous::default(), Some(NCCL_WORKERS))?;
            timing::run(&mut ranks, Via::Nccl, NCCL_WORKERS).map(|bench| record.timing.push(bench))
        })?;
    }
    if wants(Part::Verdicts) {
        suite.step("verdicts against NCCL", |record| verdicts::run().map(|cases| record.verdicts = cases))?;
    }

    let record = suite.record;
    if args.json { files::print_json(&record) } else { files::print(|out| report::write_summary(&record, out)) }?;
    files::print_note(format_args!("the report is {}", folder.join(REPORT).display()));
    Ok(record.status())
}

struct Suite<'a> {
    folder: &'a Path,
    began: Instant,
    record: Record,
}

impl Suite<'_> {
    /// A step that fails is put on record, and the others go on. The files are whole after each, and
    /// say so if the run was cut off in one.
    fn step(&mut self, name: &str, run: impl FnOnce(&mut Record) -> Result<()>) -> Result<()> {
        files::print_note(format_args!("[{:>3} s] {name}", self.began.elapsed().as_secs()));
        self.record.not_run.push(NotRun { step: name.into(), cause: "it was interrupted".into() });
        self.save()?;
        self.record.not_run.pop();
        if let Err(error) = run(&mut self.record) {
            files::print_note(format_args!("error: {error}"));
            self.record.not_run.push(NotRun { step: name.into(), cause: error.to_string() });
        }
        self.save()
    }

    fn save(&mut self) -> Result<()> {
        self.record.duration_s = self.began.elapsed().as_secs();
        let record = &self.record;
        files::write_file(&self.folder.join(RESULT), |out| record.write_json(out))?;
        if !record.timing.is_empty() {
            files::write_file(&self.folder.join(PLOT), |out| report::write_plot(record, out))?;
        }
        files::write_file(&self.folder.join(REPORT), |out| report::write_markdown(record, PLOT, out))
    }
}
