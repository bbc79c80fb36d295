//! `check`: the verdict alone, on a schedule or on Flight Recorder dumps.

mod dumps;
mod fix;
mod report;
mod script_repair;

pub use debubble_schedules::internal::Change;
pub(crate) use fix::repair;
pub use report::{CheckReport, Repair};

use crate::command::Command;
use crate::draw::DrawSpec;
use crate::error::{Error, Result};
use crate::files::{Files, Input};
use crate::monitor::Monitor;
use crate::schedule::{ScheduleSpec, is_built_in, no_effect};
use crate::spec::{Spec, required, spec};
use crate::verdict::{AssumptionSpec, Checks, Verdict};

spec! {
    /// Prove a schedule safe or show why it is not, or read a folder of Flight Recorder dumps.
    pub struct CheckSpec in "Output" {
        /// The schedule and its costs, or a folder of dumps.
        schedule: ScheduleSpec,
        /// What it is checked under.
        assumptions: AssumptionSpec,
        /// The pictures to write, or with `fix` the repaired file.
        draw: DrawSpec,
        /// Repair it by moving its transfers. --output then names the repaired file
        fix: bool,
    }
}

impl CheckSpec {
    /// A built-in, a file or a folder, with no options.
    pub fn new(schedule: impl Into<Input>) -> Self {
        Self { schedule: ScheduleSpec::new(schedule), ..Self::default() }
    }

    fn check_schedule(&self, checks: Checks, files: &Files) -> Result<Verdict> {
        let drawing = self.draw.resolve(files)?;
        let (schedule, _) = self.schedule.load_to_simulate(&drawing, checks.assumptions, files)?;
        if drawing.is_empty() {
            return checks.check(&schedule);
        }
        let graph = checks.graph(&schedule);
        let timeline = schedule.simulate(&graph);
        let verdict = checks.verdict(&schedule, &timeline)?;
        drawing.draw(checks.picture(&schedule.title, &timeline, &verdict), files)?;
        Ok(verdict)
    }

    fn repair(&self, checks: Checks, files: &Files) -> Result<CheckReport> {
        if let Some(field) = self.draw.timeline_option() {
            return Err(Error::in_field(field, "this is for a picture, and --fix writes the repaired file instead"));
        }
        let output = match &self.draw.output[..] {
            [] => None,
            [path] => files.reserve(path).map(|()| Some(path.as_path()))?,
            _ => return Err(Error::input("--fix writes one file; give -o once")),
        };
        repair(&self.schedule.load(checks.assumptions, files)?.0, checks, output, files)
    }

    fn check_dumps(&self, folder: &std::path::Path, checks: Checks, files: &Files) -> Result<Verdict> {
        if self.fix || !self.draw.given().is_empty() {
            return Err(Error::at(folder.display(), "dumps hold no compute, so they cannot be drawn or repaired"));
        }
        if checks != Checks::default() {
            let cause = "dumps show what really happened, so they take no assumptions or limits";
            return Err(Error::at(folder.display(), cause));
        }
        let mut verdict = Verdict::of_dumps(dumps::diagnose(folder, files)?);
        let options = self.schedule.given().into_iter().filter(|field| *field != "schedule");
        verdict.warnings.extend(options.map(|field| no_effect(field, "on Flight Recorder dumps")));
        Ok(verdict)
    }
}

impl Command for CheckSpec {
    type Report = CheckReport;

    fn execute(&self, _: &dyn Monitor) -> Result<CheckReport> {
        let (files, checks) = (Files::default(), self.assumptions.resolve());
        let input = required(&self.schedule.schedule, "schedule")?;
        let report = match input.folder().filter(|_| !is_built_in(input)) {
            Some(folder) => self.check_dumps(folder, checks, &files)?.into(),
            None if self.fix => self.repair(checks, &files)?,
            None => self.check_schedule(checks, &files)?.into(),
        };
        files.commit().map(|()| report)
    }
}
