//! A length that no order can beat, memory taken into account.
//!
//! Three arguments are tried, and the strongest is kept.
//!
//! 1. **Chains.** An op waits for its input and for its queue. An F also waits for the I and the W
//!    that must have made room for it. The longest chain up to an op is its *head*.
//! 2. **Forced idling.** Up to any time, a worker can only have run ops whose heads are earlier, and
//!    only as many as fit its memory. The rest of that time it was idle. The same holds backwards from
//!    the end of the step, and the worker's load comes on top of both.
//! 3. **Turnover.** Each activation stays for at least its round trip, and only so many fit at once.
//!
//! The model must have no whole backwards; see `SearchJob::relaxed`.

use super::model::{F, I, LONG_AGO, Model, Time, View, W};

/// The least time before each op starts, and after it ends, in the forward view's numbering.
pub(super) struct Windows {
    pub heads: Vec<Time>,
    pub tails: Vec<Time>,
}

pub(super) struct Bound {
    pub length: Time,
    /// The bound that each worker gives alone.
    pub by_worker: Vec<Time>,
    pub windows: Windows,
}

/// Op `j` of the queue `to` follows op `j - lag` of the queue `from`.
#[derive(Clone, Copy)]
struct Lag {
    from: usize,
    to: usize,
    lag: usize,
}

pub(super) fn bound(model: &Model) -> Bound {
    let sequence: Vec<usize> = model.queue_sequence().collect();
    let lags = memory_lags(model);
    let heads = earliest_starts(model, &model.forward, &sequence, &lags);

    let mirror = |queue: usize| sequence.len() - 1 - queue;
    let mirrored_sequence: Vec<usize> = sequence.iter().rev().map(|&queue| mirror(queue)).collect();
    let mirrored_lags: Vec<Lag> =
        lags.iter().map(|lag| Lag { from: mirror(lag.to), to: mirror(lag.from), lag: lag.lag }).collect();
    let mut tails = earliest_starts(model, &model.backward, &mirrored_sequence, &mirrored_lags);

    let chain =
        heads.iter().zip(tails.iter().rev()).zip(&model.forward.ops).map(|((head, tail), op)| head + op.time + tail);
    let chain = chain.max().unwrap_or(0);
    let by_worker: Vec<Time> = (model.loads().into_iter().enumerate())
        .map(|(worker, load)| {
            let own = model.chunks[worker].iter().flat_map(|stage| [F, I, W].map(|kind| 3 * stage + kind));
            let early = forced_idling(model, &model.forward, worker, own.clone(), &heads);
            let late = forced_idling(model, &model.backward, worker, own.map(mirror), &tails);
            let first = heads[model.op(3 * model.chunks[worker][0] + F, 0)];
            with_idling(load, &early, &late, chain)
                .max(first + turnover(model, worker) + model.forward.end_offsets[worker])
        })
        .collect();
    tails.reverse();
    Bound { length: by_worker.iter().copied().fold(chain, Time::max), by_worker, windows: Windows { heads, tails } }
}

/// A microbatch between F and I on one stage is so on all the worker's earlier stages too.
fn memory_lags(model: &Model) -> Vec<Lag> {
    let mut lags = Vec::new();
    for (chunks, capacity) in model.chunks.iter().zip(&model.capacity) {
        let mut each = 0;
        for &index in chunks {
            let (stage, queue) = (&model.stages[index], 3 * index);
            each += stage.activation;
            if each > 0 {
                lags.push(Lag { from: queue + I, to: queue + F, lag: (capacity / each) as usize });
            }
            if stage.kept > 0 {
                lags.push(Lag { from: queue + W, to: queue + F, lag: ((capacity - each) / stage.kept) as usize + 1 });
            }
        }
    }
    lags
}

/// `sequence` lists the queues, each after its inputs.
fn earliest_starts(model: &Model, view: &View, sequence: &[usize], lags: &[Lag]) -> Vec<Time> {
    let in_order = |queue| view.inputs(queue).map(|input| (input, 0)).chain([(queue, 1)]).collect();
    let mut earlier: Vec<Vec<(usize, usize)>> = (0..view.queues.len()).map(in_order).collect();
    lags.iter().for_each(|lag| earlier[lag.to].push((lag.from, lag.lag)));

    let mut starts = vec![LONG_AGO; view.ops.len()];
    let mut arrivals = vec![LONG_AGO; view.queues.len()];
    for microbatch in 0..model.microbatches {
        for &queue in sequence {
            let before =
                earlier[queue].iter().filter_map(|&(from, lag)| Some(model.op(from, microbatch.checked_sub(lag)?)));
            let ready = arrivals[queue].max(view.start_offsets[view.queues[queue].worker]);
            let op = model.op(queue, microbatch);
            starts[op] = before.map(|op| starts[op] + view.ops[op].time).fold(ready, Time::max);
            if let Some(link) = view.queues[queue].output {
                arrivals[link.queue] = arrivals[link.queue].max(starts[op] + view.ops[op].time) + link.time;
            }
        }
    }
    starts
}

/// By `time`, a worker has not computed for at least `idle`.
#[derive(Clone, Copy)]
struct Idling {
    time: Time,
    idle: Time,
}

/// Each time at which the forced idling has grown.
fn forced_idling(
    model: &Model,
    view: &View,
    worker: usize,
    queues: impl Iterator<Item = usize>,
    heads: &[Time],
) -> Vec<Idling> {
    let queues: Vec<usize> = queues.collect();
    let mut releases: Vec<(Time, usize)> = (queues.iter().enumerate())
        .flat_map(|(slot, &queue)| {
            (0..model.microbatches).map(move |microbatch| (heads[model.op(queue, microbatch)], slot))
        })
        .collect();
    releases.sort();
    let knapsack = Knapsack::new(model, view, &queues);
    let mut released = vec![0; queues.len()];
    let mut idlings = vec![Idling { time: view.start_offsets[worker], idle: view.start_offsets[worker] }];
    for together in releases.chunk_by(|a, b| a.0 == b.0) {
        let time = together[0].0;
        let idle = time - knapsack.most_work(&released, model.capacity[worker]);
        if idlings.last().is_some_and(|last| idle > last.idle) {
            idlings.push(Idling { time, idle });
        }
        together.iter().for_each(|&(_, slot)| released[slot] += 1);
    }
    idlings
}

/// The idling at both ends adds up if the two stretches cannot overlap: because together they are no
/// longer than a `known` bound, or because they cannot hold the whole load.
fn with_idling(load: Time, early: &[Idling], late: &[Idling], known: Time) -> Time {
    let lengths = early.iter().map(|first| {
        let length = |last: &Idling| load + first.idle + last.idle;
        let is_apart = |last: &Idling| first.time + last.time <= known.max(length(last) - 1);
        let found = late[..late.partition_point(is_apart)].last().filter(|last| is_apart(last));
        length(found.unwrap_or(&late[0]))
    });
    let first_apart = late.iter().map(|last| load + early[0].idle + last.idle);
    lengths.chain(first_apart).max().unwrap_or(load)
}

/// The most work that fits a worker's memory, as a fractional knapsack over its queues.
struct Knapsack {
    /// What takes no memory, or frees some.
    free: Vec<Item>,
    /// What takes memory, best time for its memory first.
    items: Vec<Item>,
    /// Memory is taken in multiples of this.
    grain: i64,
}

/// An op of the queue `slot`, perhaps bundled with an op that it cannot run without.
struct Item {
    slot: usize,
    /// The queue whose items have taken some of this one's ops along.
    shared_with: Option<usize>,
    time: Time,
    memory: i64,
}

impl Knapsack {
    /// `queues` come in threes: a stage's F, I and W.
    fn new(model: &Model, view: &View, queues: &[usize]) -> Self {
        let ops: Vec<(Time, i64)> =
            queues.iter().map(|&queue| &view.ops[model.op(queue, 0)]).map(|op| (op.time, op.memory)).collect();
        let worth = |a: (Time, i64), b: (Time, i64)| {
            (i128::from(a.0) * i128::from(b.1)).cmp(&(i128::from(b.0) * i128::from(a.1)))
        };
        let mut items = Vec::new();
        for first in (0..ops.len()).step_by(3) {
            // Seen backwards, an I needs its W first. If the I does more work for its memory, they go together.
            let (input, weight) = (ops[first + I], ops[first + W]);
            let is_bundled = input.1 >= 0 && weight.1 > 0 && worth(input, weight).is_gt();
            for (kind, slot) in [F, I, W].map(|kind| (kind, first + kind)) {
                let shared_with = (is_bundled && kind == W).then_some(first + I);
                let (time, memory) =
                    if is_bundled && kind == I { (input.0 + weight.0, input.1 + weight.1) } else { ops[slot] };
                items.push(Item { slot, shared_with, time, memory });
            }
        }
        let (mut items, free): (Vec<Item>, Vec<Item>) = items.into_iter().partition(|item| item.memory > 0);
        items.sort_by(|a, b| worth((b.time, b.memory), (a.time, a.memory)));
        let grain = ops.iter().fold(0, |grain, op| gcd(grain, op.1.max(0))).max(1);
        Self { free, items, grain }
    }

    fn most_work(&self, released: &[i64], capacity: i64) -> Time {
        let (mut work, mut room) = (0, capacity);
        for item in &self.free {
            work += released[item.slot] * item.time;
            room -= released[item.slot] * item.memory;
        }
        room -= room % self.grain;
        for item in &self.items {
            let count = released[item.slot] - item.shared_with.map_or(0, |slot| released[slot]);
            if count * item.memory > room {
                return work + (i128::from(room) * i128::from(item.time) / i128::from(item.memory)) as Time;
            }
            work += count * item.time;
            room -= count * item.memory;
        }
        work
    }
}

/// The least time in which all activations of a worker can pass through its memory.
fn turnover(model: &Model, worker: usize) -> Time {
    let chunks = &model.chunks[worker];
    let grain = chunks
        .iter()
        .map(|&stage| &model.stages[stage])
        .fold(0, |grain, stage| gcd(gcd(grain, stage.activation), stage.kept));
    if grain == 0 {
        return 0;
    }
    let stay = |&index: &usize| {
        let stage = &model.stages[index];
        i128::from(stage.activation) * i128::from(model.round_trips[index])
            + i128::from(stage.kept) * i128::from(stage.times[W])
    };
    let usable = model.capacity[worker] - model.capacity[worker] % grain;
    (chunks.iter().map(stay).sum::<i128>() * model.microbatches as i128 / i128::from(usable)) as Time
}

pub(super) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
