//! `simulate`: check a schedule, time it, and draw its timeline.

mod communication;
mod details;
mod lines;
mod report;

pub use communication::Communication;
pub use details::{Details, HostLoad, SliceReport, StageReport, Throughput};
pub(crate) use lines::Line;
pub use report::SimulateReport;

use crate::command::Command;
use crate::draw::DrawSpec;
use crate::error::Result;
use crate::files::{Files, Input};
use crate::monitor::Monitor;
use crate::schedule::ScheduleSpec;
use crate::spec::spec;
use crate::verdict::AssumptionSpec;

spec! {
    /// Check a schedule, time it, and draw its timeline.
    pub struct SimulateSpec in "Output" {
        /// The schedule and its costs.
        schedule: ScheduleSpec,
        /// What it is checked under.
        assumptions: AssumptionSpec,
        /// The pictures to write.
        draw: DrawSpec,
        /// Put the causes of idle time in the JSON even above 250,000 ops, where that takes most of the run
        why: bool,
    }
}

impl SimulateSpec {
    /// A built-in or a file, with no options.
    pub fn new(schedule: impl Into<Input>) -> Self {
        Self { schedule: ScheduleSpec::new(schedule), ..Self::default() }
    }
}

impl Command for SimulateSpec {
    type Report = SimulateReport;

    fn execute(&self, _: &dyn Monitor) -> Result<SimulateReport> {
        let (files, checks) = (Files::default(), self.assumptions.resolve());
        let drawing = self.draw.resolve(&files)?;
        let (schedule, pricing) = self.schedule.load_to_simulate(&drawing, checks.assumptions, &files)?;
        if drawing.is_empty() {
            return SimulateReport::without_picture(schedule, &pricing, checks, self.why);
        }
        let report =
            SimulateReport::new(schedule, &pricing, checks, self.why, |picture| drawing.draw(picture, &files))?;
        files.commit().map(|()| report)
    }
}
