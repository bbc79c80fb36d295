//! How `torch.distributed` runs sends and receives that are not awaited at once.
//!
//! Each goes on its communicator's own stream, after all that the compute stream has been given so
//! far. Waiting for one holds the compute stream, and never the host.

use debubble_sim::{Action, EventId, Program, ProgramError};

use super::build::{ReplicaSteps, build_with};
use super::emit::{Emitter, Start, TransferStream};
use super::job::Job;
use super::streams::COMPUTE;
use super::templates::Transfer;
use crate::pipeline::{Message, Pipeline, Step, Work};

/// Transfers that have been posted and not yet awaited.
pub(super) struct InFlight(Vec<Option<EventId>>);

impl InFlight {
    pub(super) fn new(pipeline: &Pipeline) -> Self {
        Self(vec![None; pipeline.message_count()])
    }

    /// Notes the event that follows a transfer.
    #[inline]
    pub(super) fn expect(&mut self, out: &Emitter<'_>, message: Message, event: EventId) {
        self.0[out.job.pipeline.message_index(message)] = Some(event);
    }

    /// Holds compute for a transfer, unless it has been awaited.
    #[inline(always)]
    pub(super) fn wait(&mut self, out: &mut Emitter<'_>, message: Message) {
        if let Some(event) = self.0[out.job.pipeline.message_index(message)].take() {
            out.streams.wait(COMPUTE, event);
        }
    }

    /// Waits for the inputs of `work`, and runs it.
    #[inline(always)]
    pub(super) fn compute(&mut self, out: &mut Emitter<'_>, work: Work) -> Result<(), ProgramError> {
        match work {
            Work::Single(action) => self.await_input(out, action),
            pair => pair.actions().for_each(|action| self.await_input(out, action)),
        }
        out.compute(work)
    }

    #[inline(always)]
    fn await_input(&mut self, out: &mut Emitter<'_>, action: Action) {
        if let Some((message, _)) = out.job.pipeline.input(out.id, action) {
            self.wait(out, message);
        }
    }
}

/// Posts a transfer, and records an event at its end.
#[inline(always)]
pub(super) fn post(out: &mut Emitter<'_>, transfer: Transfer) -> Result<EventId, ProgramError> {
    let stream = out.post(transfer, Start::AfterCompute)?;
    Ok(out.streams.record(stream))
}

pub(super) fn lower(job: Job<'_>, rows: &[Vec<Step>]) -> Result<Program, ProgramError> {
    let pipeline = job.pipeline;
    let mut receives = InFlight::new(pipeline);
    let mut sends = None;
    let write = |out: &mut Emitter<'_>| {
        let row = &rows[out.id.index()];
        let awaits_sends = row.iter().any(|step| matches!(step, Step::WaitSend(_)));
        let mut sends = awaits_sends.then(|| sends.get_or_insert_with(|| InFlight::new(pipeline)));
        for step in row {
            if let Step::Compute(work) = *step {
                receives.compute(out, work)?;
                continue;
            }
            match (*step, pipeline.peer(out.id, *step), &mut sends) {
                (Step::Recv(message), Some(peer), _) => {
                    let event = post(out, Transfer::Recv(message, peer))?;
                    receives.expect(out, message, event);
                }
                (Step::Send(message), Some(peer), None) => {
                    out.post(Transfer::Send(message, peer), Start::AfterCompute)?;
                }
                (Step::Send(message), Some(peer), Some(sends)) => {
                    let event = post(out, Transfer::Send(message, peer))?;
                    sends.expect(out, message, event);
                }
                (Step::WaitSend(message), Some(_), Some(sends)) => sends.wait(out, message),
                (step, ..) => out.replica_step(step)?,
            }
        }
        Ok(())
    };
    build_with(job, TransferStream::Own, ReplicaSteps::Written(rows), write)
}
