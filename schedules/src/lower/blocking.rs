//! Transfers on the compute stream, in the order in which their results would be made if they were free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use debubble_sim::{Nanos, Program, ProgramError, WorkerId};

use super::build::build;
use super::emit::{Start, TransferStream};
use super::global_order::{self, Turn, TurnOrder};
use super::job::Job;
use super::templates::Transfer;
use crate::costs::Costs;
use crate::pipeline::{Step, Work};

/// At one time, steps end before others start, and lower workers go first.
struct ByTime<'a> {
    costs: &'a Costs,
    now: Nanos,
    turns: BinaryHeap<Reverse<(Nanos, Turn, WorkerId)>>,
}

impl TurnOrder for ByTime<'_> {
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
    let order = ByTime { costs: job.costs, now: Nanos::ZERO, turns: BinaryHeap::new() };
    let rows = global_order::add_transfers(job.pipeline, &job.pipeline.steps(), order);
    build(job, TransferStream::Compute, |out| {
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
