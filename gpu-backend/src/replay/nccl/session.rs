//! Seated ranks, and the orders that take them through a program.

use debubble_sim::{Bytes, Nanos, OpId, OpKind, Program};

use super::comms::Registry;
use super::crew::{Crew, Cut};
use super::gather::{Gathered, gather};
use super::protocol::{Job, NewComm, Order, Pace, Reply};
use super::seating::Seating;
use super::terms;
use crate::replay::plan::Plan;
use crate::replay::{Compute, Observation, ReplayError};

/// A program, and how to run it.
#[derive(Clone, Copy)]
pub(super) struct Task<'a> {
    pub program: &'a Program,
    pub plan: &'a Plan,
    pub compute: &'a Compute,
    pub pace: Pace,
    pub unsized_bytes: Bytes,
    pub patience: Nanos,
    pub runs: u32,
}

pub(super) struct Outcome {
    pub runs: Vec<Observation>,
    /// Whether the ranks are fit for another program.
    pub is_clean: bool,
    /// After a stall, an op that was held up by something else than the program.
    pub held_up: Option<OpId>,
}

impl Outcome {
    /// Whether the last run stalled with no call having failed.
    pub fn has_stalled(&self) -> bool {
        self.runs.last().is_some_and(|run| !run.stuck.is_empty() && run.failure.is_none())
    }
}

pub(super) struct Session {
    crew: Crew,
    registry: Registry,
    workers: usize,
    is_one_process: bool,
}

impl Session {
    pub fn start(mut crew: Crew, seating: &mut Seating) -> Result<Self, ReplayError> {
        crew.grow_to(seating.seats.len())?;
        if let Some(Reply::Seated(version)) = crew.ask(|process| Order::Sit(seating.seats[process].clone()))?.pop() {
            seating.layout.nccl_version = Some(version);
        }
        let (workers, is_one_process) = (seating.layout.workers, seating.seats.len() == 1);
        Ok(Self { crew, registry: Registry::default(), workers, is_one_process })
    }

    /// Stops at the first run that stalls, or that could spoil the next.
    pub fn perform(&mut self, task: &Task<'_>) -> Result<Outcome, ReplayError> {
        self.load(task)?;
        let leaves_messages = terms::leaves_messages(task.program);
        let mut outcome = Outcome { runs: Vec::new(), is_clean: true, held_up: None };
        while outcome.is_clean && outcome.runs.len() < task.runs as usize {
            let (reports, cut) = self.crew.run(task.patience)?;
            let Gathered { seen, held_up, missing } = gather(task.program, task.plan, task.pace, reports)?;
            let positions = || positions(task.program, &seen, &missing);
            match cut {
                Some(Cut::Interrupted) => return Err(ReplayError::Interrupted(positions())),
                Some(Cut::Lost(fate)) => return Err(ReplayError::Ranks(format!("{fate}\n{}", positions()))),
                // Its tags were not read, so nothing says that the right messages came.
                Some(Cut::Stalled) if seen.stuck.is_empty() => {
                    let cause = seen.failure.unwrap_or("the run ended just as the watchdog gave up on it".into());
                    return Err(ReplayError::Ranks(cause));
                }
                _ => {}
            }
            // Messages that differ in size leave parts of themselves behind.
            let is_torn = |(got, sent): &(OpId, OpId)| {
                let (got, sent) = (task.program.op(*got), task.program.op(*sent));
                got.id() == sent.id() || got.bytes() != sent.bytes() || got.kind().name() == sent.kind().name()
            };
            outcome.is_clean = cut.is_none() && !leaves_messages && !seen.wrong_messages.iter().any(is_torn);
            outcome.held_up = held_up.filter(|_| seen.failure.is_none());
            outcome.runs.push(seen);
        }
        Ok(outcome)
    }

    fn load(&mut self, task: &Task<'_>) -> Result<(), ReplayError> {
        let slots = self.registry.assign(task.program, task.pace == Pace::Cold);
        let barrier = (!self.is_one_process).then(|| self.registry.of_all(self.workers));
        self.make_communicators()?;
        let mut text = Vec::new();
        task.program.write_json(&mut text).expect("writing to memory does not fail");
        let program = String::from_utf8(text).expect("JSON is text");
        let (compute, unsized_bytes, pace) = (task.compute.clone(), task.unsized_bytes, task.pace);
        let job = Box::new(Job { program, compute, slots, barrier, unsized_bytes, pace });
        let needs = |reply| if let Reply::Loaded(needs) = reply { needs } else { Vec::new() };
        let loaded = self.crew.ask(|_| Order::Load(job.clone()))?;
        let connections = self.registry.take_connections(loaded.into_iter().flat_map(needs));
        self.crew.ask(|_| Order::Connect(connections.clone())).map(drop)
    }

    /// The first process listens for the members of all of them.
    fn make_communicators(&mut self) -> Result<(), ReplayError> {
        let new = self.registry.take_new();
        let named = self.crew.ask(|process| Order::Name(if process == 0 { new.len() } else { 0 }))?;
        let ids = named.into_iter().flat_map(|reply| if let Reply::Named(ids) = reply { ids } else { Vec::new() });
        let comms: Vec<NewComm> =
            new.into_iter().zip(ids).map(|((slot, members), id)| NewComm { slot, members, id }).collect();
        self.crew.ask(|_| Order::Join(comms.clone())).map(drop)
    }
}

/// A line for each worker, with the ops that it stood at.
pub(super) fn positions(program: &Program, seen: &Observation, missing: &[u32]) -> String {
    let line = |worker: debubble_sim::WorkerId| {
        let ops = seen.stuck.iter().map(|op| program.op(*op)).filter(|op| op.worker() == worker);
        // A stream that waits for an event stands behind another of the same worker.
        let ops: Vec<String> = ops.filter(|op| op.kind() != OpKind::Wait).map(|op| op.to_string()).collect();
        match ops.is_empty() {
            _ if missing.contains(&worker.0) => format!("  worker {worker} gave no report"),
            true => format!("  worker {worker} had finished"),
            false => format!("  worker {worker} stood at {}", ops.join("; ")),
        }
    };
    program.workers().map(line).collect::<Vec<_>>().join("\n")
}
