//! Whether a program completes, in the simulation and on the GPU.

use debubble_gpu::Observation;
use debubble_sim::{Finding, Timeline, check};
use serde::{Deserialize, Serialize};

/// What a program does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Behaviour {
    /// It ends, and every op gets the message that it asked for.
    Completes,
    /// It never ends.
    Hangs,
    /// It ends, but ops are matched that differ in their data, size or kind.
    WrongMessage,
}

/// What the checker expects of a program.
#[derive(Clone, Copy)]
pub(crate) struct Expectation {
    pub behaviour: Behaviour,
    /// Whether ops are matched that differ in size or kind. NCCL may then hang, fail or deliver garbage.
    pub has_mismatch: bool,
}

impl Behaviour {
    pub(crate) fn expected(predicted: &Timeline<'_>) -> Expectation {
        let findings = check(predicted, None).findings;
        let has_mismatch = findings
            .iter()
            .any(|finding| matches!(finding, Finding::SizeMismatch(..) | Finding::CollectiveMismatch(..)));
        let has_wrong_data = findings.iter().any(|finding| matches!(finding, Finding::WrongMessage(..)));
        Expectation { behaviour: Self::of(!predicted.is_complete(), has_mismatch || has_wrong_data), has_mismatch }
    }

    pub(crate) fn observed(seen: &Observation) -> Self {
        Self::of(!seen.stuck.is_empty(), !seen.wrong_messages.is_empty())
    }

    fn of(hangs: bool, has_wrong_message: bool) -> Self {
        match (hangs, has_wrong_message) {
            (true, _) => Self::Hangs,
            (false, true) => Self::WrongMessage,
            (false, false) => Self::Completes,
        }
    }

    /// What follows "it" in a sentence.
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::Completes => "completes",
            Self::Hangs => "hangs",
            Self::WrongMessage => "delivers a wrong message",
        }
    }
}

/// The run to report: the first that went wrong, or else the one with the median step time.
pub(crate) fn median_or_faulty(runs: &[Observation]) -> &Observation {
    let mut by_time: Vec<&Observation> = runs.iter().collect();
    by_time.sort_by_cached_key(|run| run.step_time());
    runs.iter().find(|run| Behaviour::observed(run) != Behaviour::Completes).unwrap_or(by_time[by_time.len() / 2])
}
