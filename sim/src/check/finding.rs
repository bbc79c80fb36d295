//! What the checker can say.

use super::Deadlock;
use crate::{BufferId, Bytes, MemorySample, OpId, WorkerId};

/// Everything that was found in a schedule.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// What makes it unsafe.
    pub findings: Vec<Finding>,
    /// What its user should know, though it is no fault.
    pub warnings: Vec<Warning>,
}

impl Verdict {
    /// Whether nothing was found.
    pub fn is_safe(&self) -> bool {
        self.findings.is_empty()
    }
}

/// One reason why a schedule is unsafe.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Finding {
    /// An op can never end.
    Deadlock(Deadlock),
    /// Two collectives that meet differ in kind or root.
    CollectiveMismatch(OpId, OpId),
    /// Two ops that meet differ in `bytes`. A send comes first.
    SizeMismatch(OpId, OpId),
    /// Two ops that meet differ in `data`. A send comes first.
    WrongMessage(OpId, OpId),
    /// Two ops of a worker touch one buffer, one of them writing, and nothing orders them.
    DataRace {
        /// The buffer.
        buffer: BufferId,
        /// The op that is issued first.
        first: OpId,
        /// The other.
        second: OpId,
    },
    /// A buffered send ends, and nothing ever receives it. Its kind is `incomplete`.
    Unreceived(OpId),
    /// The schedule leaves out or repeats a part of its job.
    Incomplete {
        /// What is amiss, in the terms of whatever made the program.
        message: String,
        /// The ops at fault, if any are to blame.
        ops: Vec<OpId>,
    },
    /// A worker's peak is over the limit.
    OutOfMemory {
        /// The worker.
        worker: WorkerId,
        /// When it holds the most, and what.
        peak: MemorySample,
        /// The limit.
        limit: Bytes,
    },
}

impl Finding {
    /// Its kind in JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Deadlock(_) => "deadlock",
            Self::CollectiveMismatch(..) => "collective_mismatch",
            Self::SizeMismatch(..) => "size_mismatch",
            Self::WrongMessage(..) => "wrong_message",
            Self::DataRace { .. } => "data_race",
            Self::Unreceived(_) | Self::Incomplete { .. } => "incomplete",
            Self::OutOfMemory { .. } => "out_of_memory",
        }
    }

    /// Two ops that meet and differ, if that is its fault.
    #[doc(hidden)]
    pub fn mismatched_ops(&self) -> Option<(OpId, OpId)> {
        match self {
            Self::CollectiveMismatch(one, other) | Self::SizeMismatch(one, other) | Self::WrongMessage(one, other) => {
                Some((*one, *other))
            }
            _ => None,
        }
    }

    /// The ops involved.
    pub fn ops(&self) -> Vec<OpId> {
        match self {
            Self::Deadlock(deadlock) => deadlock.ops(),
            Self::CollectiveMismatch(first, second)
            | Self::SizeMismatch(first, second)
            | Self::WrongMessage(first, second)
            | Self::DataRace { first, second, .. } => vec![*first, *second],
            Self::Unreceived(send) => vec![*send],
            Self::Incomplete { ops, .. } => ops.clone(),
            Self::OutOfMemory { .. } => Vec::new(),
        }
    }
}

/// Something that a user should know. It never makes a schedule unsafe.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Warning {
    /// A name in snake case, for scripts.
    pub kind: &'static str,
    /// The warning, for people.
    pub message: String,
}

impl Warning {
    /// A warning of `kind`.
    #[doc(hidden)]
    pub fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}
