//! `simulate`: check a schedule, time it, and draw its timeline.

mod communication;
mod details;
mod json;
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
use crate::noise::NoiseSpec;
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
        /// Slow GPUs and jitter.
        noise: NoiseSpec,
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

    fn execute(&self, monitor: &dyn Monitor) -> Result<SimulateReport> {
        let (files, checks) = (Files::default(), self.assumptions.resolve());
        let drawing = self.draw.resolve(&files)?;
        let pricing = self.schedule.costs.resolve(&files)?.with_noise(self.noise.resolve()?);
        let pricing = if drawing.is_empty() { pricing.folded()? } else { pricing };
        let mut schedule = self.schedule.load_priced(&pricing, checks.assumptions, &files)?;
        self.noise.check_ranks(schedule.program.rank_count())?;
        let noise = self.noise.measure(&mut schedule, checks.assumptions, monitor)?;
        let mut report = if drawing.is_empty() {
            SimulateReport::without_picture(schedule, &pricing, checks, self.why)?
        } else {
            SimulateReport::new(schedule, &pricing, checks, self.why, |picture| drawing.draw(picture, &files))?
        };
        report.details.noise = noise;
        files.commit().map(|()| report)
    }
}
