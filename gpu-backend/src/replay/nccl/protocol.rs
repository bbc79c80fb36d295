//! What the parent and a rank process say to each other.
//!
//! The parent sends a command and waits for its reply. Only [`Command::Stop`] may come in between.
//! Under a launcher these messages cross the network, so none carries a path, the name of a library
//! or an environment variable.

use debubble_sim::internal::LinkOp;
use debubble_sim::{Bytes, Nanos};
use serde::{Deserialize, Serialize};

use super::placement::{Assignment, Machine};
use crate::child::Parent;
use crate::replay::compute::Compute;
use crate::replay::error::ReplayError;
use crate::replay::readings::Readings;
use crate::replay::serialized::SerializedProgram;

/// A communicator's number among all that the ranks have made.
pub(super) type Slot = usize;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    /// This takes no memory on any GPU.
    DescribeMachine,
    /// Open a GPU and NCCL.
    Open(Assignment),
    /// Make so many ids for communicators.
    NewIds(usize),
    /// Join those of these communicators that have a worker of this process, in this order.
    Join(Vec<NewComm>),
    Load(Box<Job>),
    /// Take part in these, in this order.
    Connect(Vec<ConnectionBatch>),
    /// Run the loaded job once.
    Run,
    /// Report how far the run has come.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Machine(Machine),
    /// With NCCL's version.
    Opened(String),
    Ids(Vec<Vec<u8>>),
    /// What must be connected for this process's ops.
    Loaded(Vec<Connection>),
    Done,
    Ran(Box<Report>),
    Failed(ReplayError),
    /// Not the final reply: what the process is about to do, to be named if it never ends.
    Activity(String),
    /// Not the final reply: how many ops have ended. The first says that the run has begun.
    Progress(usize),
}

impl Parent<Command> {
    pub(super) fn report_activity(&self, activity: impl Into<String>) {
        self.send(&Reply::Activity(activity.into()));
    }

    pub(super) fn fail(&self, error: impl Into<ReplayError>) -> ! {
        self.finish_with(&Reply::Failed(error.into()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NewComm {
    pub slot: Slot,
    pub members: Vec<u32>,
    pub id: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub program: SerializedProgram,
    pub compute: Compute,
    /// For each of the program's communicators that is used.
    pub slots: Vec<Option<Slot>>,
    /// A communicator of all ranks, on which several processes agree on time zero.
    pub barrier: Option<Slot>,
    /// What a transfer of no stated size moves.
    pub unsized_bytes: Bytes,
    pub issue_mode: IssueMode,
}

/// When a host issues its ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum IssueMode {
    /// In program order, and as many as it can before time zero.
    Ahead,
    /// In program order from time zero, since its calls wait for their peers.
    Cold,
    /// Each op once it can run.
    WhenRunnable,
}

/// Something that NCCL connects at its first use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Connection {
    /// From one rank of the communicator to another.
    Channel { slot: Slot, from: usize, to: usize },
    /// NCCL chooses an algorithm by the size, and connects each algorithm separately.
    Collective { slot: Slot, operation: LinkOp, floats: u64 },
}

/// What one call connects on one communicator: all its channels, or one collective.
pub(super) type ConnectionBatch = Vec<Connection>;

/// What one process saw of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub workers: Vec<WorkerReport>,
    /// Each op with the tags that it received, if the run completed.
    pub tags: Vec<(u32, Vec<u32>)>,
    pub readings: Readings,
    /// The call that failed.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct WorkerReport {
    pub worker: u32,
    /// When each of its ops became ready and when it ended, from time zero.
    pub stamps: Vec<[Option<Nanos>; 2]>,
    pub step_ends: Vec<Nanos>,
    /// The op whose call its host thread is inside.
    pub calling: Option<u32>,
}

impl Connection {
    pub fn slot(self) -> Slot {
        match self {
            Self::Channel { slot, .. } | Self::Collective { slot, .. } => slot,
        }
    }
}
