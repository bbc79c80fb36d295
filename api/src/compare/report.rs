//! The answer of `compare`.

use std::io::{self, Write};

use debubble_reports::internal::{RankedSchedule, Ranking, printable};
use debubble_sim::Warning;
use serde::Serialize;

use crate::command::{Outcome, Report};
use crate::error::{Error, ErrorKind};
use crate::text::Text;

/// The built-in pipelines, ranked.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CompareReport {
    /// Their order and figures.
    #[serde(flatten)]
    pub ranking: Ranking,
    /// Whether the winner splits B into I and W, with times that were neither measured nor given.
    pub split_is_assumed: bool,
    /// In that case, the best schedule that keeps B whole, if any fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_whole_backward: Option<RankedSchedule>,
    /// What the user should know, though it is no fault.
    pub warnings: Vec<Warning>,
}

impl Report for CompareReport {
    fn outcome(&self) -> Outcome {
        if self.ranking.winner().is_some() { Outcome::Safe } else { Outcome::Unsafe }
    }

    fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    fn refusal(&self) -> Option<Error> {
        let message = match (self.ranking.winner(), self.ranking.least_memory()) {
            (Some(_), _) => return None,
            (None, Some(least)) => format!(
                "nothing fits the memory limit; the least that would do is {least} ({} bytes), and `debubble search` may need less",
                least.0
            ),
            (None, None) => "every built-in was left out".into(),
        };
        Some(Error::new(ErrorKind::Unsafe, message))
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        self.ranking.write_text(out)?;
        if self.split_is_assumed {
            writeln!(
                out,
                "\nThe winner splits B into I and W, whose times are assumed; give --backward-input and --backward-weight."
            )?;
        }
        self.best_whole_backward.iter().try_for_each(|whole| {
            let name = self.ranking.label(&whole.candidate);
            writeln!(out, "The best that keeps B whole is {}, at {}.", printable(&name), whole.step_time)
        })
    }
}
