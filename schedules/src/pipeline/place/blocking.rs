//! Transfers on the compute stream, in the order in which their results would be made if they were free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use debubble_sim::{Nanos, Program, ProgramError, WorkerId};

use super::emit::{Start, Streams, Transfer};
use super::job::Job;
use super::sweep::{self, Agenda, Turn};
use crate::{Costs, Step, Work};

/// At one time, steps end before others start, and lower workers go first.
struct ByTime<'a> {
    costs: &'a Costs,
    now: Nanos,
    turns: BinaryHeap<Reverse<(Nanos, Turn, WorkerId)>>,
}

impl Agenda for ByTime<'_> {
    fn next(&mut self) -> Option<(WorkerId, Turn)> {
        let Reverse((now, turn, worker)) = self.turns.pop()?;
        self.now = now;
        Some((worker, turn))
    }

    fn wake(&mut self, worker: WorkerId) {
        self.turns.push(Reverse((self.now, Turn::Start, worker)));
    }

    fn lasts(&mut self, worker: WorkerId, step: Step) -> bool {
        let time = match step.work() {
            Some(Work::Single(action)) => self.costs.time(action),
            Some(Work::Pair(forward, backward)) => self.costs.pair_time(forward, backward),
            None => return false,
        };
        self.turns.push(Reverse((self.now + time, Turn::End, worker)));
        true
    }
}

pub(super) fn lower(job: Job<'_>) -> Result<Program, ProgramError> {
    let agenda = ByTime { costs: job.costs, now: Nanos::ZERO, turns: BinaryHeap::new() };
    let rows = sweep::add_transfers(job.pipeline, &job.pipeline.steps(), agenda);
    job.build(Streams::Compute, |out| {
        for step in &rows[out.id.index()] {
            match (*step, job.pipeline.peer(out.id, *step)) {
                (Step::Compute(work), _) => out.compute(work)?,
                (Step::Send(message), Some(peer)) => _ = out.post(Transfer::Send(message, peer), Start::AtOnce)?,
                (Step::Recv(message), Some(peer)) => _ = out.post(Transfer::Recv(message, peer), Start::AtOnce)?,
                _ => {}
            }
        }
        Ok(())
    })
}
