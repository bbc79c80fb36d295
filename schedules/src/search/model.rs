//! The search's own compact picture of a pipeline.
//!
//! Microbatches are alike, so each stage may as well take them in order. That leaves three *queues*
//! for each stage, its F, I and W, and a schedule is how each worker interleaves its queues. An op is
//! numbered `queue × microbatches + microbatch`.
//!
//! Run backwards in time, a pipeline is a problem of the same form: W comes first and takes memory,
//! and F comes last and frees it. A [`Model`] holds both [`View`]s, so that every algorithm is
//! written for one direction and serves both. Op `i` of one view is the `i`-th from last of the other.

/// Nanoseconds. Signed, because a span is measured from a start that is later than zero.
pub(super) type Time = i64;

/// Each worker's ops, in order.
pub(super) type Order = Vec<Vec<u32>>;

/// Far before any time, and safe to add times to.
pub(super) const LONG_AGO: Time = Time::MIN / 4;

/// The queues of a stage in the forward view, counted from `3 × stage`.
pub(super) const F: usize = 0;
pub(super) const I: usize = 1;
pub(super) const W: usize = 2;

/// What a model is made from. Its fields are the model's own.
#[derive(Clone, Debug)]
pub(super) struct ModelInputs {
    pub stages: Vec<Stage>,
    pub microbatches: usize,
    pub capacity: Vec<i64>,
    pub message: i64,
    pub end_offsets: Vec<Time>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stage {
    pub worker: usize,
    /// F, I and W.
    pub times: [Time; 3],
    /// B.
    pub whole: Time,
    pub activation: i64,
    pub kept: i64,
    /// The times of its activation's and its gradient's messages.
    pub sends: [Time; 2],
}

/// The way to a queue on another worker.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub queue: usize,
    pub time: Time,
    /// Messages from one worker to another go one at a time.
    pub channel: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Queue {
    pub worker: usize,
    /// The queues whose op of the same microbatch comes first. There are at most two; a place that is
    /// not needed holds the number of queues.
    pub inputs: [usize; 2],
    pub output: Option<Link>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Op {
    pub time: Time,
    /// The change in its worker's memory.
    pub memory: i64,
    pub queue: u32,
    pub microbatch: u32,
}

/// The pipeline in one direction of time.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub queues: Vec<Queue>,
    pub ops: Vec<Op>,
    /// When each worker can begin.
    pub start_offsets: Vec<Time>,
    /// What the objective adds to the end of each worker's last op.
    pub end_offsets: Vec<Time>,
}

impl View {
    pub fn inputs(&self, queue: usize) -> impl Iterator<Item = usize> {
        self.queues[queue].inputs.into_iter().filter(|&input| input < self.queues.len())
    }
}

/// One placement of stages on workers, with its costs and memory.
#[derive(Clone, Debug)]
pub(super) struct Model {
    pub stages: Vec<Stage>,
    pub microbatches: usize,
    /// So many microbatches, the first, have a whole backward: an I that does it all, and an empty W.
    pub whole: usize,
    /// Each worker's stages, rising.
    pub chunks: Vec<Vec<usize>>,
    /// The memory that each worker has beside its weights.
    pub capacity: Vec<i64>,
    /// The size of a receive buffer, which takes from the same memory.
    pub message: i64,
    /// For each stage, from the start of a lone microbatch's F to the end of its I.
    pub round_trips: Vec<Time>,
    pub forward: View,
    pub backward: View,
}

impl Model {
    pub fn new(inputs: ModelInputs, whole: usize) -> Self {
        let ModelInputs { stages, microbatches, capacity, message, end_offsets } = inputs;
        let mut chunks = vec![Vec::new(); capacity.len()];
        for (index, stage) in stages.iter().enumerate() {
            chunks[stage.worker].push(index);
        }
        let ops = ops(&stages, microbatches, whole);
        let (last_queue, last_microbatch) = (3 * stages.len() - 1, microbatches as u32 - 1);
        let mirrored_ops = ops.iter().rev().map(|op| Op {
            time: op.time,
            memory: -op.memory,
            queue: last_queue as u32 - op.queue,
            microbatch: last_microbatch - op.microbatch,
        });
        let workers = || (0..last_queue + 1).map(|queue| stages[queue / 3].worker);
        let edges = edges(&stages);
        let mirrored_edges = edges.iter().map(|&(from, to, time)| (last_queue - to, last_queue - from, time));
        let start_offsets = vec![0; capacity.len()];
        let backward = View {
            queues: queues(workers().rev(), mirrored_edges),
            ops: mirrored_ops.collect(),
            start_offsets: end_offsets.clone(),
            end_offsets: start_offsets.clone(),
        };
        let forward = View { queues: queues(workers(), edges.iter().copied()), ops, start_offsets, end_offsets };
        let round_trips = round_trips(&stages);
        Self { stages, microbatches, whole, chunks, capacity, message, round_trips, forward, backward }
    }

    pub fn workers(&self) -> usize {
        self.capacity.len()
    }

    pub fn op_count(&self) -> usize {
        self.forward.ops.len()
    }

    pub fn op(&self, queue: usize, microbatch: usize) -> usize {
        queue * self.microbatches + microbatch
    }

    /// The queues of the forward view, each after its inputs.
    pub fn queue_sequence(&self) -> impl Iterator<Item = usize> {
        let queues = |kind: usize| (0..self.stages.len()).map(move |stage| 3 * stage + kind);
        queues(F).chain(queues(I).rev()).chain(queues(W))
    }

    /// The time that each worker computes.
    pub fn loads(&self) -> Vec<Time> {
        let mut loads = vec![0; self.workers()];
        for op in &self.forward.ops {
            loads[self.forward.queues[op.queue as usize].worker] += op.time;
        }
        loads
    }

    /// The mean time of an op, which is the scale of every move. It is never zero.
    pub fn mean_time(&self) -> f64 {
        let total: Time = self.stages.iter().flat_map(|stage| stage.times).sum();
        (total as f64 / self.forward.queues.len() as f64).max(1.0)
    }

    /// The most activation memory that a row holds.
    pub fn peak(&self, row: &[u32]) -> i64 {
        let held = row.iter().scan(0, |held, &op| {
            *held += self.forward.ops[op as usize].memory;
            Some(*held)
        });
        held.max().unwrap_or(0)
    }

    /// Whether an order's activations fit.
    pub fn fits(&self, order: &Order) -> bool {
        order.iter().zip(&self.capacity).all(|(row, capacity)| self.peak(row) <= *capacity)
    }

    /// The activations that a worker cannot do without. A microbatch holds all its stages at once, and
    /// after recomputing, an I may keep more for W than F took.
    pub fn least_memory(&self, worker: usize) -> i64 {
        let change = |queue: usize| self.forward.ops[self.op(queue + 1, 0) - 1].memory;
        let queues = |kind: usize| self.chunks[worker].iter().map(move |stage| 3 * stage + kind);
        queues(F).map(change).sum::<i64>() + queues(I).map(change).fold(0, i64::max)
    }

    pub fn is_feasible(&self) -> bool {
        (0..self.workers()).all(|worker| self.least_memory(worker) <= self.capacity[worker])
    }
}

fn ops(stages: &[Stage], microbatches: usize, whole: usize) -> Vec<Op> {
    let mut ops = Vec::with_capacity(3 * stages.len() * microbatches);
    for (index, stage) in stages.iter().enumerate() {
        for kind in [F, I, W] {
            ops.extend((0..microbatches).map(|microbatch| {
                let (time, memory) = match (kind, microbatch < whole) {
                    (F, _) => (stage.times[F], stage.activation),
                    (I, true) => (stage.whole, -stage.activation),
                    (I, false) => (stage.times[I], stage.kept - stage.activation),
                    (_, true) => (0, 0),
                    (_, false) => (stage.times[W], -stage.kept),
                };
                Op { time, memory, queue: (3 * index + kind) as u32, microbatch: microbatch as u32 }
            }));
        }
    }
    ops
}

fn round_trips(stages: &[Stage]) -> Vec<Time> {
    let mut trips: Vec<Time> = stages.iter().map(|stage| stage.times[F] + stage.times[I]).collect();
    for (index, pair) in stages.windows(2).enumerate().rev() {
        let messages = if pair[0].worker == pair[1].worker { 0 } else { pair[0].sends[0] + pair[1].sends[1] };
        trips[index] += messages + trips[index + 1];
    }
    trips
}

/// From which queue to which, and how long the message takes if they are on different workers.
fn edges(stages: &[Stage]) -> Vec<(usize, usize, Time)> {
    let mut edges = Vec::new();
    for (index, stage) in stages.iter().enumerate() {
        let queue = 3 * index;
        edges.push((queue + I, queue + W, 0));
        match stages.get(index + 1) {
            Some(next) => {
                edges.extend([(queue + F, queue + 3 + F, stage.sends[0]), (queue + 3 + I, queue + I, next.sends[1])])
            }
            None => edges.push((queue + F, queue + I, 0)),
        }
    }
    edges
}

fn queues(
    workers: impl ExactSizeIterator<Item = usize>,
    edges: impl Iterator<Item = (usize, usize, Time)>,
) -> Vec<Queue> {
    let none = workers.len();
    let mut queues: Vec<Queue> = workers.map(|worker| Queue { worker, inputs: [none; 2], output: None }).collect();
    let mut channels = std::collections::BTreeMap::new();
    for (from, to, time) in edges {
        queues[to].inputs = [from, queues[to].inputs[0]];
        let ends = (queues[from].worker, queues[to].worker);
        if ends.0 != ends.1 {
            let channel = *channels.entry(ends).or_insert(from);
            queues[from].output = Some(Link { queue: to, time, channel });
        }
    }
    queues
}
