//! How `torch.distributed` runs sends and receives that are not awaited at once.
//!
//! Each goes on its communicator's own stream, after all that the compute stream has been given so
//! far. Waiting for one holds the compute stream, and never the host.

use debubble_sim::{EventId, Program, ProgramError};

use super::emit::{COMPUTE, Emitter, Start, Streams, Transfer};
use super::job::Job;
use crate::{Message, Pipeline, Step, Work};

/// Transfers that have been posted and not yet awaited.
pub(super) struct InFlight(Vec<Option<EventId>>);

impl InFlight {
    pub(super) fn new(pipeline: &Pipeline) -> Self {
        Self(vec![None; pipeline.message_count()])
    }

    /// Notes the mark that follows a transfer.
    #[inline]
    pub(super) fn expect(&mut self, out: &Emitter<'_>, message: Message, mark: EventId) {
        self.0[out.job.pipeline.message_index(message)] = Some(mark);
    }

    /// Holds compute for a transfer, unless it has been awaited.
    #[inline]
    pub(super) fn wait(&mut self, out: &mut Emitter<'_>, message: Message) {
        if let Some(mark) = self.0[out.job.pipeline.message_index(message)].take() {
            out.wait(COMPUTE, mark);
        }
    }

    /// Waits for the inputs of `work`, and runs it.
    #[inline]
    pub(super) fn compute(&mut self, out: &mut Emitter<'_>, work: Work) -> Result<(), ProgramError> {
        let (pipeline, worker) = (out.job.pipeline, out.id);
        for action in work.actions() {
            if let Some((message, _)) = pipeline.input(worker, action) {
                self.wait(out, message);
            }
        }
        out.compute(work)
    }
}

/// Posts a transfer, and marks its end.
#[inline]
pub(super) fn post(out: &mut Emitter<'_>, transfer: Transfer) -> Result<EventId, ProgramError> {
    let lane = out.post(transfer, Start::AfterCompute)?;
    Ok(out.record(lane))
}

pub(super) fn lower(job: Job<'_>, rows: &[Vec<Step>]) -> Result<Program, ProgramError> {
    let pipeline = job.pipeline;
    let mut arrivals = InFlight::new(pipeline);
    let mut departures = None;
    let write = |out: &mut Emitter<'_>| {
        let row = &rows[out.id.index()];
        let awaits_sends = row.iter().any(|step| matches!(step, Step::WaitSend(_)));
        let mut departures = awaits_sends.then(|| departures.get_or_insert_with(|| InFlight::new(pipeline)));
        for step in row {
            match (*step, pipeline.peer(out.id, *step), &mut departures) {
                (Step::Compute(work), ..) => arrivals.compute(out, work)?,
                (Step::Recv(message), Some(peer), _) => {
                    let mark = post(out, Transfer::Recv(message, peer))?;
                    arrivals.expect(out, message, mark);
                }
                (Step::Send(message), Some(peer), None) => {
                    out.post(Transfer::Send(message, peer), Start::AfterCompute)?;
                }
                (Step::Send(message), Some(peer), Some(departures)) => {
                    let mark = post(out, Transfer::Send(message, peer))?;
                    departures.expect(out, message, mark);
                }
                (Step::WaitSend(message), Some(_), Some(departures)) => departures.wait(out, message),
                (step, ..) if job.replicas > 1 => out.replica_step(step)?,
                _ => {}
            }
        }
        Ok(())
    };
    job.build_with(Streams::Own, |_| Vec::new(), write)
}
