//! The ideal placement: a communicator and a stream for each directed pair of workers.
//!
//! Receives are posted in the sender's order, on a stream that waits for nothing else. Issuing takes
//! no time, so one that is issued just before its use is posted as soon as the one before it ends.

use debubble_sim::{EventId, Program, ProgramError, WorkerId};

use super::emit::{COMPUTE, Start, Streams, Transfer};
use super::job::Job;
use crate::{Message, Pipeline};

/// The senders to one worker in rising order, each with its messages in its own order.
type Inbox = Vec<(WorkerId, Vec<Message>)>;

pub(super) fn lower(job: Job<'_>) -> Result<Program, ProgramError> {
    let pipeline = job.pipeline;
    let inboxes = inboxes(pipeline);
    let mut arrivals: Vec<Option<EventId>> = vec![None; pipeline.message_count()];
    job.build(Streams::Own, |out| {
        let worker = out.id;
        let inbox = &inboxes[worker.index()];
        let mut unposted: Vec<_> = inbox.iter().map(|(_, messages)| messages.iter()).collect();
        for work in out.row() {
            for action in work.actions() {
                let Some((message, peer)) = pipeline.input(worker, action) else { continue };
                let Ok(sender) = inbox.binary_search_by_key(&peer, |(sender, _)| *sender) else { continue };
                let wanted = pipeline.message_index(message);
                while arrivals[wanted].is_none()
                    && let Some(next) = unposted[sender].next()
                {
                    let lane = out.post(Transfer::Recv(*next, peer), Start::AtOnce)?;
                    arrivals[pipeline.message_index(*next)] = Some(out.record(lane));
                }
                if let Some(arrival) = arrivals[wanted].take() {
                    out.wait(COMPUTE, arrival);
                }
            }
            out.compute(*work)?;
            for action in work.actions() {
                let Some((message, peer)) = pipeline.output(worker, action) else { continue };
                out.post(Transfer::Send(message, peer), Start::AfterCompute)?;
            }
        }
        Ok(())
    })
}

#[inline(never)]
fn inboxes(pipeline: &Pipeline) -> Vec<Inbox> {
    let mut inboxes = vec![Inbox::new(); pipeline.rows().len()];
    // For each receiver, what the sender in hand has for it.
    let mut outboxes = vec![Vec::new(); pipeline.rows().len()];
    let mut receivers = Vec::new();
    for (sender, row) in pipeline.workers() {
        for work in row {
            for action in work.actions() {
                let Some((message, receiver)) = pipeline.output(sender, action) else { continue };
                let outbox = &mut outboxes[receiver.index()];
                if outbox.is_empty() {
                    receivers.push(receiver.index());
                }
                outbox.push(message);
            }
        }
        for receiver in receivers.drain(..) {
            inboxes[receiver].push((sender, std::mem::take(&mut outboxes[receiver])));
        }
    }
    inboxes
}
