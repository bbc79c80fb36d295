//! Running a program on the GPU.
//!
//! Each worker has a host thread, which issues its ops on real streams with real events. A [`Runner`]
//! decides how messages travel, and a [`Compute`] what compute ops run. Any of the one goes with
//! any of the other.

mod backlog;
mod board;
mod calibrate;
mod device;
mod host;
mod layers;
mod nccl;
mod observe;
mod plan;
mod queues;
mod rig;
mod stamps;
mod train;
mod watchdog;
mod wiring;
mod work;

use debubble_sim::internal::{Overhead, Transfer};
use debubble_sim::{Nanos, OpId, Program, Span};

use crate::GpuError;
pub use layers::{LayerProbe, LayerSetup, SmClock};
pub use nccl::{NcclOptions, RANK_COMMAND, RankLayout, Ranks, Sharing, Venue, serve_as_rank};
pub use rig::Rig;
pub use train::{Accuracy, Optimizer, TrainSetup, Trained};
pub use work::{Compute, Readings};

/// Why a program could not be replayed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The GPU could not be used.
    #[error(transparent)]
    Gpu(#[from] GpuError),
    /// The program needs more than one GPU has.
    #[error("the program has {found} {what}, over the limit of {limit} for a replay on one GPU")]
    TooLarge {
        /// What there is too much of.
        what: &'static str,
        /// How much there is.
        found: u64,
        /// How much fits.
        limit: u64,
    },
    /// The program does not say what the chosen [`Compute`] must know.
    #[error("{0}")]
    Unsuitable(String),
    /// Ops met as they should, and yet the bytes differ. The fault is not the schedule's.
    #[error("the bytes that op {0} received are not those that were sent; the GPU's memory may be faulty")]
    Corrupt(OpId),
    /// The processes of NCCL's ranks failed, died or could not be reached.
    #[error("{0}")]
    Ranks(String),
    /// [`Ranks::interrupt`] was called. It holds a line on where each worker or process stood.
    #[error("interrupted\n{0}")]
    Interrupted(String),
}

/// What one run of a program did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Observation {
    /// The times of each op, by its id. An op that never ended has none.
    pub spans: Vec<Option<Span>>,
    /// If the run stalled: the op at the head of each stream and host that had not finished.
    pub stuck: Vec<OpId>,
    /// Each receive or collective that got another message than it asked for, with the op that sent it.
    /// Bytes that no op sent are put down to the receiver itself.
    pub wrong_messages: Vec<(OpId, OpId)>,
    /// What the work itself reports of a run that did not stall.
    pub readings: Readings,
    /// The error of NCCL or CUDA at which the run stalled, if it was one.
    pub failure: Option<String>,
}

impl Observation {
    /// When the last op ended.
    pub fn step_time(&self) -> Nanos {
        self.spans.iter().flatten().map(|span| span.end).max().unwrap_or_default()
    }
}

/// What this GPU adds to the times that a program states, as measured on another program.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Calibration {
    /// The delays between ops.
    pub overhead: Overhead,
    /// What a transfer takes that moves nothing and states no time.
    pub empty_transfer: Nanos,
    /// How fast one party copies. `None` if the program moves nothing.
    pub copy_bytes_per_second: Option<f64>,
    /// Whether each op is kept on the host until it can run, as when there are more streams than queues.
    pub holds_ops_back: bool,
}

impl Calibration {
    /// The least that a transfer can take, because its bytes really move.
    pub fn copy_time(&self, transfer: Transfer<'_>) -> Nanos {
        let copiers = if transfer.collective.is_some() { transfer.workers.len() } else { 1 };
        let seconds = self.copy_bytes_per_second.map_or(0.0, |rate| transfer.bytes.0 as f64 / copiers as f64 / rate);
        self.empty_transfer + Nanos::from_seconds(seconds)
    }
}

/// A way to run programs on the GPU. It serves any number of them.
pub trait Runner {
    /// The card's name.
    fn gpu_name(&self) -> &str;

    /// Measures the overhead that `program` will meet, on other programs.
    fn calibrate(&mut self, program: &Program, compute: &Compute) -> Result<Calibration, ReplayError>;

    /// Runs the program so many times, or until a run stalls. Then the GPU is freed, and the last
    /// observation says where it stood.
    fn run(&mut self, program: &Program, compute: &Compute, runs: u32) -> Result<Vec<Observation>, ReplayError>;
}
