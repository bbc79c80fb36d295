//! Replay through real NCCL.
//!
//! The calling process leads, and touches no GPU. The ranks live in other processes, because only a
//! process's end surely frees a GPU from a hung NCCL. They stay up from program to program, and are
//! replaced after one that went wrong.

mod api;
mod comms;
mod crew;
mod gather;
mod hosts;
mod launcher;
mod links;
mod payload;
mod process;
mod protocol;
mod seating;
mod session;
mod stage;
mod terms;
mod venue;

use std::sync::atomic::Ordering::Relaxed;

use debubble_sim::{Bytes, Nanos, Program, WorkerId};

use super::plan::Plan;
use super::queues::QUEUES;
use super::work::Timed;
use super::{Calibration, Compute, Observation, ReplayError, Runner, calibrate};
use crew::Crew;
pub use process::serve_as_rank;
use protocol::{Machine, Order, Pace, Reply};
use seating::Seating;
pub use seating::{RankLayout, Sharing};
use session::{Session, Task};
pub use venue::Venue;

/// The argument with which the leader starts its own program as a rank process.
pub const RANK_COMMAND: &str = "nccl-rank";

/// More than NCCL buffers on a channel: 8 MiB over sockets, and 64 MiB over NVLink.
const PAST_SOCKET_BUFFERS: Bytes = Bytes(32 << 20);
const PAST_ANY_BUFFERS: Bytes = Bytes(128 << 20);

/// How programs are run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NcclOptions {
    /// Leave each channel to be connected at its first use. A program then runs once.
    pub cold: bool,
    /// Let a transfer of no stated size move a word, which NCCL buffers. Otherwise it moves more than NCCL buffers.
    pub buffers_unsized: bool,
    /// Report a stall at once. Otherwise it must recur with nothing waiting in any of the GPU's queues.
    pub trusts_stalls: bool,
    /// How long no op may end before the run counts as hung, in place of a bound from the program.
    pub patience: Option<Nanos>,
}

/// An NCCL rank for each worker. Dropping it ends them all, and frees their GPUs.
pub struct Ranks {
    /// It applies to the programs that follow.
    pub options: NcclOptions,
    /// One for each worker.
    machines: Vec<Machine>,
    launcher: Option<&'static str>,
    seating: Seating,
    /// Processes that have no seats yet.
    waiting: Option<Crew>,
    session: Option<Session>,
}

impl Ranks {
    /// Finds the GPUs for so many workers. `None` is one for each of the launcher's processes, or
    /// else for each GPU, and at least two.
    ///
    /// The ranks start with the first program, which may have fewer workers. See [`serve_as_rank`].
    pub fn open(venue: Venue, workers: Option<usize>) -> Result<Self, ReplayError> {
        let processes = venue.followers.len() + 1;
        if let Some((launcher, workers)) = venue.launcher.zip(workers).filter(|(_, workers)| *workers != processes) {
            let problem = format!("{launcher} started {processes} processes, and there are {workers} workers");
            return Err(ReplayError::Unsuitable(format!("{problem}; start one for each worker")));
        }
        let mut crew = Crew::new(venue.followers)?;
        let surveyed = |reply| if let Reply::Surveyed(machine) = reply { Some(machine) } else { None };
        let mut machines: Vec<Machine> = crew.ask(|_| Order::Survey)?.into_iter().filter_map(surveyed).collect();
        if venue.launcher.is_none() {
            machines.resize(workers.unwrap_or(machines[0].gpus.len().max(2)).max(1), machines[0].clone());
        }
        let mut seating = seating::seat(&machines, venue.launcher.is_none())?;
        seating.layout.launcher = venue.launcher;
        let options = NcclOptions::default();
        Ok(Self { options, machines, launcher: venue.launcher, seating, waiting: Some(crew), session: None })
    }

    /// Makes the call that is under way, and any later one, fail with where the ranks stood. It is for Ctrl-C's handler.
    pub fn interrupt() {
        crew::INTERRUPTED.store(true, Relaxed);
    }

    /// Where the ranks run.
    pub fn layout(&self) -> &RankLayout {
        &self.seating.layout
    }

    /// Which machine a worker is on, as the first worker there.
    pub fn machine_of(&self, worker: WorkerId) -> usize {
        self.machines.iter().position(|machine| machine.id == self.machines[worker.index()].id).unwrap_or(0)
    }

    /// What a transfer of no stated size moves.
    pub fn unsized_bytes(&self) -> Bytes {
        match self.layout().sharing {
            _ if self.options.buffers_unsized => Bytes(api::FLOAT_BYTES),
            Sharing::GpuEach => PAST_ANY_BUFFERS,
            _ => PAST_SOCKET_BUFFERS,
        }
    }

    /// Gives each rank a process of its own, if `program` needs that. Running it does so too.
    pub fn arrange_for(&mut self, program: &Program) -> Result<(), ReplayError> {
        self.plan(program).map(drop)
    }

    fn plan(&mut self, program: &Program) -> Result<Plan, ReplayError> {
        let (plan, ranks) = (Plan::of_any_width(program, &Timed)?, self.machines.len());
        if plan.workers.len() > ranks {
            return Err(ReplayError::Unsuitable(format!("{ranks} ranks cannot run {} workers", plan.workers.len())));
        }
        let widest = plan.workers.iter().map(|worker| worker.streams.len()).max().unwrap_or(0);
        if widest > QUEUES {
            return Err(ReplayError::TooLarge {
                what: "streams on one worker",
                found: widest as u64,
                limit: QUEUES as u64,
            });
        }
        // In one process, a rank that connects can wait for the others' kernels, and streams can run out of queues.
        if self.layout().sharing == Sharing::SideBySide && (self.options.cold || plan.stream_count() > QUEUES) {
            (self.seating, self.session) = (seating::seat(&self.machines, false)?, None);
        }
        Ok(plan)
    }

    /// Runs a task. Ranks that it spoils are ended.
    fn perform(&mut self, task: &Task<'_>) -> Result<session::Outcome, ReplayError> {
        let mut session = match (self.session.take(), self.waiting.take(), self.launcher) {
            (Some(session), ..) => session,
            (None, Some(crew), _) => Session::start(crew, &mut self.seating)?,
            (None, None, None) => Session::start(Crew::new(Vec::new())?, &mut self.seating)?,
            (None, None, Some(launcher)) => {
                return Err(ReplayError::Ranks(format!("the ranks have ended, and only {launcher} can start more")));
            }
        };
        let outcome = session.perform(task)?;
        self.session = outcome.is_clean.then_some(session);
        Ok(outcome)
    }

    /// Runs a program of our own, which must complete.
    fn probe(&mut self, program: &Program, pace: Option<Pace>) -> Result<Observation, ReplayError> {
        let (plan, compute) = (&self.plan(program)?, &Compute::Timed);
        let (pace, unsized_bytes) = (pace.unwrap_or(terms::pace(plan, compute, false)), Bytes(0));
        let patience =
            self.options.patience.max(Some(terms::patience(program, unsized_bytes, self.seating.turns, pace)));
        let task =
            Task { program, plan, compute, pace, unsized_bytes, patience: patience.unwrap_or_default(), runs: 1 };
        let mut outcome = self.perform(&task)?;
        let seen = outcome.runs.pop().expect("a task runs at least once");
        let fault = match &seen.failure {
            _ if outcome.is_clean => return Ok(seen),
            Some(failure) => failure.clone(),
            None if seen.stuck.is_empty() => "the bytes that arrived are not those that were sent".into(),
            None => format!("it stalled\n{}", session::positions(program, &seen, &[])),
        };
        Err(ReplayError::Ranks(format!("measuring NCCL before the run: {fault}")))
    }
}

impl Runner for Ranks {
    fn gpu_name(&self) -> &str {
        &self.layout().gpu_name
    }

    /// The delays within a transfer are left to the measured links.
    fn calibrate(&mut self, program: &Program, compute: &Compute) -> Result<Calibration, ReplayError> {
        let pace = terms::pace(&self.plan(program)?, compute, false);
        let workers = self.machines.len().min(2);
        let mut overhead = calibrate::overhead(&mut |probe| self.probe(probe, Some(pace)), workers)?;
        overhead.handshake = Nanos::ZERO;
        Ok(Calibration { overhead, holds_ops_back: pace == Pace::WhenRunnable, ..Calibration::default() })
    }

    fn run(&mut self, program: &Program, compute: &Compute, runs: u32) -> Result<Vec<Observation>, ReplayError> {
        let plan = &self.plan(program)?;
        let (pace, unsized_bytes) = (terms::pace(plan, compute, self.options.cold), self.unsized_bytes());
        let patience =
            self.options.patience.unwrap_or(terms::patience(program, unsized_bytes, self.seating.turns, pace));
        // Only a first run is cold. Training needs its later steps all the same.
        let runs = if pace == Pace::Cold && !matches!(compute, Compute::Train(_)) { 1 } else { runs.max(1) };
        let task = Task { program, plan, compute, pace, unsized_bytes, patience, runs };
        let mut outcome = self.perform(&task)?;
        // Streams that share a queue can stall by no fault of the schedule, and which do is the driver's choice.
        let is_doubtful = outcome.held_up.is_some() || outcome.has_stalled() && !self.options.trusts_stalls;
        if is_doubtful && pace == Pace::Ahead && self.launcher.is_none() {
            outcome = self.perform(&Task { pace: Pace::WhenRunnable, ..task })?;
        }
        match (outcome.held_up.map(|op| program.op(op)), outcome.runs.last()) {
            (Some(op), Some(seen)) => Err(ReplayError::Ranks(format!(
                "the run stalled, and not by the schedule's fault: CUDA held up {op} on worker {}\n{}",
                op.worker(),
                session::positions(program, seen, &[])
            ))),
            _ => Ok(outcome.runs),
        }
    }
}
