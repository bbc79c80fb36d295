//! `capture`: record what a PyTorch script communicates, and check it.
//!
//! The Python package runs the script and prints a program (`python/debubble/_capture`). The rest is `check`.

mod recorder;

use std::path::PathBuf;

use debubble_sim::Nanos;

use crate::check::{CheckReport, repair};
use crate::command::Command;
use crate::error::{Error, Result};
use crate::files::{self, Files, Input};
use crate::monitor::Monitor;
use crate::schedule::program_file;
use crate::spec::{at_least_one, required, spec};
use crate::verdict::AssumptionSpec;
use recorder::Recording;

/// Each rank is a process with PyTorch in it.
const MOST_RANKS: u32 = 256;

spec! {
    /// Record what a PyTorch script communicates, with no GPU, and check it.
    pub struct CaptureSpec in "Capture" {
        /// A script that was written for torchrun
        script: Option<PathBuf> as "SCRIPT",
        /// The script's own arguments
        args: Vec<String> as "ARG",
        /// The number of ranks, up to 256. Defaults to 2
        nproc | nproc_per_node: Option<u32> where is_rank_count,
        /// Run SCRIPT as a module, as `python -m` does
        module: bool,
        /// The Python that has PyTorch and the debubble package. Defaults to the one on the path
        python: Option<PathBuf>,
        /// Stop each rank after so many optimizer steps. Without a finding, the verdict is then inconclusive
        max_steps: Option<u32> where at_least_one,
        /// Stop each rank after so many communication calls. Defaults to 50000
        max_calls: Option<u32> where at_least_one,
        /// Stop the script after this long. Defaults to 300s
        time_limit | timeout: Option<Nanos>,
        /// Name the calls to move or to batch
        fix: bool,
        /// Keep the recorded program in this .json file
        output: Option<PathBuf>,
        /// What it is checked under. Channels are always cold, as in NCCL.
        assumptions: AssumptionSpec,
    }
}

fn is_rank_count(count: &u32) -> Result<(), String> {
    if (1..=MOST_RANKS).contains(count) { Ok(()) } else { Err(format!("it must be from 1 to {MOST_RANKS}")) }
}

impl CaptureSpec {
    /// A script on so many ranks, with no other options.
    pub fn new(script: impl Into<PathBuf>, nproc: u32) -> Self {
        Self { script: Some(script.into()), nproc: Some(nproc), ..Self::default() }
    }

    fn resolve(&self, files: &Files) -> Result<Recording> {
        let script = required(&self.script, "script")?;
        if !self.module {
            files.read_bytes(&script.into())?;
        }
        if self.assumptions.memory_limit.is_some() {
            return Err(Error::in_field("memory_limit", "capture records no memory"));
        }
        if let Some(output) = &self.output {
            files.reserve(output)?;
            if files::ending(output).is_some_and(|ending| ending != "json") {
                return Err(Error::at(
                    output.display(),
                    "a program's name must end in .json; `debubble check` draws it",
                ));
            }
        }
        Ok(Recording {
            python: self.python.clone(),
            script: script.to_str().ok_or_else(|| Error::in_field("script", "this is not valid UTF-8"))?.into(),
            is_module: self.module,
            args: self.args.clone(),
            nproc: self.nproc.unwrap_or(2),
            max_calls: self.max_calls.unwrap_or(50_000),
            max_steps: self.max_steps,
            time_limit_s: self.time_limit.map_or(300.0, |limit| limit.0 as f64 / 1e9),
        })
    }
}

impl Command for CaptureSpec {
    type Report = CheckReport;

    /// It has processes to end.
    fn finishes_on_stop(&self) -> bool {
        true
    }

    fn execute(&self, monitor: &dyn Monitor) -> Result<CheckReport> {
        let (files, checks) = (Files::default(), self.assumptions.resolve());
        let recording = self.resolve(&files)?;
        let text = recording.run(monitor)?;
        self.output.iter().try_for_each(|path| files.write(path, |out| out.write_all(text.as_bytes())))?;
        let schedule = program_file(&Input::text(format!("the capture of {}", recording.script), ""), text)?;
        let report = if self.fix { repair(&schedule, checks, None, &files)? } else { checks.check(&schedule)?.into() };
        files.commit().map(|()| report)
    }
}
