//! Putting all transfers in one global order, which can never deadlock.
//!
//! The pipeline is played through on a clock. When an action ends, its send joins its own row and
//! the receive joins the peer's, so that every row is a part of one order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use debubble_sim::WorkerId;

use crate::{Pipeline, Step};

/// When workers take their steps.
pub(super) trait Clock {
    fn duration(&self, step: Step) -> u64;

    /// The first time at which `worker` can react to what happens at `now`, or start if that is `None`.
    fn next_turn(&self, worker: WorkerId, now: Option<u64>) -> u64;
}

/// At one time, steps end before others start, and lower workers go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    End,
    Start,
}

struct Worker<'a> {
    /// From the step in hand onwards.
    ahead: &'a [Step],
    placed: Vec<Step>,
    is_waiting: bool,
}

struct Sweep<'a, C> {
    pipeline: &'a Pipeline,
    clock: C,
    workers: Vec<Worker<'a>>,
    has_arrived: Vec<bool>,
    queue: BinaryHeap<Reverse<(u64, Event, WorkerId)>>,
}

/// Adds the sends and receives to `rows`, which hold the pipeline's work and no transfers.
pub(super) fn add_transfers(pipeline: &Pipeline, rows: &[Vec<Step>], clock: impl Clock) -> Vec<Vec<Step>> {
    let worker = |row| Worker { ahead: row, placed: Vec::with_capacity(3 * <[Step]>::len(row)), is_waiting: false };
    let first_turn = |(id, _)| Reverse((clock.next_turn(id, None), Event::Start, id));
    let mut sweep = Sweep {
        pipeline,
        workers: rows.iter().map(Vec::as_slice).map(worker).collect(),
        has_arrived: vec![false; pipeline.message_count()],
        queue: pipeline.workers().map(first_turn).collect(),
        clock,
    };
    while let Some(Reverse((now, event, id))) = sweep.queue.pop() {
        match event {
            Event::Start => sweep.start(id, now),
            Event::End => sweep.end(id, now),
        }
    }
    (0..)
        .map(WorkerId)
        .zip(sweep.workers)
        .map(|(id, worker)| finish(pipeline, id, worker, &sweep.has_arrived))
        .collect()
}

impl<C: Clock> Sweep<'_, C> {
    #[inline]
    fn start(&mut self, id: WorkerId, now: u64) {
        let worker = &mut self.workers[id.index()];
        let Some(&step) = worker.ahead.first() else { return };
        let mut inputs = step.actions().filter_map(|action| self.pipeline.input(id, action));
        worker.is_waiting = inputs.any(|(message, _)| !self.has_arrived[self.pipeline.message_index(message)]);
        if worker.is_waiting {
            return;
        }
        worker.placed.push(step);
        match self.clock.duration(step) {
            0 => self.end(id, now),
            duration => self.queue.push(Reverse((now.saturating_add(duration), Event::End, id))),
        }
    }

    #[inline]
    fn end(&mut self, id: WorkerId, now: u64) {
        let step = *self.workers[id.index()].ahead.split_off_first().expect("a step that has started");
        for (message, peer) in step.actions().filter_map(|action| self.pipeline.output(id, action)) {
            self.workers[id.index()].placed.push(Step::Send(message));
            self.has_arrived[self.pipeline.message_index(message)] = true;
            let receiver = &mut self.workers[peer.index()];
            receiver.placed.push(Step::Recv(message));
            if std::mem::take(&mut receiver.is_waiting) {
                self.queue.push(Reverse((self.clock.next_turn(peer, Some(now)), Event::Start, peer)));
            }
        }
        self.queue.push(Reverse((self.clock.next_turn(id, Some(now)), Event::Start, id)));
    }
}

/// Steps are left over only if the compute order itself is stuck. They get their transfers right
/// beside them, so that the program hangs where the order does.
fn finish(pipeline: &Pipeline, id: WorkerId, worker: Worker<'_>, has_arrived: &[bool]) -> Vec<Step> {
    let mut row = worker.placed;
    for step in worker.ahead {
        let inputs = step.actions().filter_map(|action| pipeline.input(id, action)).map(|(message, _)| message);
        row.extend(inputs.filter(|message| !has_arrived[pipeline.message_index(*message)]).map(Step::Recv));
        row.push(*step);
        row.extend(
            step.actions().filter_map(|action| pipeline.output(id, action)).map(|(message, _)| Step::Send(message)),
        );
    }
    row
}
