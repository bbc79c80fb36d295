//! The caller's side of a replay through NCCL.

use debubble_sim::{Bytes, Nanos, Program, WorkerId};

use super::api::FLOAT_BYTES;
use super::placement::{Machine, RankLayout, RankPlacement, Sharing};
use super::pool::RankPool;
use super::protocol::{Command, IssueMode, Reply};
use super::rendezvous::Rendezvous;
use super::run_settings;
use super::session::{Outcome, Session, Task, positions};
use crate::child::Caller;
use crate::cuda::QUEUES;
use crate::replay::backend::Backend;
use crate::replay::calibrate::{self, Calibration};
use crate::replay::compute::Compute;
use crate::replay::error::{ReplayError, check_limit};
use crate::replay::observe::Observation;
use crate::replay::plan::Plan;
use crate::replay::work::Timed;

/// More than NCCL buffers on a channel, which is 8 MiB over sockets and up to 64 MiB over NVLink.
const PAST_SOCKET_BUFFERS: Bytes = Bytes(32 << 20);
const PAST_ANY_BUFFERS: Bytes = Bytes(128 << 20);

/// How programs are run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NcclOptions {
    /// Let NCCL connect each channel at its first use. A program then runs once.
    pub cold: bool,
    /// A transfer of no stated size moves 4 bytes, which NCCL buffers. Otherwise it moves more than NCCL buffers.
    pub buffers_unsized: bool,
    /// Report a stall at once. Otherwise it must happen again with no op waiting in a hardware queue.
    pub expects_stall: bool,
    /// How long no op may end before the run counts as hung. The default is derived from the program.
    pub timeout: Option<Nanos>,
}

/// An NCCL rank for each worker. Dropping it ends them all, and frees their GPUs.
pub struct NcclBackend<'a> {
    /// They apply to the programs that follow.
    pub options: NcclOptions,
    caller: Caller<'a>,
    /// One for each worker.
    machines: Vec<Machine>,
    placement: RankPlacement,
    /// Processes that have not opened a GPU yet.
    idle: Option<RankPool<'a>>,
    session: Option<Session<'a>>,
}

impl<'a> NcclBackend<'a> {
    /// Finds the GPUs for so many workers. `None` means one for each of the launcher's processes, or
    /// without a launcher one for each GPU, and at least two.
    ///
    /// The ranks start with the first program, which may have fewer workers.
    pub fn open(caller: Caller<'a>, rendezvous: Rendezvous, workers: Option<usize>) -> Result<Self, ReplayError> {
        let Rendezvous { launcher, peers } = rendezvous;
        let processes = peers.len() + 1;
        if let Some((launcher, workers)) = launcher.zip(workers).filter(|(_, workers)| *workers != processes) {
            let problem = format!("{launcher} started {processes} processes, and there are {workers} workers");
            return Err(ReplayError::Invalid(format!("{problem}; start one for each worker")));
        }
        let mut pool = RankPool::new(caller, peers)?;
        let machine = |reply| match reply {
            Reply::Machine(machine) => Ok(machine),
            _ => Err(ReplayError::Ranks("a rank process did not describe its machine".into())),
        };
        let replies = pool.ask(|_| Command::DescribeMachine)?;
        let mut machines: Vec<Machine> = replies.into_iter().map(machine).collect::<Result<_, _>>()?;
        if launcher.is_none() {
            machines.resize(workers.unwrap_or(machines[0].gpus.len().max(2)).max(1), machines[0].clone());
        }
        let mut placement = RankPlacement::new(&machines, launcher.is_none())?;
        placement.layout.launcher = launcher;
        Ok(Self { options: NcclOptions::default(), caller, machines, placement, idle: Some(pool), session: None })
    }

    /// Where the ranks run.
    pub fn layout(&self) -> &RankLayout {
        &self.placement.layout
    }

    /// Which machine a worker is on, as the index of the first worker there.
    pub fn machine_of(&self, worker: WorkerId) -> usize {
        self.machines.iter().position(|machine| machine.id == self.machines[worker.index()].id).unwrap_or(0)
    }

    /// What a transfer of no stated size moves.
    pub fn unsized_bytes(&self) -> Bytes {
        match self.layout().sharing {
            _ if self.options.buffers_unsized => Bytes(FLOAT_BYTES),
            Sharing::GpuEach => PAST_ANY_BUFFERS,
            _ => PAST_SOCKET_BUFFERS,
        }
    }

    /// Gives each rank a process of its own, if `program` needs that. Running the program does so too.
    pub fn place_ranks_for(&mut self, program: &Program) -> Result<(), ReplayError> {
        self.plan(program).map(drop)
    }

    fn plan(&mut self, program: &Program) -> Result<Plan, ReplayError> {
        let (plan, ranks) = (Plan::without_stream_limit(program, &Timed)?, self.machines.len());
        if plan.workers.len() > ranks {
            return Err(ReplayError::Invalid(format!("{ranks} ranks cannot run {} workers", plan.workers.len())));
        }
        let most_streams = plan.workers.iter().map(|worker| worker.streams.len()).max().unwrap_or(0);
        check_limit("streams on one worker", most_streams as u64, QUEUES as u64)?;
        // In one process, a rank that connects can wait for the others' kernels, and streams can run out of queues.
        if self.layout().sharing == Sharing::SideBySide && (self.options.cold || plan.stream_count() > QUEUES) {
            (self.placement, self.session) = (RankPlacement::new(&self.machines, false)?, None);
        }
        Ok(plan)
    }

    /// Runs a task, and ends the ranks if it leaves them unusable.
    fn perform(&mut self, task: &Task<'_>) -> Result<Outcome, ReplayError> {
        let mut session = match (self.session.take(), self.idle.take(), self.layout().launcher) {
            (Some(session), ..) => session,
            (None, Some(pool), _) => Session::start(pool, &mut self.placement)?,
            (None, None, None) => Session::start(RankPool::new(self.caller, Vec::new())?, &mut self.placement)?,
            (None, None, Some(launcher)) => {
                return Err(ReplayError::Ranks(format!("the ranks have ended, and only {launcher} can start more")));
            }
        };
        let outcome = session.perform(task)?;
        self.session = outcome.is_clean.then_some(session);
        Ok(outcome)
    }

    /// Runs one of this crate's own measuring programs, which must complete.
    pub(super) fn probe(&mut self, program: &Program, mode: Option<IssueMode>) -> Result<Observation, ReplayError> {
        let (plan, compute, unsized_bytes) = (&self.plan(program)?, &Compute::Timed, Bytes(0));
        let issue_mode = mode.unwrap_or(run_settings::issue_mode(plan, compute, false));
        let derived = run_settings::timeout(program, unsized_bytes, self.placement.processes_per_gpu, issue_mode);
        let timeout = derived.max(self.options.timeout.unwrap_or_default());
        let mut outcome =
            self.perform(&Task { program, plan, compute, issue_mode, unsized_bytes, timeout, runs: 1 })?;
        let seen = outcome.runs.pop().expect("a task runs at least once");
        let fault = match &seen.failure {
            _ if outcome.is_clean => return Ok(seen),
            Some(failure) => failure.clone(),
            None if seen.stuck.is_empty() => "the bytes that arrived are not those that were sent".into(),
            None => format!("it stalled\n{}", positions(program, &seen, &[])),
        };
        Err(ReplayError::Ranks(format!("measuring NCCL before the run: {fault}")))
    }
}

impl Backend for NcclBackend<'_> {
    fn gpu_name(&self) -> &str {
        &self.layout().gpu_name
    }

    /// The delays within a transfer are left out, since the measured links include them.
    fn calibrate(&mut self, program: &Program, compute: &Compute) -> Result<Calibration, ReplayError> {
        let mode = run_settings::issue_mode(&self.plan(program)?, compute, false);
        let workers = self.machines.len().min(2);
        let mut overhead = calibrate::overhead(&mut |probe| self.probe(probe, Some(mode)), workers)?;
        overhead.handshake = Nanos::ZERO;
        Ok(Calibration { overhead, holds_ops_back: mode == IssueMode::WhenRunnable, ..Calibration::default() })
    }

    fn run(&mut self, program: &Program, compute: &Compute, runs: u32) -> Result<Vec<Observation>, ReplayError> {
        let (plan, unsized_bytes) = (&self.plan(program)?, self.unsized_bytes());
        let issue_mode = run_settings::issue_mode(plan, compute, self.options.cold);
        let derived = run_settings::timeout(program, unsized_bytes, self.placement.processes_per_gpu, issue_mode);
        let timeout = self.options.timeout.unwrap_or(derived);
        // Only a first run is cold. Training still needs its later steps.
        let runs = if issue_mode == IssueMode::Cold && !matches!(compute, Compute::Train(_)) { 1 } else { runs.max(1) };
        let task = Task { program, plan, compute, issue_mode, unsized_bytes, timeout, runs };
        let mut outcome = self.perform(&task)?;
        // Streams that share a hardware queue can stall a safe schedule, and the driver chooses which streams share.
        let needs_rerun = outcome.held_up.is_some() || outcome.has_stalled() && !self.options.expects_stall;
        if needs_rerun && issue_mode == IssueMode::Ahead && self.layout().launcher.is_none() {
            outcome = self.perform(&Task { issue_mode: IssueMode::WhenRunnable, ..task })?;
        }
        match (outcome.held_up.map(|op| program.op(op)), outcome.runs.last()) {
            (Some(op), Some(seen)) => Err(ReplayError::Ranks(format!(
                "the run stalled, but the schedule is not at fault: CUDA did not start {op} on worker {}\n{}",
                op.worker(),
                positions(program, seen, &[])
            ))),
            _ => Ok(outcome.runs),
        }
    }
}
