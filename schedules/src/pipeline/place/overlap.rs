//! The ideal placement: a communicator and a stream for each directed pair of workers.
//!
//! Receives are posted in the sender's order, on a stream that waits for nothing else. Issuing takes
//! no time, so one that is issued just before its use is posted as soon as the one before it ends.

use std::collections::{BTreeMap, VecDeque};

use debubble_sim::{EventId, Program, ProgramBuilder, ProgramError, WorkerId};

use super::emit::{COMPUTE, Emitter, Route};
use crate::{Costs, Message, Pipeline};

/// The messages for one worker that are not yet posted, by sender, in each sender's order.
type Inbox = BTreeMap<WorkerId, VecDeque<Message>>;

pub(super) fn place(pipeline: &Pipeline, costs: &Costs) -> Result<Program, ProgramError> {
    let mut builder = ProgramBuilder::new(pipeline.rows().len())?;
    let mut arrivals: Vec<Option<EventId>> = vec![None; pipeline.message_count()];
    for (row, inbox) in pipeline.rows().iter().zip(inboxes(pipeline)) {
        let mut out = Emitter::new(builder.next_worker(), pipeline, costs, row)?;
        let worker = out.id();
        let mut incoming = BTreeMap::new();
        for (peer, messages) in inbox {
            incoming.insert(peer, (open(&mut out, peer, worker)?, messages));
        }
        let mut outgoing = BTreeMap::new();

        for work in row {
            for (message, peer) in work.actions().filter_map(|action| pipeline.input(worker, action)) {
                let Some((route, pending)) = incoming.get_mut(&peer) else { continue };
                let wanted = pipeline.message_index(message);
                while arrivals[wanted].is_none()
                    && let Some(next) = pending.pop_front()
                {
                    out.recv(next, *route)?;
                    arrivals[pipeline.message_index(next)] = Some(out.record(route.lane));
                }
                if let Some(arrival) = arrivals[wanted].take() {
                    out.wait(COMPUTE, arrival);
                }
            }
            out.compute(*work)?;
            for (message, peer) in work.actions().filter_map(|action| pipeline.output(worker, action)) {
                let route = match outgoing.get(&peer) {
                    Some(route) => *route,
                    None => *outgoing.entry(peer).or_insert(open(&mut out, worker, peer)?),
                };
                let made = out.record(COMPUTE);
                out.wait(route.lane, made);
                out.send(message, route)?;
            }
        }
        out.finish()?;
    }
    builder.finish()
}

fn inboxes(pipeline: &Pipeline) -> Vec<Inbox> {
    let mut inboxes = vec![Inbox::new(); pipeline.rows().len()];
    for (sender, row) in (0..).map(WorkerId).zip(pipeline.rows()) {
        for action in row.iter().flat_map(|work| work.actions()) {
            if let Some((message, receiver)) = pipeline.output(sender, action) {
                inboxes[receiver.index()].entry(sender).or_default().push_back(message);
            }
        }
    }
    inboxes
}

/// This worker's end of the channel from `sender` to `receiver`.
fn open(out: &mut Emitter<'_>, sender: WorkerId, receiver: WorkerId) -> Result<Route, ProgramError> {
    let (peer, stream) =
        if sender == out.id() { (receiver, format!("to {receiver}")) } else { (sender, format!("from {sender}")) };
    Ok(Route { peer, comm: out.comm(&format!("{sender} to {receiver}"), [sender, receiver])?, lane: out.lane(stream)? })
}
