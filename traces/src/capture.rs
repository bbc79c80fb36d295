//! The `capture` section of a program: how each rank of a recorded script ended.
//!
//! A rank that was cut short lacks its later ops. The program alone would then seem safe, or seem to hang for want of
//! a partner that was still to come.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use debubble_sim::{Deadlock, Finding, JsonError, OpId, Program, Warning, WorkerId};
use serde::{Deserialize, Serialize};

/// The kinds of warning that the recorder gives. Any other becomes `capture`.
const WARNINGS: [&str; 6] = ["cpu_tensor", "dtype_mismatch", "not_compiled", "polling", "threads", "values_differ"];

/// What is known of a script's run besides its ops.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capture {
    /// One for each worker.
    pub ranks: Vec<CapturedRank>,
    /// Whether there came a moment when every running rank's host waited for data, and none had been cut short.
    pub hangs: bool,
    warnings: Vec<RecordedWarning>,
    /// The code at each place that an op or a rank names.
    pub lines: BTreeMap<String, String>,
    /// NCCL's communicators, by name.
    #[serde(default)]
    pub communicators: BTreeMap<String, CapturedCommunicator>,
    /// For each rank, the ops that are the script's calls. The others only model them.
    #[serde(default)]
    pub calls: Vec<Vec<CapturedCall>>,
}

/// How one of NCCL's communicators is set up and used.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CapturedCommunicator {
    /// The communicator on which the hosts meet before its first use.
    pub setup: String,
    /// Whether only a collective counts as a first use.
    pub is_eager: bool,
    /// The communicator that its sends and receives would take in a batch.
    pub batches: String,
}

/// What moving a call needs to know of it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CapturedCall {
    /// Its place in its rank's list of ops. The next op records the event that its waits name.
    pub op: usize,
    /// Such as `send` or `barrier`.
    pub name: String,
    /// Its line, as `train.py:41`, and then the callers.
    pub source: Vec<String>,
    /// The stream that was current.
    pub stream: String,
    /// Whether the script makes it itself, as opposed to DDP or the like.
    pub can_move: bool,
    /// The place of the op before which the script first reads what it brings, or writes what it takes.
    #[serde(default)]
    pub first_use: Option<usize>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct RecordedWarning {
    kind: String,
    message: String,
}

/// How one rank's run went.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CapturedRank {
    /// Why it stopped.
    pub ending: RankEnding,
    /// The same in words that follow "rank 0".
    pub detail: String,
    /// Its communication calls, without the ops that only model them.
    pub calls: u64,
    /// Where it stopped, as `train.py:41`, and then the callers. It is empty if the script ran off its last line.
    #[serde(default)]
    pub source: Vec<String>,
    /// Where it last communicated.
    #[serde(default)]
    pub last_call: Vec<String>,
    /// Python's, after a crash or at the time limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceback: Option<String>,
}

/// Why a rank stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RankEnding {
    /// The script returned.
    Finished,
    /// It was part of a hang.
    Hung,
    /// It raised an exception, exited with an error or was killed.
    Crashed,
    /// It needed data from a rank that had been cut short.
    Waiting,
    /// The time ran out.
    TimeLimit,
    /// It made too many calls.
    CallLimit,
    /// It took as many optimizer steps as were asked for.
    StepLimit,
}

impl Capture {
    /// Reads that part of a program's text.
    pub fn parse(text: &str, section: Range<usize>, program: &Program) -> Result<Self, JsonError> {
        let capture: Self = JsonError::parse(text, &text[section.clone()])?;
        let (ranks, workers) = (capture.ranks.len(), program.worker_count());
        if ranks != workers {
            return Err(JsonError::at(
                text,
                &text[section],
                format!("`ranks` has {ranks} entries for {workers} workers"),
            ));
        }
        Ok(capture)
    }

    /// What the script met that capture does not reproduce.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.warnings.iter().map(|warning| {
            let kind = WARNINGS.into_iter().find(|kind| *kind == warning.kind).unwrap_or("capture");
            Warning::new(kind, &warning.message)
        })
    }

    /// Whether every rank ran to its end.
    pub fn is_whole(&self) -> bool {
        !self.hangs && self.ranks.iter().all(|rank| rank.ending == RankEnding::Finished)
    }

    /// Drops the findings that only say that a rank was cut short, and those on a setup whose call is reported too.
    pub fn retain_real(&self, program: &Program, findings: &mut Vec<Finding>) {
        let has_cycle = findings.iter().any(|finding| matches!(finding, Finding::Deadlock(Deadlock::Cycle(_))));
        let never_comes = |worker: WorkerId| match self.ranks[worker.index()].ending {
            RankEnding::Finished => true,
            // A cycle explains the same hang better.
            RankEnding::Hung => !has_cycle,
            _ => false,
        };
        let set_up = |op: OpId| {
            let name = program.comm_name(program.op(op).comm());
            self.communicators.iter().find(|(_, rules)| rules.setup == name).map(|(comm, _)| comm.as_str())
        };
        let lacking = findings.iter().filter_map(|finding| match finding {
            Finding::Deadlock(Deadlock::NoPartner { op, worker }) => {
                Some((program.comm_name(program.op(*op).comm()), *worker))
            }
            _ => None,
        });
        let lacking: HashSet<(&str, WorkerId)> = lacking.collect();
        findings.retain(|finding| match finding {
            Finding::Deadlock(Deadlock::NoPartner { op, worker }) => {
                never_comes(*worker) && !set_up(*op).is_some_and(|comm| lacking.contains(&(comm, *worker)))
            }
            Finding::Unreceived(_) => self.is_whole(),
            _ => true,
        });
    }
}
