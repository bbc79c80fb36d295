//! `validate`: replay a fixed suite, and report how far to trust the simulation on this GPU.
//!
//! Unlike other commands, it replaces its files after each step, so that an interrupted run loses nothing.

mod gradients;
mod report;
mod score;
mod text;
mod timing;
mod verdicts;

use std::path::{Path, PathBuf};
use std::time::Instant;

use debubble_gpu::{Backend, Caller, CopyBackend, NcclBackend, Rendezvous};

pub use gradients::TrainingCase;
pub(crate) use report::FORMAT;
pub use report::{SkippedStep, ValidateReport};
pub use timing::{StageSplit, TimingCase, TimingGroup};
pub use verdicts::VerdictCase;

use crate::command::{Command, Report};
use crate::error::{Error, ErrorKind, Result};
use crate::files::Files;
use crate::gpu;
use crate::monitor::{Monitor, Progress};
use crate::replay::Via;
use crate::spec::{choices, spec};

const RESULT: &str = "result.json";
const REPORT: &str = "report.md";
const PLOT: &str = "timing.svg";

const COPY_WORKERS: [usize; 3] = [2, 4, 8];
const NCCL_WORKERS: usize = 2;

spec! {
    /// Replay a fixed suite, and report how far to trust the simulation on this GPU.
    pub struct ValidateSpec in "Output" {
        /// The folder for result.json, report.md and timing.svg. Defaults to validation
        output: Option<PathBuf> as "FOLDER",
        /// Run only these parts. Defaults to all three, which take a few minutes
        only: Vec<ValidationPart>,
    }
}

choices! {
    /// A part of the suite.
    pub enum ValidationPart as "PART,..." {
        /// Whether NCCL hangs or delivers wrong messages where the checker says so
        Verdicts = "verdicts",
        /// Whether schedules train to the same parameters as one device
        Gradients = "gradients",
        /// Whether a latency table predicts the step time of real layers
        Timing = "timing",
    }
}

impl Command for ValidateSpec {
    type Report = ValidateReport;

    fn finishes_on_stop(&self) -> bool {
        true
    }

    fn execute(&self, monitor: &dyn Monitor) -> Result<ValidateReport> {
        let (folder, files) = (self.output.as_deref().unwrap_or("validation".as_ref()), Files::default());
        if folder.exists() && !folder.is_dir() {
            return Err(Error::at(folder.display(), "this is a file; -o names a folder for the result and the report"));
        }
        gpu::with_caller(monitor, |caller| {
            let mut copies = CopyBackend::open(caller)?;
            std::fs::create_dir_all(folder).map_err(|error| Error::at(folder.display(), error))?;
            [RESULT, REPORT, PLOT].iter().try_for_each(|name| files.reserve(&folder.join(name)))?;
            let report = ValidateReport::new(copies.gpu_name(), folder.join(REPORT));
            let mut suite = Suite { folder, files, monitor, began: Instant::now(), report };
            suite.run(&mut copies, caller, |part| self.only.is_empty() || self.only.contains(&part))?;
            Ok(suite.report)
        })
    }
}

struct Suite<'a> {
    folder: &'a Path,
    files: Files,
    monitor: &'a dyn Monitor,
    began: Instant,
    report: ValidateReport,
}

impl Suite<'_> {
    fn run(
        &mut self,
        copies: &mut CopyBackend<'_>,
        caller: Caller<'_>,
        wants: impl Fn(ValidationPart) -> bool,
    ) -> Result<()> {
        let monitor = self.monitor;
        if wants(ValidationPart::Gradients) {
            self.step("training", |report| gradients::run(copies).map(|cases| report.gradients = cases))?;
        }
        if wants(ValidationPart::Timing) {
            for workers in COPY_WORKERS {
                self.step(&format!("timing on {workers} workers, by copies"), |report| {
                    timing::run(copies, Via::Copy, workers, monitor).map(|group| report.timing.push(group))
                })?;
            }
            self.step(&format!("timing on {NCCL_WORKERS} workers, by NCCL"), |report| {
                let mut nccl = NcclBackend::open(caller, Rendezvous::default(), Some(NCCL_WORKERS))?;
                timing::run(&mut nccl, Via::Nccl, NCCL_WORKERS, monitor).map(|group| report.timing.push(group))
            })?;
        }
        if wants(ValidationPart::Verdicts) {
            self.step("verdicts against NCCL", |report| verdicts::run(caller).map(|cases| report.verdicts = cases))?;
        }
        Ok(())
    }

    /// A step that fails is recorded, and the others go on. While a step runs, the files call it interrupted.
    fn step(&mut self, name: &str, run: impl FnOnce(&mut ValidateReport) -> Result<()>) -> Result<()> {
        self.monitor.note(&format!("[{:>3} s] {name}", self.began.elapsed().as_secs()));
        self.monitor.progress(&Progress::new(name));
        self.report.not_run.push(SkippedStep { step: name.into(), cause: "it was interrupted".into() });
        self.save()?;
        self.report.not_run.pop();
        match run(&mut self.report) {
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
            Err(error) => {
                self.monitor.note(&format!("error: {error}"));
                self.report.not_run.push(SkippedStep { step: name.into(), cause: error.to_string() });
            }
            Ok(()) => {}
        }
        self.save()
    }

    fn save(&mut self) -> Result<()> {
        self.report.duration_s = self.began.elapsed().as_secs();
        let Self { folder, files, report, .. } = &*self;
        files.write(&folder.join(RESULT), |out| report.write_json(out))?;
        if !report.timing.is_empty() {
            files.write(&folder.join(PLOT), |out| report.write_plot(out))?;
        }
        files.write(&folder.join(REPORT), |out| report.write_markdown(PLOT, out))?;
        files.commit()
    }
}
