//! Ranks that have opened their GPUs, and the commands that take them through a program.

use debubble_sim::{Bytes, Nanos, OpId, OpKind, Program};

use super::comms::Registry;
use super::merge::{Merged, merge};
use super::placement::RankPlacement;
use super::pool::{RankPool, StopReason};
use super::protocol::{Command, IssueMode, Job, NewComm, Reply};
use super::run_settings;
use crate::cuda::GpuError;
use crate::replay::compute::Compute;
use crate::replay::error::ReplayError;
use crate::replay::observe::Observation;
use crate::replay::plan::Plan;
use crate::replay::serialized::SerializedProgram;

/// A program, and how to run it.
#[derive(Clone, Copy)]
pub(super) struct Task<'a> {
    pub program: &'a Program,
    pub plan: &'a Plan,
    pub compute: &'a Compute,
    pub issue_mode: IssueMode,
    pub unsized_bytes: Bytes,
    pub timeout: Nanos,
    pub runs: u32,
}

pub(super) struct Outcome {
    pub runs: Vec<Observation>,
    /// Whether the ranks can run another program.
    pub is_clean: bool,
    /// After a stall, an op that was blocked by something other than the program.
    pub held_up: Option<OpId>,
}

impl Outcome {
    /// Whether the last run stalled with no call having failed.
    pub fn has_stalled(&self) -> bool {
        self.runs.last().is_some_and(|run| !run.stuck.is_empty() && run.failure.is_none())
    }
}

pub(super) struct Session<'a> {
    pool: RankPool<'a>,
    registry: Registry,
    workers: usize,
    is_one_process: bool,
}

impl<'a> Session<'a> {
    pub fn start(mut pool: RankPool<'a>, placement: &mut RankPlacement) -> Result<Self, ReplayError> {
        pool.grow_to(placement.assignments.len())?;
        if let Some(Reply::Opened(version)) =
            pool.ask(|process| Command::Open(placement.assignments[process].clone()))?.pop()
        {
            placement.layout.nccl_version = Some(version);
        }
        let (workers, is_one_process) = (placement.layout.workers, placement.assignments.len() == 1);
        Ok(Self { pool, registry: Registry::default(), workers, is_one_process })
    }

    /// Stops at the first run that stalls, or that could affect the next.
    pub fn perform(&mut self, task: &Task<'_>) -> Result<Outcome, ReplayError> {
        self.load(task)?;
        let leaves_messages = run_settings::leaves_messages(task.program);
        let mut outcome = Outcome { runs: Vec::new(), is_clean: true, held_up: None };
        while outcome.is_clean && outcome.runs.len() < task.runs as usize {
            let (reports, stop) = self.pool.run(task.timeout)?;
            let Merged { seen, held_up, missing } = merge(task.program, task.plan, task.issue_mode, reports)?;
            let positions = || positions(task.program, &seen, &missing);
            match stop {
                Some(StopReason::Cancelled) => return Err(GpuError::Cancelled(positions()).into()),
                Some(StopReason::ProcessLost(cause)) => {
                    return Err(ReplayError::Ranks(format!("{cause}\n{}", positions())));
                }
                // Its tags were not read, so nothing says that the right messages came.
                Some(StopReason::Stalled) if seen.stuck.is_empty() => {
                    let cause = seen.failure.unwrap_or("the run ended just as the watchdog gave up on it".into());
                    return Err(ReplayError::Ranks(cause));
                }
                _ => {}
            }
            // Messages that differ in size leave parts of themselves behind.
            let leaves_bytes = |(got, sent): &(OpId, OpId)| {
                let (got, sent) = (task.program.op(*got), task.program.op(*sent));
                got.id() == sent.id() || got.bytes() != sent.bytes() || got.kind().name() == sent.kind().name()
            };
            outcome.is_clean = stop.is_none() && !leaves_messages && !seen.wrong_messages.iter().any(leaves_bytes);
            outcome.held_up = held_up.filter(|_| seen.failure.is_none());
            outcome.runs.push(seen);
        }
        Ok(outcome)
    }

    fn load(&mut self, task: &Task<'_>) -> Result<(), ReplayError> {
        let slots = self.registry.assign(task.program, task.issue_mode == IssueMode::Cold);
        let barrier = (!self.is_one_process).then(|| self.registry.of_all(self.workers));
        self.make_communicators()?;
        let program = SerializedProgram::new(task.program);
        let (compute, unsized_bytes, issue_mode) = (task.compute.clone(), task.unsized_bytes, task.issue_mode);
        let job = Box::new(Job { program, compute, slots, barrier, unsized_bytes, issue_mode });
        let connections = |reply| if let Reply::Loaded(connections) = reply { connections } else { Vec::new() };
        let loaded = self.pool.ask(|_| Command::Load(job.clone()))?;
        let connections = self.registry.take_connections(loaded.into_iter().flat_map(connections));
        self.pool.ask(|_| Command::Connect(connections.clone())).map(drop)
    }

    /// The first process listens for the members of all of them.
    fn make_communicators(&mut self) -> Result<(), ReplayError> {
        let new = self.registry.take_new();
        let replies = self.pool.ask(|process| Command::NewIds(if process == 0 { new.len() } else { 0 }))?;
        let ids = replies.into_iter().flat_map(|reply| if let Reply::Ids(ids) = reply { ids } else { Vec::new() });
        let comms: Vec<NewComm> =
            new.into_iter().zip(ids).map(|((slot, members), id)| NewComm { slot, members, id }).collect();
        self.pool.ask(|_| Command::Join(comms.clone())).map(drop)
    }
}

/// A line for each worker, with the ops that it was at.
pub(super) fn positions(program: &Program, seen: &Observation, missing: &[u32]) -> String {
    let line = |worker: debubble_sim::WorkerId| {
        let ops = seen.stuck.iter().map(|op| program.op(*op)).filter(|op| op.worker() == worker);
        // A stream that waits for an event is blocked by another of the same worker.
        let ops: Vec<String> = ops.filter(|op| op.kind() != OpKind::Wait).map(|op| op.to_string()).collect();
        match ops.is_empty() {
            _ if missing.contains(&worker.0) => format!("  worker {worker} gave no report"),
            true => format!("  worker {worker} had finished"),
            false => format!("  worker {worker} was at {}", ops.join("; ")),
        }
    };
    program.workers().map(line).collect::<Vec<_>>().join("\n")
}
