//! Running a program on the GPU with timed kernels.
//!
//! All workers share one GPU. Each has a host thread, which issues its ops on real streams with real
//! events. A compute op is a kernel that holds its stream. Sends, receives and collectives are
//! kernels that meet in mailboxes in device memory, move their bytes and check what arrived.

mod backlog;
mod board;
mod calibrate;
mod device;
mod host;
mod observe;
mod plan;
mod watchdog;
mod wiring;

use debubble_sim::{Nanos, OpId, Overhead, Program, Span, Transfer};

use crate::GpuError;
use backlog::Issue;
use device::Device;
use plan::Plan;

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
    /// Ops met as they should, and yet the bytes differ. The fault is not the schedule's.
    #[error("the bytes that op {0} received are not those that were sent; the GPU's memory may be faulty")]
    Corrupt(OpId),
}

/// What one run of a program did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observation {
    /// The times of each op, by its id. An op that never ended has none.
    pub spans: Vec<Option<Span>>,
    /// If the run stalled: the op at the head of each stream and host that had not finished.
    pub stuck: Vec<OpId>,
    /// Each receive or collective that got another message than it asked for, with the op that sent it.
    pub wrong_messages: Vec<(OpId, OpId)>,
}

/// What this GPU adds to the times that a program states, as measured on another program.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Calibration {
    /// The delays between ops.
    pub overhead: Overhead,
    /// What a transfer takes that moves nothing and states no time.
    pub empty_transfer: Nanos,
    /// How fast one party copies. `None` if the program moves nothing.
    pub copy_bytes_per_second: Option<f64>,
}

impl Calibration {
    /// The least that a transfer can take, because its bytes really move.
    pub fn copy_time(&self, transfer: Transfer<'_>) -> Nanos {
        let copiers = if transfer.collective.is_some() { transfer.workers.len() } else { 1 };
        let seconds = self.copy_bytes_per_second.map_or(0.0, |rate| transfer.bytes.0 as f64 / copiers as f64 / rate);
        self.empty_transfer + Nanos::from_seconds(seconds)
    }
}

/// A program made ready to run on the GPU.
pub struct Replay {
    device: Device,
    plan: Plan,
    settings: Settings,
}

/// How a program is run. Its calibration is run in the same way.
#[derive(Clone, Copy, Debug)]
struct Settings {
    issue: Issue,
    /// The most blocks that copy one message.
    copy_blocks: u64,
}

impl Replay {
    /// Opens the GPU for `program`.
    ///
    /// This sets `CUDA_DEVICE_MAX_CONNECTIONS`, so call it before the process starts CUDA or any
    /// other thread.
    pub fn new(program: &Program) -> Result<Self, ReplayError> {
        let plan = Plan::new(program)?;
        let streams = plan.stream_count();
        let device = Device::open(streams.max(calibrate::STREAMS))?;
        let issue = if streams <= device::QUEUES { Issue::Ahead } else { Issue::WhenRunnable };
        let settings = Settings { issue, copy_blocks: plan.copy_blocks(device.resident_blocks())? };
        Ok(Self { device, plan, settings })
    }

    /// The card's name.
    pub fn gpu_name(&self) -> &str {
        self.device.name()
    }

    /// Whether the program has more streams than the GPU has queues, so that each op is kept on the
    /// host until it can run.
    pub fn holds_ops_back(&self) -> bool {
        self.settings.issue == Issue::WhenRunnable
    }

    /// Measures the GPU's overhead on programs of its own.
    pub fn calibrate(&self) -> Result<Calibration, ReplayError> {
        calibrate::measure(&self.device, self.settings, self.plan.workers.len(), self.plan.wiring.largest_part())
    }

    /// Runs the program once. If it stalls, the GPU is freed and the observation says where.
    pub fn run(&self) -> Result<Observation, ReplayError> {
        let observation = host::run(&self.device, &self.plan, self.settings)?;
        if observation.stuck.is_empty() || self.holds_ops_back() {
            return Ok(observation);
        }
        // Streams that share a queue can stall by no fault of the schedule, and which do is the
        // driver's choice. So a stall counts only if it recurs with nothing waiting in any queue.
        host::run(&self.device, &self.plan, Settings { issue: Issue::WhenRunnable, ..self.settings })
    }
}
