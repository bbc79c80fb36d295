//! The ideal placement: a communicator and a stream for each directed pair of workers.
//!
//! Receives are posted in the sender's order, on a stream that waits for nothing else. Issuing takes
//! no time, so one that is issued just before its use is posted as soon as the one before it ends.

use std::slice::Iter;

use debubble_sim::{Action, EventId, Program, ProgramError, WorkerId};
use foldhash::HashMap;

use super::build::build;
use super::emit::{Emitter, Start, TransferStream};
use super::job::Job;
use super::streams::COMPUTE;
use super::templates::Transfer;
use crate::pipeline::{Message, Pipeline, Work};

/// The senders to one worker in rising order, each with its messages in its own order.
type Incoming = Vec<(WorkerId, Vec<Message>)>;

/// What one worker has yet to receive.
struct PendingReceives<'a> {
    /// By sender: the messages whose receive is not posted.
    unposted: Vec<(WorkerId, Iter<'a, Message>)>,
    /// The event after each receive that was posted on the way to another.
    early: HashMap<Message, EventId>,
}

pub(super) fn lower(job: Job<'_>) -> Result<Program, ProgramError> {
    let incoming = incoming_messages(job.pipeline);
    build(job, TransferStream::Own, |out| {
        let unposted = incoming[out.id.index()].iter().map(|(sender, messages)| (*sender, messages.iter())).collect();
        let mut pending = PendingReceives { unposted, early: HashMap::default() };
        for work in out.row() {
            match *work {
                Work::Single(action) => {
                    pending.await_input(out, action)?;
                    out.compute(Work::Single(action))?;
                    send_output(out, action)?;
                }
                pair => {
                    pair.actions().try_for_each(|action| pending.await_input(out, action))?;
                    out.compute(pair)?;
                    pair.actions().try_for_each(|action| send_output(out, action))?;
                }
            }
        }
        Ok(())
    })
}

impl PendingReceives<'_> {
    #[inline(always)]
    fn await_input(&mut self, out: &mut Emitter<'_>, action: Action) -> Result<(), ProgramError> {
        let Some((wanted, peer)) = out.job.pipeline.input(out.id, action) else { return Ok(()) };
        if !self.early.is_empty()
            && let Some(arrival) = self.early.remove(&wanted)
        {
            out.streams.wait(COMPUTE, arrival);
            return Ok(());
        }
        let Ok(sender) = self.unposted.binary_search_by_key(&peer, |(sender, _)| *sender) else { return Ok(()) };
        for &message in &mut self.unposted[sender].1 {
            let stream = out.post(Transfer::Recv(message, peer), Start::AtOnce)?;
            let arrival = out.streams.record(stream);
            if message == wanted {
                out.streams.wait(COMPUTE, arrival);
                break;
            }
            self.early.insert(message, arrival);
        }
        Ok(())
    }
}

#[inline(always)]
fn send_output(out: &mut Emitter<'_>, action: Action) -> Result<(), ProgramError> {
    let Some((message, peer)) = out.job.pipeline.output(out.id, action) else { return Ok(()) };
    out.post(Transfer::Send(message, peer), Start::AfterCompute).map(drop)
}

#[inline(never)]
fn incoming_messages(pipeline: &Pipeline) -> Vec<Incoming> {
    let mut incoming = vec![Incoming::new(); pipeline.rows().len()];
    // For each receiver, what the sender in hand has for it.
    let mut outgoing = vec![Vec::new(); pipeline.rows().len()];
    let mut receivers = Vec::new();
    for (sender, row) in pipeline.workers() {
        for work in row {
            for action in work.actions() {
                let Some((message, receiver)) = pipeline.output(sender, action) else { continue };
                let messages = &mut outgoing[receiver.index()];
                if messages.is_empty() {
                    receivers.push(receiver.index());
                }
                messages.push(message);
            }
        }
        for receiver in receivers.drain(..) {
            incoming[receiver].push((sender, std::mem::take(&mut outgoing[receiver])));
        }
    }
    incoming
}
