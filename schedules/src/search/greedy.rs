//! Greedy orders: whenever a worker is free, it takes the most urgent op that it can.

use fastrand::Rng;

use super::model::{F, I, Model, Order, Time, W};
use super::run::{NextWorker, Run, overflowing};

/// The few numbers that steer a greedy order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    /// The microbatches that the first stage may have between F and I. Later stages get a share in
    /// proportion to their round trip.
    depth: f64,
    /// Added to every stage's share.
    spare: f64,
    /// How many microbatches younger an op at the end of the round trip may be than one at its start,
    /// and still be as urgent.
    lead: f64,
    /// By how many microbatches an I is more urgent than that.
    backward_bias: f64,
    /// The part of an op's time that a worker will stand idle for a more urgent one.
    patience: f64,
    /// The same for W.
    weight_patience: f64,
    /// The receive buffers for which each chunk leaves room.
    buffers: f64,
}

impl Rule {
    /// Rules that have proved good, each for some kind of costs and memory.
    pub fn usual(model: &Model) -> Vec<Self> {
        let depth = deepest(model);
        let eager = Self {
            depth,
            spare: 0.0,
            lead: depth,
            backward_bias: 0.0,
            patience: 0.0,
            weight_patience: 0.0,
            buffers: 1.0,
        };
        vec![
            eager,
            Self { spare: 1.0, lead: 1.3 * depth, backward_bias: 4.0, patience: 0.35, ..eager },
            Self {
                depth: depth - 1.0,
                spare: 1.2,
                lead: 1.4 * depth,
                backward_bias: -2.0,
                patience: 0.9,
                weight_patience: 0.8,
                ..eager
            },
        ]
    }

    pub fn random(model: &Model, rng: &mut Rng) -> Self {
        let spare = if rng.u8(..4) == 0 { rng.f64() - 0.5 } else { 0.5 + rng.f64() + 0.5 * rng.f64() };
        let depth = match rng.u8(..4) {
            0 => deepest(model) * (0.5 + 1.5 * rng.f64()),
            _ => deepest(model) * (1.05 - 0.15 * rng.f64()) - spare * rng.f64(),
        };
        Self {
            depth,
            spare,
            lead: depth * (0.8 + 2.0 * rng.f64() * rng.f64()),
            backward_bias: 8.0 * (rng.f64() - rng.f64()),
            patience: rng.f64(),
            weight_patience: (1.4 * rng.f64() - 0.2).clamp(0.0, 1.0),
            buffers: 6.0 * rng.f64() * rng.f64(),
        }
    }

    pub fn varied(self, rng: &mut Rng) -> Self {
        let mut step = |size: f64| if rng.bool() { size * (rng.f64() - rng.f64()) } else { 0.0 };
        Self {
            depth: self.depth * (1.0 + step(0.1) * step(1.0).abs()) + step(1.0),
            spare: self.spare + step(1.0),
            lead: self.lead * (1.0 + step(0.3)),
            backward_bias: self.backward_bias + step(4.0),
            patience: (self.patience + step(0.5)).clamp(0.0, 1.0),
            weight_patience: (self.weight_patience + step(0.5)).clamp(0.0, 1.0),
            buffers: (self.buffers + step(2.0)).max(0.0),
        }
    }
}

/// The depth at which the stages' shares just fill some worker's memory.
fn deepest(model: &Model) -> f64 {
    let trips = round_trips(model);
    let fitting = model.chunks.iter().zip(&model.capacity).map(|(chunks, capacity)| {
        let share: f64 = chunks.iter().map(|&stage| trips[stage] * model.stages[stage].activation as f64).sum();
        if share > 0.0 { *capacity as f64 / share } else { f64::INFINITY }
    });
    fitting.fold(model.microbatches as f64, f64::min)
}

/// For each stage, the time from its F to its I for a lone microbatch, as a share of the first stage's.
fn round_trips(model: &Model) -> Vec<f64> {
    model.round_trips.iter().map(|&trip| (trip + 1) as f64 / (model.round_trips[0] + 1) as f64).collect()
}

/// The order that `rule` gives, and its length if its receive buffers fit too. The model must be feasible.
pub(super) fn order(model: &Model, rule: Rule) -> (Order, Option<Time>) {
    let mut greedy = Greedy::new(model, rule);
    let mut order = vec![Vec::with_capacity(model.op_count() / model.workers()); model.workers()];
    let mut next_worker = NextWorker::new(model.workers());
    let mut choices = vec![None; model.workers()];
    let mut changed = [Some(model.stages[0].worker), None];
    loop {
        for worker in changed.into_iter().flatten() {
            choices[worker] = greedy.choose(worker);
            next_worker.set(worker, choices[worker].map(|choice| choice.start));
        }
        let Some(worker) = next_worker.first() else { break };
        let op = choices[worker].expect("a worker whose turn it is has a choice").op;
        order[worker].push(op as u32);
        changed = [Some(worker), greedy.run.run(worker, op)];
    }
    let fits = overflowing(model, &order, &greedy.run.op_times).next().is_none();
    (order, fits.then(|| greedy.run.length()))
}

#[derive(Clone, Copy)]
struct Choice {
    op: usize,
    start: Time,
    /// The lower, the more urgent.
    rank: f64,
    /// A more urgent op goes first if it can start by then.
    yields_until: Time,
}

struct Greedy<'a> {
    model: &'a Model,
    rule: Rule,
    run: Run<'a>,
    /// For each stage, the most microbatches between F and I.
    caps: Vec<u32>,
    /// For each stage, the ranks of its first F and its first I.
    ranks: Vec<[f64; 2]>,
    /// Each worker's memory for activations.
    capacity: Vec<i64>,
    least_memory: Vec<i64>,
}

impl<'a> Greedy<'a> {
    fn new(model: &'a Model, rule: Rule) -> Self {
        let trips = round_trips(model);
        let caps = trips.iter().map(|trip| ((rule.depth * trip + rule.spare) as u32).max(1)).collect();
        let ranks = trips.iter().map(|trip| rule.lead * trip / 2.0).map(|half| [-half, half - rule.backward_bias]);
        let least_memory: Vec<i64> = (0..model.workers()).map(|worker| model.least_memory(worker)).collect();
        let capacity = (0..model.workers()).map(|worker| {
            let buffers = (rule.buffers * model.chunks[worker].len() as f64) as i64;
            (model.capacity[worker] - buffers * model.message).max(least_memory[worker])
        });
        let run = Run::new(model, &model.forward, Vec::new());
        Self { model, rule, run, caps, ranks: ranks.collect(), capacity: capacity.collect(), least_memory }
    }

    fn choose(&self, worker: usize) -> Option<Choice> {
        let Self { model, run, .. } = self;
        let mut best: Option<Choice> = None;
        let mut offer = |queue: usize, rank: f64, patience: f64| {
            let op = model.op(queue, run.done[queue] as usize);
            let start = run.start(worker, op);
            let yields_until = start + (patience * model.forward.ops[op].time as f64) as Time;
            let wins =
                |best: Choice| if rank < best.rank { start <= best.yields_until } else { best.start > yields_until };
            if best.is_none_or(wins) {
                best = Some(Choice { op, start, rank, yields_until });
            }
        };
        let has_room = |queue: usize| {
            run.held[worker] + model.forward.ops[model.op(queue, run.done[queue] as usize)].memory
                <= self.capacity[worker]
        };
        // A W is the least urgent op, unless another waits for its memory.
        let mut weight_rank = f64::INFINITY;
        let mut oldest_weight: Option<(f64, usize)> = None;
        for &stage in &model.chunks[worker] {
            let queue = 3 * stage;
            let [forwards, inputs, weights] = [F, I, W].map(|kind| run.done[queue + kind]);
            let [forward_rank, input_rank] = self.ranks[stage];
            let fed = if stage == 0 { model.microbatches as u32 } else { run.done[queue - 3 + F] };
            if forwards < fed && forwards - inputs < self.caps[stage] && self.leaves_room(worker, stage) {
                let rank = forward_rank + f64::from(forwards);
                let delay = run.start(worker, model.op(queue + F, forwards as usize)) - run.free[worker];
                if has_room(queue + F) {
                    offer(queue + F, rank, self.rule.patience);
                } else if delay <= model.stages[stage].times[W] {
                    weight_rank = weight_rank.min(rank);
                }
            }
            if inputs < run.done[model.forward.queues[queue + I].inputs[0]] {
                let rank = input_rank + f64::from(inputs);
                if has_room(queue + I) {
                    offer(queue + I, rank, self.rule.patience);
                } else {
                    weight_rank = weight_rank.min(rank);
                }
            }
            let age = input_rank + f64::from(weights);
            if weights < inputs && oldest_weight.is_none_or(|(oldest, _)| age < oldest) {
                oldest_weight = Some((age, queue + W));
            }
        }
        if let Some((_, queue)) = oldest_weight {
            offer(queue, weight_rank, self.rule.weight_patience);
        }
        best
    }

    /// Whether after another F on `stage` the oldest microbatch could still reach the worker's later
    /// stages. It can then always finish, so no greedy order runs into a dead end.
    fn leaves_room(&self, worker: usize, stage: usize) -> bool {
        let Self { model, run, .. } = self;
        let mut needed = self.least_memory[worker];
        model.chunks[worker].iter().all(|&chunk| {
            let in_flight = run.done[3 * chunk + F] - run.done[3 * chunk + I] + u32::from(chunk == stage);
            needed += (i64::from(in_flight) - 1) * model.stages[chunk].activation;
            needed <= self.capacity[worker]
        })
    }
}
