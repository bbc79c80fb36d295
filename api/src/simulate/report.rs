//! All that is said about one simulated schedule.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use debubble_reports::Picture;
use debubble_reports::internal::{StepReport, TERMINAL_WORKERS, printable};
use debubble_sim::internal::CostNote;
use debubble_sim::{Graph, Program, Warning};
use serde::Serialize;

use super::details::Details;
use super::lines::{Line, lines};
use crate::command::{Outcome, Report, write_json};
use crate::costs::Pricing;
use crate::draw::PictureFormat;
use crate::error::Result;
use crate::schedule::Schedule;
use crate::text::Text;
use crate::verdict::{Checks, Verdict};

/// Up to so many ops, explaining the idle time is too quick to notice.
const WHY_OPS: usize = 250_000;

/// The verdict on a schedule, and the figures of its step.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct SimulateReport {
    /// Whether it is safe.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The figures. A step that never ends has none.
    #[serde(flatten)]
    pub step: Option<StepReport>,
    /// Where each cost came from.
    pub costs: Vec<CostNote>,
    /// What only some kinds of schedule have.
    #[serde(flatten)]
    pub details: Details,
    #[serde(skip)]
    pub(crate) schedule: Arc<Schedule>,
    #[serde(skip)]
    checks: Checks,
}

impl SimulateReport {
    /// Simulates a schedule, and hands its picture to `draw` while the timeline is there.
    pub(crate) fn new(
        schedule: Schedule,
        pricing: &Pricing,
        checks: Checks,
        always_explains: bool,
        draw: impl FnOnce(Picture<'_>) -> Result<()>,
    ) -> Result<Self> {
        let schedule = Arc::new(schedule);
        let graph = checks.graph(&schedule);
        let timeline = schedule.simulate(&graph);
        let verdict = checks.verdict(&schedule, &timeline)?;
        draw(checks.picture(&schedule.title, &timeline, &verdict))?;
        let explains = always_explains || is_small(&schedule.program);
        let step = if explains { StepReport::explained } else { StepReport::new };
        Ok(Self {
            verdict,
            step: timeline.is_complete().then(|| step(&timeline)),
            costs: schedule.costs.clone(),
            details: Details::new(&schedule, pricing, &timeline),
            schedule: Arc::clone(&schedule),
            checks,
        })
    }

    /// The same with no picture. A large schedule, whose idle time is not explained, may then need no timeline.
    pub(crate) fn without_picture(
        schedule: Schedule,
        pricing: &Pricing,
        checks: Checks,
        always_explains: bool,
    ) -> Result<Self> {
        let needs_timeline = always_explains || is_small(&schedule.program) || Details::need_timeline(&schedule);
        let Some((verdict, summary)) = (!needs_timeline).then(|| checks.check_quickly(&schedule)).flatten() else {
            return Self::new(schedule, pricing, checks, always_explains, |_| Ok(()));
        };
        Ok(Self {
            verdict,
            step: Some(StepReport::of_summary(&summary, &schedule.program)),
            costs: schedule.costs.clone(),
            details: Details::without_timeline(&schedule, pricing, Some(summary.step_time)),
            schedule: Arc::new(schedule),
            checks,
        })
    }

    /// Draws the timeline. A report does not keep one, so this simulates the schedule again.
    pub fn write_picture(&self, format: PictureFormat, out: &mut dyn Write) -> io::Result<()> {
        self.with_picture(|picture| format.write(picture, out))
    }

    fn with_picture(&self, then: impl FnOnce(&Picture<'_>) -> io::Result<()>) -> io::Result<()> {
        let program = self.schedule.unfolded_program().map_err(io::Error::other)?;
        let graph = Graph::new(&program, self.checks.assumptions_for(&self.schedule));
        let timeline = self.schedule.simulate(&graph);
        then(&self.checks.picture(&self.schedule.title, &timeline, &self.verdict))
    }

    /// The text, with a caller's own lines before and after those on the details.
    pub(crate) fn render_with(&self, first: Vec<Line>, last: Vec<Line>, out: &mut Text<'_>) -> io::Result<()> {
        let program = &self.schedule.program;
        writeln!(out, "{}\n", printable(&self.schedule.title))?;
        if let Some(step) = &self.step {
            let lines =
                [first, lines(&self.details, step.step_time, &self.schedule, self.checks.assumptions), last].concat();
            step.write_text(lines.iter().map(|(label, text)| (*label, text.as_str())), &self.costs, out)?;
            writeln!(out)?;
        }
        // A large step that ran to its end has too many ops for any terminal.
        if program.rank_count() <= TERMINAL_WORKERS && (self.step.is_none() || is_small(program)) {
            self.with_picture(|picture| out.timeline(picture))?;
        }
        self.verdict.render(out)
    }
}

impl Report for SimulateReport {
    fn outcome(&self) -> Outcome {
        self.verdict.outcome
    }

    fn warnings(&self) -> &[Warning] {
        &self.verdict.warnings
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.schedule.program.symmetry() {
            Some(_) => super::json::write(self, out),
            None => write_json(self, out),
        }
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        self.render_with(Vec::new(), Vec::new(), out)
    }
}

/// Counts the ops of all ranks, so that folding does not change what a report holds.
fn is_small(program: &Program) -> bool {
    program.op_count().saturating_mul(program.rank_count()) / program.worker_count() <= WHY_OPS
}

impl fmt::Debug for SimulateReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SimulateReport");
        fields.field("verdict", &self.verdict).field("step", &self.step).field("costs", &self.costs);
        fields.field("details", &self.details).finish_non_exhaustive()
    }
}
