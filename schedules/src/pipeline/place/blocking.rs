//! Transfers on the compute stream, in the order in which their results would be made if they were free.

use debubble_sim::{Program, ProgramError, WorkerId};

use super::emit::{Job, Streams, Transfer};
use super::sweep::{self, Clock};
use crate::{Costs, Step, Work};

struct ByCost<'a>(&'a Costs);

impl Clock for ByCost<'_> {
    fn duration(&self, step: Step) -> u64 {
        match step.work() {
            Some(Work::Single(action)) => self.0.time(action).0,
            Some(Work::Pair(forward, backward)) => self.0.pair_time(forward, backward).0,
            None => 0,
        }
    }

    fn next_turn(&self, _: WorkerId, now: Option<u64>) -> u64 {
        now.unwrap_or(0)
    }
}

pub(super) fn lower(job: Job<'_>) -> Result<Program, ProgramError> {
    let rows = sweep::add_transfers(job.pipeline, &job.pipeline.steps(), ByCost(job.costs));
    job.build(Streams::Compute, |out| {
        for step in &rows[out.id.index()] {
            match (*step, job.pipeline.peer(out.id, *step)) {
                (Step::Compute(work), _) => out.compute(work)?,
                (Step::Send(message), Some(peer)) => out.group([Some(Transfer::Send(message, peer))])?,
                (Step::Recv(message), Some(peer)) => out.group([Some(Transfer::Recv(message, peer))])?,
                _ => {}
            }
        }
        Ok(())
    })
}
