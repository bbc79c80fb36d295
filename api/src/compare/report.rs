//! The answer of `compare`.

use std::io;

use debubble_reports::internal::Ranking;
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
        self.ranking.write_text(out)
    }
}
