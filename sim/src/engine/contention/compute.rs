//! Compute that is slower while its worker takes part in a transfer.
//!
//! All compute ops of a worker go at one rate. So each worker counts the work that any one of them
//! gets done, and a change of rate costs the same however many streams are busy.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::events::{Event, Events};
use crate::{Nanos, OpId, WorkerId};

pub(super) struct SlowedCompute {
    slowed_rate: f64,
    workers: Vec<Worker>,
    /// Those on which something has started or ended at this instant.
    changed: Vec<WorkerId>,
}

#[derive(Clone, Default)]
struct Worker {
    transfers: u32,
    /// The work done by `since`, in nanoseconds of running alone. It starts again when nothing runs.
    done: f64,
    since: Nanos,
    rate: f64,
    /// Each op with the bits of the value of `done` at which it ends. Those sort as the values do.
    running: BinaryHeap<Reverse<(u64, OpId)>>,
    /// The end that has an event.
    queued: Option<Nanos>,
}

impl Worker {
    fn done_by(&self, now: Nanos) -> f64 {
        self.done + (now - self.since).0 as f64 * self.rate
    }

    fn next_end(&self) -> Option<Nanos> {
        let Reverse((target, _)) = self.running.peek()?;
        Some(self.since + Nanos(((f64::from_bits(*target) - self.done) / self.rate).round() as u64))
    }
}

impl SlowedCompute {
    pub fn new(workers: usize, slowdown: f64) -> Self {
        Self { slowed_rate: 1.0 / slowdown.max(1.0), workers: vec![Worker::default(); workers], changed: Vec::new() }
    }

    pub fn start(&mut self, id: WorkerId, op: OpId, duration: Nanos, now: Nanos) {
        let worker = &mut self.workers[id.index()];
        if worker.running.is_empty() {
            (worker.done, worker.since, worker.rate) = (0.0, now, 1.0);
        }
        worker.running.push(Reverse(((worker.done_by(now) + duration.0 as f64).to_bits(), op)));
        self.changed.push(id);
    }

    /// A compute op of the worker that has ended by `now`.
    pub fn pop_ended(&mut self, id: WorkerId, now: Nanos) -> Option<OpId> {
        let worker = &mut self.workers[id.index()];
        worker.queued = worker.queued.filter(|queued| *queued > now);
        worker.next_end().filter(|end| *end <= now)?;
        self.changed.push(id);
        worker.running.pop().map(|Reverse((_, op))| op)
    }

    pub fn count_transfer(&mut self, parties: &[WorkerId], change: i32) {
        for id in parties.iter().filter(|_| self.slowed_rate < 1.0) {
            let worker = &mut self.workers[id.index()];
            worker.transfers = worker.transfers.saturating_add_signed(change);
            self.changed.push(*id);
        }
    }

    /// Queues the next end of each worker that has changed.
    pub fn update_rates(&mut self, events: &mut Events) {
        for id in self.changed.drain(..) {
            let worker = &mut self.workers[id.index()];
            let rate = if worker.transfers > 0 { self.slowed_rate } else { 1.0 };
            if rate != worker.rate {
                (worker.done, worker.since, worker.rate) = (worker.done_by(events.now), events.now, rate);
            }
            if let Some(end) = worker.next_end().filter(|end| Some(*end) != worker.queued) {
                worker.queued = Some(end);
                events.push(end, Event::ComputeEnds(id));
            }
        }
    }
}
