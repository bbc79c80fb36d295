//! A pipeline's transfers, and the times that a global order of them gives.

use std::collections::BTreeMap;

use debubble_sim::{Nanos, WorkerId};

use crate::costs::Costs;
use crate::pipeline::{Communicators, Message, Pipeline, Work};

/// A piece of work, by its worker and its position in that worker's row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub worker: usize,
    pub index: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub message: Message,
    pub producer: Place,
    pub consumer: Place,
    time: Nanos,
}

pub(super) struct TransferList {
    /// The time of each piece of work, row by row.
    times: Vec<Vec<Nanos>>,
    transfers: Vec<Transfer>,
}

/// An order of the transfers, each after those that it depends on, with its times.
pub(super) struct Timed {
    pub order: Vec<u32>,
    pub length: Nanos,
    /// When each transfer's result is made.
    ready: Vec<Nanos>,
}

impl TransferList {
    /// The transfers and an order of them, unless a message is made or used other than once, or the
    /// workers wait for each other.
    pub fn of(pipeline: &Pipeline, costs: &Costs) -> Option<(Self, Vec<u32>)> {
        let time = |work: &Work| match *work {
            Work::Single(action) => costs.time(action),
            Work::Pair(forward, backward) => costs.pair_time(forward, backward),
        };
        let times = pipeline.rows().iter().map(|row| row.iter().map(time).collect()).collect();
        let transfers = in_causal_order(pipeline, costs)?;
        let order = (0..transfers.len() as u32).collect();
        Some((Self { times, transfers }, order))
    }

    pub fn transfer(&self, index: u32) -> &Transfer {
        &self.transfers[index as usize]
    }

    /// Times an order on these communicators, or with `None` as if transfers never met.
    pub fn time(&self, order: Vec<u32>, communicators: Option<Communicators>) -> Timed {
        let mut rows: Vec<Row> = self.times.iter().map(|times| Row::new(times.iter().copied())).collect();
        let mut clocks = CommClocks::new(rows.len());
        let mut ready = vec![Nanos::ZERO; order.len()];
        for &index in &order {
            let &Transfer { producer, consumer, time, .. } = self.transfer(index);
            ready[index as usize] = rows[producer.worker].end_of(producer.index);
            let end = match communicators {
                Some(communicators) => {
                    let posted = rows[producer.worker].free.max(rows[consumer.worker].free);
                    clocks.take(communicators, [producer.worker, consumer.worker], posted, time)
                }
                None => ready[index as usize] + time,
            };
            rows[consumer.worker].await_until(consumer.index, end);
        }
        Timed { order, ready, length: rows.iter_mut().map(Row::end).max().unwrap_or_default() }
    }

    /// For each transfer in order, how much work its receiver can have begun by the time that it is
    /// ready, without this transfer or a later one.
    pub fn begun_when_ready(&self, timed: &Timed) -> Vec<usize> {
        let mut missing: Vec<Vec<u8>> = self.times.iter().map(|times| vec![0; times.len()]).collect();
        self.transfers.iter().for_each(|transfer| missing[transfer.consumer.worker][transfer.consumer.index] += 1);
        let mut rows: Vec<Row> = self.times.iter().map(|times| Row::new(times.iter().copied())).collect();
        let begun = |&index: &u32| {
            let (&Transfer { consumer, time, .. }, ready) = (self.transfer(index), timed.ready[index as usize]);
            let (row, missing) = (&mut rows[consumer.worker], &mut missing[consumer.worker]);
            while missing[row.run] == 0 && row.free.max(row.work[row.run].1) < ready {
                row.end_of(row.run);
            }
            missing[consumer.index] -= 1;
            row.await_until(consumer.index, ready + time);
            row.run
        };
        timed.order.iter().map(begun).collect()
    }

    /// The order by when each transfer is ready, plus so many `quarters` of its time, but no later
    /// than the rest of the step allows.
    ///
    /// Both are times at which all transfers could start, so the earlier of them is too, and the sort
    /// keeps every transfer after those that it depends on.
    pub fn sorted(&self, timed: &Timed, quarters: u64) -> Vec<u32> {
        let longest = self.transfers.iter().map(|transfer| transfer.time).max().unwrap_or_default();
        let mut rows: Vec<Row> = self.times.iter().map(|times| Row::new(times.iter().rev().copied())).collect();
        let from_end = |place: Place| self.times[place.worker].len() - 1 - place.index;
        let mut keys = vec![Nanos::ZERO; timed.order.len()];
        for &index in timed.order.iter().rev() {
            let &Transfer { producer, consumer, time, .. } = self.transfer(index);
            let rest = rows[consumer.worker].end_of(from_end(consumer)) + time;
            rows[producer.worker].await_until(from_end(producer), rest);
            keys[index as usize] = (timed.ready[index as usize] + longest * quarters / 4).min(timed.length - rest);
        }
        let mut order = timed.order.clone();
        order.sort_by_key(|&index| keys[index as usize]);
        order
    }
}

/// Runs each worker until it lacks an input, and lists the transfers as they are made.
fn in_causal_order(pipeline: &Pipeline, costs: &Costs) -> Option<Vec<Transfer>> {
    let mut made: Vec<(Message, Place, Option<Place>)> = Vec::new();
    let mut numbers: Vec<Option<u32>> = vec![None; pipeline.message_count()];
    let mut positions = vec![0; pipeline.rows().len()];
    let mut awake: Vec<usize> = (0..positions.len()).collect();
    while let Some(worker) = awake.pop() {
        let id = WorkerId(worker as u32);
        for work in &pipeline.rows()[worker][positions[worker]..] {
            let place = Place { worker, index: positions[worker] };
            let inputs = work.actions().filter_map(|action| pipeline.input(id, action));
            let inputs = inputs.map(|(message, _)| numbers[pipeline.message_index(message)]);
            if inputs.clone().any(|number| number.is_none()) {
                break;
            }
            if inputs.flatten().any(|number| made[number as usize].2.replace(place).is_some()) {
                return None;
            }
            for (message, peer) in work.actions().filter_map(|action| pipeline.output(id, action)) {
                numbers[pipeline.message_index(message)] = Some(made.len() as u32);
                made.push((message, place, None));
                awake.push(peer.index());
            }
            positions[worker] += 1;
        }
    }
    let is_done = positions.iter().zip(pipeline.rows()).all(|(position, row)| *position == row.len());
    let transfers = made.into_iter().map(|(message, producer, consumer)| {
        let consumer = consumer?;
        let [from, to] = [producer, consumer].map(|place| WorkerId(place.worker as u32));
        Some(Transfer { message, producer, consumer, time: costs.transfer_time(message, from, to) })
    });
    transfers.collect::<Option<_>>().filter(|_| is_done)
}

/// A worker's compute stream, run only as far as has been asked about.
struct Row {
    /// For each piece of work its time, and its end if it has run, or else when its inputs are there.
    work: Vec<(Nanos, Nanos)>,
    run: usize,
    free: Nanos,
}

impl Row {
    fn new(times: impl Iterator<Item = Nanos>) -> Self {
        Self { work: times.map(|time| (time, Nanos::ZERO)).collect(), run: 0, free: Nanos::ZERO }
    }

    fn await_until(&mut self, index: usize, time: Nanos) {
        self.work[index].1 = self.work[index].1.max(time);
    }

    fn end_of(&mut self, index: usize) -> Nanos {
        while self.run <= index {
            let (time, when) = &mut self.work[self.run];
            self.free = self.free.max(*when) + *time;
            *when = self.free;
            self.run += 1;
        }
        self.work[index].1
    }

    fn end(&mut self) -> Nanos {
        self.work.len().checked_sub(1).map_or(Nanos::ZERO, |last| self.end_of(last))
    }
}

/// When each communicator is next free.
struct CommClocks {
    shared: Vec<Nanos>,
    separate: BTreeMap<[usize; 2], Nanos>,
}

impl CommClocks {
    fn new(workers: usize) -> Self {
        Self { shared: vec![Nanos::ZERO; workers], separate: BTreeMap::new() }
    }

    /// The end of a transfer that both ends have `posted`.
    fn take(&mut self, communicators: Communicators, [from, to]: [usize; 2], posted: Nanos, time: Nanos) -> Nanos {
        let ends = match communicators {
            Communicators::Shared => {
                let end = posted.max(self.shared[from]).max(self.shared[to]) + time;
                (self.shared[from], self.shared[to]) = (end, end);
                return end;
            }
            Communicators::Pair => [from.min(to), from.max(to)],
            Communicators::Edge => [from, to],
        };
        let free = self.separate.entry(ends).or_default();
        *free = posted.max(*free) + time;
        *free
    }
}
