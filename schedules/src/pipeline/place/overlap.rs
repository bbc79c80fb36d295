//! The ideal placement: a communicator and a stream for each directed pair of workers.
//!
//! Receives are posted in the sender's order, on a stream that waits for nothing else. Issuing takes
//! no time, so one that is issued just before its use is posted as soon as the one before it ends.

use std::collections::BTreeMap;

use debubble_sim::{EventId, Program, ProgramError, WorkerId};

use super::emit::{COMPUTE, Emitter, Job, Streams, Transfer};
use crate::{Message, Pipeline};

/// The messages for one worker, by sender, in each sender's order.
type Inbox = BTreeMap<WorkerId, Vec<Message>>;

pub(super) fn lower(job: Job<'_>) -> Result<Program, ProgramError> {
    let pipeline = job.pipeline;
    let inboxes = inboxes(pipeline);
    let mut arrivals: Vec<Option<EventId>> = vec![None; pipeline.message_count()];
    job.build(Streams::Own, |out| {
        let worker = out.id;
        let mut unposted: BTreeMap<_, _> =
            inboxes[worker.index()].iter().map(|(peer, all)| (*peer, all.iter())).collect();
        for work in out.row() {
            for (message, peer) in work.actions().filter_map(|action| pipeline.input(worker, action)) {
                let Some(unposted) = unposted.get_mut(&peer) else { continue };
                let wanted = pipeline.message_index(message);
                while arrivals[wanted].is_none()
                    && let Some(next) = unposted.next()
                {
                    let lane = out.post(Transfer::Recv(*next, peer), |_, _| {})?;
                    arrivals[pipeline.message_index(*next)] = Some(out.record(lane));
                }
                if let Some(arrival) = arrivals[wanted].take() {
                    out.wait(COMPUTE, arrival);
                }
            }
            out.compute(*work)?;
            for (message, peer) in work.actions().filter_map(|action| pipeline.output(worker, action)) {
                out.post(Transfer::Send(message, peer), Emitter::follow_compute)?;
            }
        }
        Ok(())
    })
}

fn inboxes(pipeline: &Pipeline) -> Vec<Inbox> {
    let mut inboxes = vec![Inbox::new(); pipeline.rows().len()];
    for (sender, row) in pipeline.workers() {
        for action in row.iter().flat_map(|work| work.actions()) {
            if let Some((message, receiver)) = pipeline.output(sender, action) {
                inboxes[receiver.index()].entry(sender).or_default().push(message);
            }
        }
    }
    inboxes
}
