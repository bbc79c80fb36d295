//! What all commands and their reports have in common.

use std::io::{self, Write};

use debubble_sim::Warning;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::monitor::Monitor;
use crate::spec::Spec;
use crate::text::{JsonText, Text, TextStyle};

/// A spec that can be run.
pub trait Command: Spec {
    /// Its answer.
    type Report: Report;

    /// Checks the spec, does the work and writes the files that it names. After an error, no file has been replaced.
    fn run(&self, monitor: &dyn Monitor) -> Result<Self::Report> {
        self.validate().and_then(|()| self.execute(monitor)).map_err(|error| {
            let fields = Self::fields();
            error.naming(|word| fields.iter().find(|field| field.is_written(word)).map(|field| field.name))
        })
    }

    /// Whether it has something to finish when it is asked to stop. If not, its process may simply be ended.
    fn finishes_on_stop(&self) -> bool {
        false
    }

    /// Resolves a spec whose fields are each valid, and runs the job.
    #[doc(hidden)]
    fn execute(&self, monitor: &dyn Monitor) -> Result<Self::Report>;
}

/// A command's answer in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// Nothing is wrong.
    Safe,
    /// The schedule is unsafe, nothing fits the memory limit, or a replay disagrees.
    Unsafe,
    /// The input does not tell.
    Inconclusive,
}

/// A command's answer. It serialises to what `--json` prints.
pub trait Report: Serialize + Send + Sync {
    /// The answer in a word.
    fn outcome(&self) -> Outcome;

    /// What the user should know, though it is no fault.
    fn warnings(&self) -> &[Warning];

    /// Remarks on the files that were written. They go beside the answer, like the warnings.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Why there is no winner, or why nothing was written or run.
    fn refusal(&self) -> Option<Error> {
        None
    }

    /// Writes it for people. Control codes in the user's own text are spelt out.
    fn write_text(&self, style: TextStyle, out: &mut dyn Write) -> io::Result<()> {
        self.render(&mut Text::new(style, out))
    }

    /// Writes it as one JSON object.
    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        write_json(self, out)
    }

    #[doc(hidden)]
    fn render(&self, out: &mut Text<'_>) -> io::Result<()>;
}

pub(crate) fn write_json(report: &(impl Serialize + ?Sized), out: &mut dyn Write) -> io::Result<()> {
    report.serialize(&mut serde_json::Serializer::pretty(JsonText(&mut *out)))?;
    writeln!(out)
}

/// Under a launcher such as `torchrun`, only rank 0 has a report. The other ranks write nothing.
impl<R: Report> Report for Option<R> {
    fn outcome(&self) -> Outcome {
        self.as_ref().map_or(Outcome::Safe, R::outcome)
    }

    fn warnings(&self) -> &[Warning] {
        self.as_ref().map_or(&[], R::warnings)
    }

    fn notes(&self) -> Vec<String> {
        self.as_ref().map_or_else(Vec::new, R::notes)
    }

    fn refusal(&self) -> Option<Error> {
        self.as_ref()?.refusal()
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        self.as_ref().map_or(Ok(()), |report| report.write_json(out))
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        self.as_ref().map_or(Ok(()), |report| report.render(out))
    }
}
