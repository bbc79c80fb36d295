//! What the leader and a rank process say to each other: one line of JSON for each message.
//!
//! The leader gives an order and waits for its answer. Only [`Order::Stop`] may come in between.

use std::io::{self, BufRead, Write};

use debubble_sim::internal::LinkOp;
use debubble_sim::{Bytes, Nanos};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::replay::{Compute, Readings};

/// A communicator's number among all that the ranks have made.
pub(super) type Slot = usize;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    /// Describe the machine, without taking a GPU.
    Survey,
    /// Open a GPU and NCCL.
    Sit(Seat),
    /// Make so many ids for communicators.
    Name(usize),
    /// Join those of these communicators that have a worker of this process, in this order.
    Join(Vec<NewComm>),
    Load(Box<Job>),
    /// Take part in these, in this order.
    Connect(Vec<Connection>),
    /// Run the loaded job once.
    Run,
    /// Report where the run stands.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Surveyed(Machine),
    /// With NCCL's version.
    Seated(String),
    Named(Vec<Vec<u8>>),
    /// What must be connected for this process's ops.
    Loaded(Vec<Need>),
    Done,
    Ran(Box<Report>),
    Failed {
        message: String,
        is_bad_input: bool,
    },
    /// No answer yet: what the process is about to do, to be named if it never ends.
    Doing(String),
    /// No answer yet: how many ops have ended. The first says that the run has begun.
    Progress(usize),
}

/// A machine, as one process sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Machine {
    pub id: String,
    /// The UUID and the name of each visible GPU.
    pub gpus: Vec<(String, String)>,
}

/// The part of one process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seat {
    pub workers: Vec<u32>,
    /// Among the GPUs that it sees.
    pub gpu: usize,
    /// Whether each rank must seem to NCCL to be on a host of its own.
    pub feigns_hosts: bool,
    /// For its environment.
    pub variables: Vec<(String, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct NewComm {
    pub slot: Slot,
    pub members: Vec<u32>,
    pub id: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Job {
    /// As JSON.
    pub program: String,
    pub compute: Compute,
    /// For each of the program's communicators that is used.
    pub slots: Vec<Option<Slot>>,
    /// A communicator of all ranks, on which several processes agree on time zero.
    pub barrier: Option<Slot>,
    /// What a transfer of no stated size moves.
    pub unsized_bytes: Bytes,
    pub pace: Pace,
}

/// When a host issues its ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Pace {
    /// In program order, and as far as it can before time zero.
    Ahead,
    /// In program order from time zero, since its calls wait for their peers.
    Cold,
    /// Each once its turn has come.
    WhenRunnable,
}

/// Something that NCCL connects at its first use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Need {
    /// From one rank of the communicator to another.
    Channel { slot: Slot, from: usize, to: usize },
    /// NCCL chooses an algorithm by the size, and connects each on its own.
    Collective { slot: Slot, operation: LinkOp, floats: u64 },
}

/// The needs of one communicator that one call meets: all its channels, or one collective.
pub(super) type Connection = Vec<Need>;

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

impl Need {
    pub fn slot(self) -> Slot {
        match self {
            Self::Channel { slot, .. } | Self::Collective { slot, .. } => slot,
        }
    }
}

pub(super) fn write_line(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    out.write_all(&line)
}

/// The other end's closing is an error too.
pub(super) fn read_line<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line)?;
    if line.last() == Some(&b'\n') {
        Ok(serde_json::from_slice(&line)?)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
