//! The local search: passing through an order in time, and trying a move at every op on the way.
//!
//! The move is to *pull* an op whose inputs have run to the front of its worker's remaining row. That
//! can never make a deadlock. It can be timed at once: the times behind the sweep are exact, and
//! the last sweep, which ran the other way, has left how long the rest takes from each op ahead. So
//! the longest paths through the ops concerned are known before and after, and a sweep tries as many
//! moves as there are ops for the price of timing the order a few times.
//!
//! Sweeps alternate between the model's two views. Pulling an op in the backward view puts it off.

use fastrand::Rng;

use super::model::{LONG_AGO, Model, Order, Time, View};
use super::run::{NextWorker, OpTimes, Run, overflowing};

/// How far ahead an op is looked for, for each of the worker's chunks and one more.
const REACH: usize = 2;
/// One time in so many, a worker about to stand idle looks so many times further.
const FAR: u8 = 8;

/// How freely a sweep makes moves.
#[derive(Clone, Copy, Debug)]
pub(super) struct MoveLimits {
    /// The width of the random term that is added to each move's gain, in nanoseconds.
    pub noise: f64,
    /// No move may lengthen a path to more than this.
    pub ceiling: Time,
    /// The share of ops at which a move is tried.
    pub rate: f32,
}

pub(super) struct Sweeper<'a> {
    model: &'a Model,
    order: Order,
    /// No move takes a worker's activations past this.
    capacity: Vec<i64>,
    /// Paths within this of the longest also count, so that easing one of several is a gain.
    softness: f64,
    /// The last sweep's op_times. Reversed, they are how long before the end of the step each op
    /// must start (`end`), and must have ended for the sake of its message (`arrival`).
    tails: Vec<OpTimes>,
    spare: Vec<OpTimes>,
}

impl<'a> Sweeper<'a> {
    pub fn new(model: &'a Model) -> Self {
        let (capacity, softness) = (model.capacity.clone(), 2.0 * model.mean_time());
        Self { model, order: Order::new(), capacity, softness, tails: Vec::new(), spare: Vec::new() }
    }

    pub fn order(&self) -> &Order {
        &self.order
    }

    /// Starts from an order whose activations fit. Gives its length, if it ends and its buffers fit too.
    pub fn load(&mut self, order: &Order) -> Option<Time> {
        self.order.clone_from(order);
        self.sweep(&self.model.forward, None).filter(|_| self.buffers_fit())
    }

    /// A backward and a forward sweep. Gives the new length, if the buffers still fit.
    pub fn there_and_back(&mut self, limits: MoveLimits, rng: &mut Rng) -> Option<Time> {
        self.reverse();
        self.sweep(&self.model.backward, Some((limits, rng)));
        self.reverse();
        self.sweep(&self.model.forward, Some((limits, rng))).filter(|_| self.buffers_fit())
    }

    /// Where they do not, later moves keep the activations below what they are now.
    fn buffers_fit(&mut self) -> bool {
        let mut fits = true;
        for worker in overflowing(self.model, &self.order, &self.tails) {
            self.capacity[worker] = self.capacity[worker].min(self.model.peak(&self.order[worker]) - 1);
            fits = false;
        }
        fits
    }

    fn reverse(&mut self) {
        let last = self.model.op_count() as u32 - 1;
        for row in &mut self.order {
            row.reverse();
            row.iter_mut().for_each(|op| *op = last - *op);
        }
        self.tails.reverse();
    }

    /// The length, unless the workers wait for each other.
    fn sweep(&mut self, view: &View, mut moves: Option<(MoveLimits, &mut Rng)>) -> Option<Time> {
        let mut run = Run::new(self.model, view, std::mem::take(&mut self.spare));
        let mut next_worker = NextWorker::new(self.model.workers());
        let mut positions = vec![0; self.model.workers()];
        let next_start = |run: &Run<'_>, worker: usize, op: Option<&u32>| {
            op.map(|&op| op as usize).filter(|&op| run.is_next(&view.ops[op])).map(|op| run.start(worker, op))
        };
        for (worker, row) in self.order.iter().enumerate() {
            next_worker.set(worker, next_start(&run, worker, row.first()));
        }
        while let Some(worker) = next_worker.first() {
            let position = positions[worker];
            if let Some((limits, rng)) = &mut moves
                && (limits.rate >= 1.0 || rng.f32() < limits.rate)
                && let Some(distance) = self.best_pull(&run, worker, position, *limits, rng)
            {
                self.pull(view, worker, position, distance);
            }
            let receiver = run.run(worker, self.order[worker][position] as usize);
            positions[worker] += 1;
            next_worker.set(worker, next_start(&run, worker, self.order[worker].get(position + 1)));
            if let Some(receiver) = receiver.filter(|&receiver| next_worker.is_blocked(receiver)) {
                next_worker.set(receiver, next_start(&run, receiver, self.order[receiver].get(positions[receiver])));
            }
        }
        let length = (positions.iter().sum::<usize>() == view.ops.len()).then(|| run.length());
        self.spare = std::mem::replace(&mut self.tails, run.op_times);
        length
    }

    /// How long the rest takes from the start of the worker's op at `position`, or from its row's end.
    #[inline]
    fn tail(&self, view: &View, worker: usize, position: usize) -> Time {
        self.order[worker].get(position).map_or(view.end_offsets[worker], |&op| self.tails[op as usize].end)
    }

    fn pull(&mut self, view: &View, worker: usize, position: usize, distance: usize) {
        let mut rest = self.tail(view, worker, position + distance + 1);
        let moved = &mut self.order[worker][position..=position + distance];
        for index in (0..distance).rev() {
            let op = moved[index] as usize;
            moved.swap(index, index + 1);
            rest = rest.max(self.tails[op].arrival) + view.ops[op].time;
            self.tails[op].end = rest;
        }
    }

    /// How far behind `position` the op stands that is best pulled there.
    #[inline]
    fn best_pull(
        &self,
        run: &Run<'_>,
        worker: usize,
        position: usize,
        limits: MoveLimits,
        rng: &mut Rng,
    ) -> Option<usize> {
        let rest = &self.order[worker][position..];
        let start = run.start(worker, rest[0] as usize);
        let looks_far = start > run.free[worker] && rng.u8(..FAR) == 0;
        let reach = REACH * (self.model.chunks[worker].len() + 1) * if looks_far { FAR.into() } else { 1 };
        let room = self.capacity[worker] - run.held[worker];

        // Of the ops passed over: their time, the longest path out through their messages, and their memory.
        let (mut time, mut exit, mut held, mut peak) = (0, LONG_AGO, 0, 0);
        let (mut best, mut best_gain) = (None, 0.0);
        for (distance, &index) in rest.iter().enumerate().take(reach + 1) {
            let (op, own_exit) = (&run.view.ops[index as usize], self.tails[index as usize].arrival);
            if distance > 0 && run.is_next(op) && (op.memory <= 0 || peak + op.memory <= room) {
                let after = self.tail(run.view, worker, position + distance + 1);
                let (old_end, new_end) = (start + time + op.time, run.start(worker, index as usize) + op.time);
                let new_start = start.max(new_end);
                let old = [start + exit, old_end + own_exit, old_end + after];
                let new = [new_start + exit, new_end + own_exit, new_start + time + after];
                if longest(new) <= longest(old).max(limits.ceiling) {
                    let gain = self.softly_longest(old) - self.softly_longest(new) + limits.noise * (rng.f64() - 0.5);
                    if gain > best_gain {
                        (best, best_gain) = (Some(distance), gain);
                    }
                }
            }
            time += op.time;
            exit = exit.max(time + own_exit);
            held += op.memory;
            peak = peak.max(held);
        }
        best
    }

    #[inline]
    fn softly_longest(&self, paths: [Time; 3]) -> f64 {
        // `f64::max` is slower, for its care with NaN.
        let max = |a: f64, b: f64| if a > b { a } else { b };
        let weight = 0.25 / self.softness;
        let soft_max = |a: f64, b: f64| {
            let nearness = max(self.softness - (a - b).abs(), 0.0);
            max(a, b) + nearness * nearness * weight
        };
        soft_max(soft_max(paths[0] as f64, paths[1] as f64), paths[2] as f64)
    }
}

#[inline]
fn longest(paths: [Time; 3]) -> Time {
    paths[0].max(paths[1]).max(paths[2])
}
