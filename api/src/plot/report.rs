//! What `plot` says about a file.

use std::io::{self, Write};

use debubble_reports::internal::printable;
use debubble_sim::{Nanos, Timeline, Warning};
use serde::Serialize;

use super::table::TableReport;
use crate::command::{Outcome, Report};
use crate::replay::saved::Timelines;
use crate::text::Text;
use crate::validate::ValidateReport;

/// What a file holds.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "a command gives one")]
pub enum PlotReport {
    /// A latency table.
    Table(TableReport),
    /// A file from `replay --save`.
    Replay(SavedReplayReport),
    /// The result of `validate`.
    Validation(ValidateReport),
}

/// The step times of a saved replay.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SavedReplayReport {
    /// The schedule's name and shape.
    pub schedule: String,
    /// The GPU's name.
    pub gpu: String,
    /// `None` if it was predicted to hang.
    #[serde(rename = "predicted_step_time_ns")]
    pub predicted_step_time: Option<Nanos>,
    /// `None` if it hung.
    #[serde(rename = "measured_step_time_ns")]
    pub measured_step_time: Option<Nanos>,
}

impl SavedReplayReport {
    pub(super) fn new(timelines: &Timelines<'_>) -> Self {
        let step_time = |timeline: &Timeline<'_>| timeline.is_complete().then(|| timeline.step_time());
        Self {
            schedule: timelines.title.into(),
            gpu: timelines.gpu.into(),
            predicted_step_time: step_time(timelines.predicted),
            measured_step_time: step_time(timelines.measured),
        }
    }

    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}, on one {}", printable(&self.schedule), printable(&self.gpu))?;
        match (self.predicted_step_time, self.measured_step_time) {
            (Some(predicted), Some(measured)) => {
                let error = 100.0 * (predicted.0 as f64 - measured.0 as f64) / measured.0.max(1) as f64;
                writeln!(out, "predicted {predicted}, measured {measured}: {error:+.3}%")
            }
            (Some(_), None) => writeln!(out, "it hung, and was predicted to end"),
            (None, Some(_)) => writeln!(out, "it ended, and was predicted to hang"),
            (None, None) => writeln!(out, "it hung, as predicted"),
        }
    }
}

impl Report for PlotReport {
    /// Showing a file succeeds whatever the file says.
    fn outcome(&self) -> Outcome {
        Outcome::Safe
    }

    fn warnings(&self) -> &[Warning] {
        if let Self::Table(table) = self { &table.warnings } else { &[] }
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        match self {
            Self::Table(table) => table.render(out),
            Self::Replay(replay) => replay.render(out),
            Self::Validation(validation) => validation.render(out),
        }
    }
}
