//! A pipeline part-way through a step, for the algorithms that choose ops one at a time.
//!
//! Its times are those that the engine gives under the `overlap` placement.

use super::model::{F, I, LONG_AGO, Model, Op, Order, Time, View};

/// The times of one op.
#[derive(Clone, Copy, Debug)]
pub(super) struct OpTimes {
    /// When its input from another worker arrives.
    pub arrival: Time,
    pub end: Time,
}

pub(super) struct Run<'a> {
    pub view: &'a View,
    microbatches: usize,
    /// How many ops of each queue have run. A last entry stands for no queue, and is complete.
    pub done: Vec<u32>,
    /// When each worker is next free.
    pub free: Vec<Time>,
    /// The activation memory that each worker holds.
    pub held: Vec<i64>,
    channels: Vec<Time>,
    pub op_times: Vec<OpTimes>,
}

impl<'a> Run<'a> {
    /// `op_times` is a buffer to reuse.
    pub fn new(model: &Model, view: &'a View, mut op_times: Vec<OpTimes>) -> Self {
        op_times.clear();
        op_times.resize(view.ops.len(), OpTimes { arrival: LONG_AGO, end: LONG_AGO });
        Self {
            view,
            microbatches: model.microbatches,
            done: std::iter::repeat_n(0, view.queues.len()).chain([model.microbatches as u32]).collect(),
            free: view.start_offsets.clone(),
            held: vec![0; model.workers()],
            channels: vec![LONG_AGO; view.queues.len()],
            op_times,
        }
    }

    /// Whether everything that `op` needs has run, and `op` has not.
    #[inline]
    pub fn is_next(&self, op: &Op) -> bool {
        let queue = op.queue as usize;
        let [first, second] = self.view.queues[queue].inputs;
        (self.done[queue] == op.microbatch) & (self.done[first].min(self.done[second]) > op.microbatch)
    }

    /// The earliest start of an op that [`Self::is_next`].
    #[inline]
    pub fn start(&self, worker: usize, op: usize) -> Time {
        self.free[worker].max(self.op_times[op].arrival)
    }

    /// Runs an op, and returns the worker that it sends to.
    #[inline]
    pub fn run(&mut self, worker: usize, index: usize) -> Option<usize> {
        let op = &self.view.ops[index];
        let end = self.start(worker, index) + op.time;
        self.op_times[index].end = end;
        self.free[worker] = end;
        self.held[worker] += op.memory;
        self.done[op.queue as usize] += 1;
        let link = self.view.queues[op.queue as usize].output.as_ref()?;
        let arrival = end.max(self.channels[link.channel]) + link.time;
        self.channels[link.channel] = arrival;
        self.op_times[link.queue * self.microbatches + op.microbatch as usize].arrival = arrival;
        Some(self.view.queues[link.queue].worker)
    }

    /// The objective, once every op has run.
    pub fn length(&self) -> Time {
        self.free.iter().zip(&self.view.end_offsets).map(|(free, end_offsets)| free + end_offsets).max().unwrap_or(0)
    }
}

/// The workers on which receive buffers take the memory past the limit, by the `op_times` of a whole
/// forward run. A buffer is held from when its message begins to arrive until its op ends.
pub(super) fn overflowing<'a>(
    model: &'a Model,
    order: &'a Order,
    op_times: &'a [OpTimes],
) -> impl Iterator<Item = usize> {
    let overflows = move |&worker: &usize| {
        let view = &model.forward;
        let queues = model.chunks[worker].iter().flat_map(|stage| [3 * stage + F, 3 * stage + I]);
        let links = queues.filter_map(|queue| {
            view.queues.get(view.queues[queue].inputs[0])?.output.filter(|link| link.queue == queue)
        });
        let mut coming: Vec<_> =
            links.map(|link| (link.time, &op_times[model.op(link.queue, 0)..model.op(link.queue + 1, 0)])).collect();
        let mut held = 0;
        order[worker].iter().any(|&op| {
            let (memory, times) = (view.ops[op as usize].memory, op_times[op as usize]);
            for (time, rest) in &mut coming {
                let has_begun = |next: &&OpTimes| next.arrival - *time < times.end || next.arrival <= times.arrival;
                let begun = rest.iter().take_while(has_begun).count();
                held += begun as i64 * model.message;
                *rest = &rest[begun..];
            }
            let peak = held + memory.max(0);
            held += memory - if times.arrival > LONG_AGO { model.message } else { 0 };
            peak > model.capacity[worker]
        })
    };
    (0..model.workers()).filter(|_| model.message > 0).filter(overflows)
}

/// Says which worker can start an op soonest; of several, the lowest.
///
/// A tournament tree over keys that pack a time above a worker. Times past 19 hours compare as equal,
/// which only makes the choice among workers less apt.
pub(super) struct NextWorker {
    keys: Vec<i64>,
}

impl NextWorker {
    const WORKER_BITS: u32 = 16;
    const LATEST: Time = 1 << 46;
    const BLOCKED: i64 = i64::MAX;

    pub fn new(workers: usize) -> Self {
        Self { keys: vec![Self::BLOCKED; 2 * workers.next_power_of_two()] }
    }

    /// `None` is a worker that has nothing to start.
    #[inline]
    pub fn set(&mut self, worker: usize, start: Option<Time>) {
        let pack = |start: Time| start.clamp(-Self::LATEST, Self::LATEST) << Self::WORKER_BITS | worker as i64;
        let mut key = start.map_or(Self::BLOCKED, pack);
        let mut node = self.keys.len() / 2 + worker;
        while node > 1 {
            self.keys[node] = key;
            key = key.min(self.keys[node ^ 1]);
            node /= 2;
        }
        self.keys[1] = key;
    }

    #[inline]
    pub fn is_blocked(&self, worker: usize) -> bool {
        self.keys[self.keys.len() / 2 + worker] == Self::BLOCKED
    }

    #[inline]
    pub fn first(&self) -> Option<usize> {
        (self.keys[1] != Self::BLOCKED).then_some((self.keys[1] & ((1 << Self::WORKER_BITS) - 1)) as usize)
    }
}
