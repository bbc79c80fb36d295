//! The ideal placement: a communicator and a stream for each directed pair of workers.
//!
//! Receives are posted in the sender's order, on a stream that waits for nothing else. Issuing takes
//! no time, so one that is issued just before its use is posted as soon as the one before it ends.

use std::slice::Iter;

use debubble_sim::internal::RepeatedOps;
use debubble_sim::{Action, EventId, OpId, Program, ProgramError, WorkerId};
use foldhash::HashMap;

use super::build::build;
use super::emit::{Emitter, Start, TransferStream};
use super::job::Job;
use super::streams::COMPUTE;
use super::templates::Transfer;
use crate::pipeline::{Message, Pipeline, Work, for_each_action};

/// The senders to one worker in rising order, each with its messages in its own order.
type Incoming = Vec<(WorkerId, Vec<Message>)>;

/// What one worker has yet to receive.
struct PendingReceives<'a> {
    /// By sender: the messages whose receive is not posted.
    unposted: Vec<(WorkerId, Iter<'a, Message>)>,
    /// The event after each receive that was posted on the way to another.
    early: HashMap<Message, EventId>,
}

/// The ops of one action of each stage and kind. Copying those for the next microbatch is several times faster than
/// writing them again.
struct EarlierActions {
    by_stage: Vec<[Option<EarlierAction>; 4]>,
    /// Actions before this op cannot be copied: they are another worker's, or other events are free now.
    since: OpId,
}

#[derive(Clone)]
struct EarlierAction {
    first: OpId,
    ops: RepeatedOps,
    /// Its input, with the place of its sender among the pending receives.
    input: Option<(usize, Message)>,
}

pub(super) fn lower(job: Job<'_>) -> Result<Program, ProgramError> {
    lower_with(job, |out| out.microbatches_are_alike())
}

fn lower_with(job: Job<'_>, may_copy: impl Fn(&Emitter<'_>) -> bool) -> Result<Program, ProgramError> {
    let incoming = incoming_messages(job.pipeline);
    let mut earlier =
        EarlierActions { by_stage: vec![Default::default(); job.pipeline.stages() as usize], since: OpId(0) };
    build(job, TransferStream::Own, |out| {
        let unposted = incoming[out.id.index()].iter().map(|(sender, messages)| (*sender, messages.iter())).collect();
        let mut pending = PendingReceives { unposted, early: HashMap::default() };
        let copies_ops = may_copy(out);
        earlier.forget(out);
        for work in out.row() {
            match *work {
                Work::Single(action) if copies_ops => earlier.write(out, &mut pending, action)?,
                Work::Single(action) => pending.write(out, action)?,
                pair => {
                    earlier.forget(out);
                    pair.actions().try_for_each(|action| pending.await_input(out, action))?;
                    out.compute(pair)?;
                    pair.actions().try_for_each(|action| send_output(out, action))?;
                }
            }
        }
        Ok(())
    })
}

impl EarlierActions {
    fn forget(&mut self, out: &Emitter<'_>) {
        self.since = out.streams.worker.next_op();
    }

    #[inline(always)]
    fn write(
        &mut self,
        out: &mut Emitter<'_>,
        pending: &mut PendingReceives<'_>,
        action: Action,
    ) -> Result<(), ProgramError> {
        let Some(known) = self.by_stage[action.stage as usize].get_mut(action.kind as usize) else {
            return pending.write(out, action);
        };
        let microbatch = action.microbatch;
        if let Some(EarlierAction { ops, input, .. }) = known.as_ref().filter(|known| known.first >= self.since)
            && input.is_none_or(|(sender, message)| pending.take_if_next(sender, Message { microbatch, ..message }))
        {
            out.streams.worker.repeat_ops(ops, microbatch);
            return Ok(());
        }
        let (first, input) = (out.streams.worker.next_op(), pending.input_in_order(out, action));
        pending.write(out, action)?;
        match input {
            Some(input) => *known = Some(EarlierAction { first, ops: out.streams.worker.ops_since(first), input }),
            None => self.forget(out),
        }
        Ok(())
    }
}

impl PendingReceives<'_> {
    fn write(&mut self, out: &mut Emitter<'_>, action: Action) -> Result<(), ProgramError> {
        self.await_input(out, action)?;
        out.compute(Work::Single(action))?;
        send_output(out, action)
    }

    /// The action's input, if it has one, unless receives are posted out of the order of their use.
    fn input_in_order(&self, out: &Emitter<'_>, action: Action) -> Option<Option<(usize, Message)>> {
        self.early.is_empty().then_some(())?;
        let Some((wanted, peer)) = out.job.pipeline.input(out.id, action) else { return Some(None) };
        let sender = self.unposted.binary_search_by_key(&peer, |(sender, _)| *sender).ok()?;
        (self.unposted[sender].1.as_slice().first() == Some(&wanted)).then_some(Some((sender, wanted)))
    }

    #[inline(always)]
    fn take_if_next(&mut self, sender: usize, message: Message) -> bool {
        let messages = &mut self.unposted[sender].1;
        messages.as_slice().first() == Some(&message) && messages.next().is_some()
    }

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
        for_each_action(row, |action| {
            let Some((message, receiver)) = pipeline.output(sender, action) else { return };
            let messages = &mut outgoing[receiver.index()];
            if messages.is_empty() {
                receivers.push(receiver.index());
            }
            messages.push(message);
        });
        for receiver in receivers.drain(..) {
            incoming[receiver].push((sender, std::mem::take(&mut outgoing[receiver])));
        }
    }
    incoming
}

#[cfg(test)]
mod tests {
    use debubble_sim::Nanos;

    use super::*;
    use crate::costs::{Costs, StageCosts};
    use crate::pipeline::{Generator, Shape};

    #[test]
    fn copying_an_earlier_action_gives_the_same_ops() {
        for (workers, microbatches) in [(1, 3), (2, 7), (4, 9)] {
            let built_ins = Generator::ALL.iter().filter_map(|it| it.generate(Shape::new(workers, microbatches)).ok());
            for pipeline in built_ins {
                let stage = StageCosts::new(Nanos(1), Nanos(2), Nanos(3));
                let costs = Costs::new(vec![stage; pipeline.stages() as usize]);
                let job = Job::new(&pipeline, &costs, Default::default()).unwrap();
                let ops = |program: Program| program.ops().map(|op| op.to_op()).collect::<Vec<_>>();
                assert_eq!(ops(lower(job).unwrap()), ops(lower_with(job, |_| false).unwrap()));
            }
        }
    }
}
