//! The answer of `check`.

use std::io::{self, Write};

use debubble_reports::internal::printable;
use debubble_schedules::internal::Change;
use debubble_sim::internal::name_workers;
use debubble_sim::{Warning, WorkerId};
use debubble_traces::RankEnding;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::command::{Outcome, Report};
use crate::text::Text;
use crate::verdict::Verdict;

/// The most changes that are printed as text.
const SHOWN: usize = 20;

/// A verdict, and a repair if one was asked for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// On the repaired schedule if there is one, and else on the original.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// What `fix` did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<Repair>,
}

/// What `fix` did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Repair {
    /// The schedule is safe now.
    #[non_exhaustive]
    Done {
        /// How it was repaired.
        method: String,
        /// What moved.
        changes: Vec<Change>,
        /// The file that was written.
        output: Option<String>,
        /// The verdict before the repair.
        original: Box<Verdict>,
    },
    /// A captured script would be safe with these changes.
    #[non_exhaustive]
    Advised {
        /// What to move or to batch.
        changes: Vec<Change>,
    },
    /// Nothing was written.
    #[non_exhaustive]
    Failed {
        /// Why not.
        reason: String,
    },
}

impl Serialize for Repair {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("repaired", &matches!(self, Self::Done { .. }))?;
        match self {
            Self::Done { method, changes, output, original } => {
                fields.serialize_entry("method", method)?;
                fields.serialize_entry("changes", changes)?;
                fields.serialize_entry("output", output)?;
                fields.serialize_entry("original", original)?;
            }
            Self::Advised { changes } => fields.serialize_entry("changes", changes)?,
            Self::Failed { reason } => fields.serialize_entry("reason", reason)?,
        }
        fields.end()
    }
}

impl From<Verdict> for CheckReport {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, fix: None }
    }
}

impl CheckReport {
    /// Ranks run the same lines, so each change is told once.
    fn write_advice(&self, changes: &[Change], out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "\nthe recorded calls are safe after these changes")?;
        for same in changes.chunk_by(|one, next| one.description == next.description) {
            let workers: Vec<WorkerId> = same.iter().map(|change| change.worker).collect();
            writeln!(out, "  {}: {}", name_workers("worker", &workers), printable(&same[0].description))?;
        }
        if self.verdict.ranks.iter().flatten().any(|rank| rank.ending != RankEnding::Finished) {
            writeln!(out, "the script did not run to its end, so capture it again after changing it")?;
        }
        Ok(())
    }
}

impl Report for CheckReport {
    fn outcome(&self) -> Outcome {
        self.verdict.outcome
    }

    fn warnings(&self) -> &[Warning] {
        &self.verdict.warnings
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        let (method, changes, output, original) = match &self.fix {
            None => return self.verdict.render(out),
            Some(Repair::Advised { changes }) => {
                self.verdict.render(out)?;
                return self.write_advice(changes, out);
            }
            Some(Repair::Failed { reason }) if self.verdict.ranks.is_some() => {
                self.verdict.render(out)?;
                return writeln!(out, "\nno call was found whose moving or batching ends this. {}", printable(reason));
            }
            Some(Repair::Failed { reason }) => {
                self.verdict.render(out)?;
                return writeln!(out, "\nnot repaired, and nothing written: {reason}");
            }
            Some(Repair::Done { method, changes, output, original }) => (method, changes, output, original),
        };
        original.render(out)?;
        if original.is_safe() && changes.is_empty() && output.is_none() {
            return writeln!(out, "nothing to repair");
        }
        writeln!(out, "\n{method}")?;
        write_changes(changes, out)?;
        write!(out, "rechecked: ")?;
        self.verdict.render(out)?;
        match output {
            Some(path) => writeln!(out, "wrote {}", printable(path)),
            None => writeln!(out, "give -o FILE to write it"),
        }
    }
}

fn write_changes(changes: &[Change], out: &mut dyn Write) -> io::Result<()> {
    for change in changes.iter().take(SHOWN) {
        writeln!(out, "  worker {}: {}", change.worker, printable(&change.description))?;
    }
    if changes.len() > SHOWN {
        writeln!(out, "  ... and {} more, which --json lists", changes.len() - SHOWN)?;
    }
    Ok(())
}
