//! V-Half and V-Min: Vs that hold about a half and a third of 1F1B's activations, from "Pipeline
//! Parallelism with Controllable Memory" (Qi et al., 2024). Capitals are the way down, and small
//! letters the way up.
//!
//! ```text
//! V-Min
//! worker 0  F0 F1 F2             f0 i0 w0          f1 i1 I0 w1 W0 F3 f2 i2 I1 w2 W1 F4 f3 i3 ...
//! worker 1     F0 F1 F2       f0       i0 w0    f1    I0 i1 w1 W0 f2 F3 I1 i2 w2 W1 f3 F4 I2 ...
//! worker 2        F0 F1    f0             i0 f1 w0 I0 F2 W0 i1 f2 w1 I1 F3 W1 i2 f3 w2 I2 F4 ...
//! worker 3           F0 f0 F1 f1             i0 I0 w0 W0 F2 f2 i1 I1 w1 W1 F3 f3 i2 I2 w2 W2 ...
//! ```
//!
//! One microbatch's six actions on each worker form a block, which repeats every six slots. The
//! sooner a backward follows its forward there, the less is held. The bare repetition starts and
//! ends slowly, so it is run once with equal costs: until a worker's first backward, and again
//! after its last new microbatch, it takes whatever is ready and puts off its Ws, as memory allows.
//! In between it keeps to the block, whose slack absorbs unequal costs.

use debubble_sim::{Action, ActionKind};

use super::{Size, Work};

/// How tightly a block is packed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    Half,
    Min,
}

/// The actions of a block. An array of six has one entry for each.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    ForwardDown,
    ForwardUp,
    InputUp,
    InputDown,
    WeightUp,
    WeightDown,
}

use Pass::{ForwardDown, ForwardUp, InputDown, InputUp, WeightDown, WeightUp};

const PASSES: [Pass; 6] = [ForwardDown, ForwardUp, InputUp, InputDown, WeightUp, WeightDown];
const PERIOD: u32 = 6;

impl Packing {
    /// The most activations, of one chunk each, that a worker holds.
    fn limit(self, workers: u32) -> u32 {
        match self {
            Self::Half => 2 * (workers + 1).div_ceil(2),
            Self::Min => 2 * (workers + 2).div_ceil(3),
        }
    }

    /// The slots of microbatch 0 on a worker. The pause before the backward pass keeps any two of
    /// them from falling on one slot of the period.
    fn block(self, workers: u32, worker: u32) -> [u32; 6] {
        let (p, r) = (workers, worker);
        let [down, up, input_up, input_down] = match self {
            Self::Half => {
                let pause = if p.is_multiple_of(2) { 3 } else { 0 };
                [2 * r, 3 * p - r - 2, 3 * p + pause + 2 * r - 1, 6 * p + pause - r - 2]
            }
            Self::Min => {
                let pause = if p.is_multiple_of(3) { 2 } else { 0 };
                [r, 2 * p - r - 1, 2 * p + pause + r, 4 * p + pause - r - 1]
            }
        };
        // Each W takes the first free slot after its I.
        let mut slots = [down, up, input_up, input_down, input_up, input_down];
        for weight in [WeightUp as usize, WeightDown as usize] {
            while slots[..weight].iter().any(|taken| taken % PERIOD == slots[weight] % PERIOD) {
                slots[weight] += 1;
            }
        }
        slots
    }
}

struct Worker {
    block: [u32; 6],
    /// How many microbatches each pass has done.
    done: [u32; 6],
    row: Vec<Work>,
}

struct DryRun {
    size: Size,
    limit: u32,
    workers: Vec<Worker>,
}

pub(super) fn rows(size: Size, packing: Packing) -> Vec<Vec<Work>> {
    let limit = packing.limit(size.workers);
    // With few workers both hold the same, and the looser block is the quicker.
    let packing = if limit == Packing::Half.limit(size.workers) { Packing::Half } else { packing };
    let worker = |worker| Worker {
        block: packing.block(size.workers, worker),
        done: [0; 6],
        row: Vec::with_capacity(PASSES.len() * size.microbatches as usize),
    };
    let mut run = DryRun { size, limit, workers: (0..size.workers).map(worker).collect() };

    // Only a worker that has just acted, or whose neighbour has, may have something new to do.
    let (mut awake, mut moves) = (vec![0], Vec::new());
    while !awake.is_empty() {
        moves.extend(awake.drain(..).filter_map(|worker| Some((worker, run.choose(worker)?))));
        for (worker, pass) in moves.drain(..) {
            run.take(worker, pass);
            let first = awake.last().map_or(0, |last| last + 1).max(worker.saturating_sub(1));
            awake.extend(first..run.workers.len().min(worker + 2));
        }
    }
    run.workers.into_iter().map(|worker| worker.row).collect()
}

impl DryRun {
    fn choose(&self, id: usize) -> Option<Pass> {
        let worker = &self.workers[id];
        let ready = |passes: &[Pass]| worker.earliest(passes.iter().copied().filter(|pass| self.is_ready(id, *pass)));
        let is_steady = worker.done(InputUp) > 0 && worker.done(ForwardDown) < self.size.microbatches;
        let (flowing, weights) = PASSES.split_at(WeightUp as usize);
        let wanted = if is_steady {
            worker.earliest(PASSES.into_iter()).filter(|pass| self.is_ready(id, *pass))
        } else {
            ready(flowing).or_else(|| ready(weights))
        };
        match wanted? {
            ForwardDown | ForwardUp if worker.held() >= self.limit => ready(weights),
            pass => Some(pass),
        }
    }

    /// Whether its input has been made, and a forward is no further ahead than in the block.
    fn is_ready(&self, id: usize, pass: Pass) -> bool {
        let worker = &self.workers[id];
        let above = |pass| id.checked_sub(1).map(|above| self.workers[above].done(pass));
        let below = |pass| self.workers.get(id + 1).map(|below| below.done(pass));
        let lead = |input: Pass| {
            worker.done(input) + (worker.block[input as usize] - worker.block[pass as usize]) / PERIOD + 1
        };
        let available = match pass {
            ForwardDown => above(pass).unwrap_or(self.size.microbatches).min(lead(InputDown)),
            ForwardUp => below(pass).unwrap_or(worker.done(ForwardDown)).min(lead(InputUp)),
            InputUp => above(pass).unwrap_or(worker.done(ForwardUp)),
            InputDown => below(pass).unwrap_or(worker.done(InputUp)),
            WeightUp => worker.done(InputUp),
            WeightDown => worker.done(InputDown),
        };
        worker.done(pass) < available
    }

    fn take(&mut self, id: usize, pass: Pass) {
        let (down, up) = (id as u32, 2 * self.size.workers - 1 - id as u32);
        let (kind, stage) = match pass {
            ForwardDown => (ActionKind::Forward, down),
            ForwardUp => (ActionKind::Forward, up),
            InputUp => (ActionKind::BackwardInput, up),
            InputDown => (ActionKind::BackwardInput, down),
            WeightUp => (ActionKind::BackwardWeight, up),
            WeightDown => (ActionKind::BackwardWeight, down),
        };
        let worker = &mut self.workers[id];
        worker.row.push(Action::new(kind, stage, worker.done(pass)).into());
        worker.done[pass as usize] += 1;
    }
}

impl Worker {
    fn done(&self, pass: Pass) -> u32 {
        self.done[pass as usize]
    }

    fn held(&self) -> u32 {
        self.done(ForwardDown) + self.done(ForwardUp) - self.done(WeightUp) - self.done(WeightDown)
    }

    /// The pass whose next microbatch comes first in the repeated block.
    fn earliest(&self, passes: impl Iterator<Item = Pass>) -> Option<Pass> {
        passes.min_by_key(|pass| self.block[*pass as usize] + PERIOD * self.done(*pass))
    }
}
