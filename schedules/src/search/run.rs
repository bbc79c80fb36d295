//! A pipeline part-way through a step, for the algorithms that choose ops one at a time.
//!
//! Its times are those that the engine gives under the `overlap` placement.

use super::model::{F, I, LONG_AGO, Model, Op, Order, Time, View};

/// The times of one op.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    /// When its input from another worker arrives.
    pub arrival: Time,
    pub end: Time,
}

pub(super) struct Run<'a> {
    pub view: &'a View,
    microbatches: usize,
    /// How many ops of each lane have run. A last entry stands for no lane, and is complete.
    pub done: Vec<u32>,
    /// When each worker is next free.
    pub free: Vec<Time>,
    /// The activation memory that each worker holds.
    pub held: Vec<i64>,
    channels: Vec<Time>,
    pub timings: Vec<Timing>,
}

impl<'a> Run<'a> {
    /// `timings` is a buffer to reuse.
    pub fn new(model: &Model, view: &'a View, mut timings: Vec<Timing>) -> Self {
        timings.clear();
        timings.resize(view.ops.len(), Timing { arrival: LONG_AGO, end: LONG_AGO });
        Self {
            view,
            microbatches: model.microbatches,
            done: std::iter::repeat_n(0, view.lanes.len()).chain([model.microbatches as u32]).collect(),
            free: view.opening.clone(),
            held: vec![0; model.workers()],
            channels: vec![LONG_AGO; view.lanes.len()],
            timings,
        }
    }

    /// Whether everything that `op` needs has run, and `op` has not.
    #[inline]
    pub fn is_next(&self, op: &Op) -> bool {
        let lane = op.lane as usize;
        let [first, second] = self.view.lanes[lane].inputs;
        (self.done[lane] == op.microbatch) & (self.done[first].min(self.done[second]) > op.microbatch)
    }

    /// The earliest start of an op that [`Self::is_next`].
    #[inline]
    pub fn start(&self, worker: usize, op: usize) -> Time {
        self.free[worker].max(self.timings[op].arrival)
    }

    /// Runs an op, and returns the worker that it sends to.
    #[inline]
    pub fn run(&mut self, worker: usize, index: usize) -> Option<usize> {
        let op = &self.view.ops[index];
        let end = self.start(worker, index) + op.time;
        self.timings[index].end = end;
        self.free[worker] = end;
        self.held[worker] += op.memory;
        self.done[op.lane as usize] += 1;
        let link = self.view.lanes[op.lane as usize].output.as_ref()?;
        let arrival = end.max(self.channels[link.channel]) + link.time;
        self.channels[link.channel] = arrival;
        self.timings[link.lane * self.microbatches + op.microbatch as usize].arrival = arrival;
        Some(self.view.lanes[link.lane].worker)
    }

    /// The objective, once every op has run.
    pub fn length(&self) -> Time {
        self.free.iter().zip(&self.view.closing).map(|(free, closing)| free + closing).max().unwrap_or(0)
    }
}

/// The workers on which receive buffers take the memory past the limit, by the `timings` of a whole
/// forward run. A buffer is held from when its message begins to arrive until its op ends.
pub(super) fn overflowing<'a>(
    model: &'a Model,
    order: &'a Order,
    timings: &'a [Timing],
) -> impl Iterator<Item = usize> {
    let overflows = move |&worker: &usize| {
        let view = &model.forward;
        let lanes = model.chunks[worker].iter().flat_map(|stage| [3 * stage + F, 3 * stage + I]);
        let links = lanes
            .filter_map(|lane| view.lanes.get(view.lanes[lane].inputs[0])?.output.filter(|link| link.lane == lane));
        let mut coming: Vec<_> =
            links.map(|link| (link.time, &timings[model.op(link.lane, 0)..model.op(link.lane + 1, 0)])).collect();
        let mut held = 0;
        order[worker].iter().any(|&op| {
            let (memory, timing) = (view.ops[op as usize].memory, timings[op as usize]);
            for (time, rest) in &mut coming {
                let has_begun = |next: &&Timing| next.arrival - *time < timing.end || next.arrival <= timing.arrival;
                let begun = rest.iter().take_while(has_begun).count();
                held += begun as i64 * model.message;
                *rest = &rest[begun..];
            }
            let peak = held + memory.max(0);
            held += memory - if timing.arrival > LONG_AGO { model.message } else { 0 };
            peak > model.capacity[worker]
        })
    };
    (0..model.workers()).filter(|_| model.message > 0).filter(overflows)
}

/// Says which worker can start an op soonest; of several, the lowest.
///
/// A tournament tree over keys that pack a time above a worker. Times past 19 hours compare as equal,
/// which only makes the choice among workers less apt.
pub(super) struct Turns {
    keys: Vec<i64>,
}

impl Turns {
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
