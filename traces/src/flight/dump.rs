//! The calls that one rank made, as its dump shows them.

use std::collections::BTreeMap;
use std::fmt;

use debubble_sim::WorkerId;
use debubble_sim::internal::limits;

use super::format::{File, Status, element_size};

/// Why dumps cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DumpError(pub(super) String);

/// What one rank's Flight Recorder held.
#[derive(Clone, Debug)]
pub struct Dump {
    pub(super) rank: WorkerId,
    pub(super) groups: Vec<Group>,
    pub(super) calls: Vec<Call>,
    pub(super) history: History,
    /// By the rank's own number for each group.
    pub(super) status: BTreeMap<u64, Status>,
    /// Whether gloo wrote any of it. Gloo records no sends or receives, and a timeout looks like an end.
    pub(super) uses_gloo: bool,
    /// The first record that may be a send or receive that hangs, or a batch of one that has ended.
    pub(super) unclear_record: Option<u64>,
}

/// Which of a rank's calls its dump holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum History {
    Whole,
    /// The ring buffer has lost the earliest.
    Latest,
    /// Those that were seen to end are left out.
    OnlyActive,
}

/// A process group. Groups that were split from one parent may share a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Group {
    pub name: String,
    pub description: String,
    /// Empty where the dump does not say.
    pub ranks: Vec<WorkerId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Issued,
    /// Only recorded with `TORCH_NCCL_ENABLE_TIMING`.
    Started,
    Ended,
}

/// A collective, a send, a receive, or a batch.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub record: u64,
    /// Its place in [`Dump::groups`], and in the job's groups once the dumps are put together.
    pub group: usize,
    /// The key of its group in [`Dump::status`].
    pub status_key: Option<u64>,
    pub state: State,
    pub issued_ns: Option<i64>,
    pub body: Body,
    /// The innermost frame outside PyTorch. It is kept only if the call has not ended.
    pub caller: Option<String>,
    pub batching: Batching,
}

/// What some versions of PyTorch leave unclear about a send, a receive or a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Batching {
    Clear,
    /// As in 2.5, it used up a number of its group's collectives.
    TookCollectiveNumber,
    /// As in 2.16 without stack traces, it may be in one batch with the call before it.
    MayContinueBatch,
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    Collective {
        sequence: u64,
        name: String,
        /// What must be equal on all members.
        payload: Option<Payload>,
        /// An all-to-all's input and output, which must add up to the same over all members.
        exchanged: Option<Box<(Payload, Payload)>>,
    },
    Transfers(Vec<Transfer>),
}

#[derive(Clone, Debug)]
pub(super) struct Transfer {
    pub is_send: bool,
    /// `None` for a receive from anyone.
    pub peer: Option<WorkerId>,
    pub payload: Option<Payload>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Payload {
    pub elements: u64,
    pub dtype: String,
}

impl Payload {
    pub(super) fn of(sizes: &[Vec<u64>], dtypes: &[String]) -> Option<Self> {
        let count = |shape: &Vec<u64>| shape.iter().copied().fold(1, u64::saturating_mul);
        Some(Self { elements: sizes.iter().map(count).fold(0, u64::saturating_add), dtype: dtypes.first()?.clone() })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.elements.saturating_mul(element_size(&self.dtype).unwrap_or(1))
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {}", self.elements, self.dtype)
    }
}

impl Dump {
    /// Whether `bytes` start as a pickle does. A dump that is none is JSON.
    pub fn is_pickle(bytes: &[u8]) -> bool {
        File::is_pickle(bytes)
    }

    /// The rank in a file's name: the number that ends it, as in `nccl_trace_rank_7` or `rank_7.json`.
    pub fn rank_in_name(name: &str) -> Option<WorkerId> {
        let name = name.to_lowercase();
        let stem = [".gz", ".txt", ".json", ".pkl", ".pickle"]
            .iter()
            .fold(&*name, |name, end| name.strip_suffix(end).unwrap_or(name));
        let digits = &stem[stem.trim_end_matches(|last: char| last.is_ascii_digit()).len()..];
        digits.parse().ok().filter(|rank| (*rank as usize) < limits::WORKERS).map(WorkerId)
    }

    /// When its last call was made, by the rank's clock.
    pub(super) fn latest_time(&self) -> Option<i64> {
        self.calls.iter().filter_map(|call| call.issued_ns).max()
    }

    /// Whether both hold the same calls, as a pickle and a JSON file of one moment do.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let key = |call: &Call| (call.record, call.state, call.issued_ns);
        let completed = |dump: &Self| Vec::from_iter(dump.status.values().map(|status| status.completed));
        self.calls.iter().map(key).eq(other.calls.iter().map(key)) && completed(self) == completed(other)
    }
}
