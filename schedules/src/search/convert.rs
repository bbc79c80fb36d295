//! From costs and pipelines to the search's own model, and back.

use std::borrow::Cow;

use debubble_sim::{Action, ActionKind, Bytes, Nanos, WorkerId};

use super::model::{F, I, Model, ModelInputs, Order, Stage, Time, W};
use super::{Objective, Search, SearchJob};
use crate::costs::Costs;
use crate::pipeline::{Direction, Message, Pipeline, Transfers, Work};

/// Which worker each stage is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StageOrder {
    /// One stage on each worker.
    Straight,
    /// Stage k on worker k mod p.
    Looped,
    /// Two stages on each worker: out to the last worker, and back.
    V,
}

impl StageOrder {
    /// Its name in results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Straight => "straight",
            Self::Looped => "looped",
            Self::V => "v",
        }
    }

    /// Those that differ for this shape.
    pub(super) fn all(workers: usize, stages: usize) -> &'static [Self] {
        match stages / workers {
            1 => &[Self::Straight],
            2 if workers > 1 => &[Self::V, Self::Looped],
            _ => &[Self::Looped],
        }
    }

    pub(super) fn worker(self, workers: usize, stage: usize) -> usize {
        if self == Self::V && stage >= workers { 2 * workers - 1 - stage } else { stage % workers }
    }

    pub(super) fn is_that_of(self, pipeline: &Pipeline) -> bool {
        let workers = pipeline.rows().len();
        pipeline.rows().iter().enumerate().all(|(worker, row)| {
            row.iter()
                .flat_map(|work| work.actions())
                .all(|action| self.worker(workers, action.stage as usize) == worker)
        })
    }
}

fn time(nanos: Nanos) -> Time {
    nanos.0 as Time
}

impl SearchJob<'_> {
    /// The inputs from which orders are made. They leave room for what is held only now and then: a
    /// recomputed activation, and a sharded stage's whole weights and gradients.
    pub(super) fn model_inputs(&self, costs: &Costs, stage_order: StageOrder) -> ModelInputs {
        let costs = &*self.as_run(costs);
        let mut inputs = self.plain_inputs(costs, stage_order);
        if self.memory_limit.is_some() && matches!(self.lowering.transfers, Transfers::PyTorch | Transfers::Tuned) {
            hold_receive_buffers(&mut inputs);
        }
        let mut recomputed = vec![0; inputs.capacity.len()];
        for (stage, own) in inputs.stages.iter().zip(&costs.stages).filter(|_| self.memory_limit.is_some()) {
            let more = (own.recomputed.0 as i64 - recomputed[stage.worker]).max(0);
            let gathered =
                if self.shards(costs) > 1 { own.resident.weights + own.resident.gradients } else { Bytes(0) };
            recomputed[stage.worker] += more;
            inputs.capacity[stage.worker] -= more + gathered.0 as i64;
        }
        inputs
    }

    /// A model that is nowhere harder than the real thing, whichever backwards are whole and whichever
    /// actions are paired, so that its bound holds for all of them.
    pub(super) fn relaxed(&self, costs: &Costs, stage_order: StageOrder) -> Model {
        let costs = &*self.as_run(costs);
        let mut inputs = self.plain_inputs(costs, stage_order);
        for (index, stage) in inputs.stages.iter_mut().enumerate() {
            let microbatches = 0..if costs.varies_by_microbatch() { self.microbatches } else { 1 };
            let least =
                |kind| microbatches.clone().map(|each| time(costs.time(Action::new(kind, index as u32, each)))).min();
            let kinds =
                [ActionKind::Forward, ActionKind::BackwardInput, ActionKind::BackwardWeight, ActionKind::Backward];
            let [forward, input, weight, whole] = kinds.map(|kind| least(kind).unwrap_or(0));
            let [input, weight] = if self.whole_backward { [whole, 0] } else { [input, weight] };
            stage.whole = whole.min(input + weight);
            stage.times = [forward, input.min(whole), stage.whole - input.min(whole)];
            stage.kept = stage.kept.min(stage.activation);
        }
        shorten_for_pairs(&mut inputs, costs);
        if self.objective == Objective::Span && !self.is_ideal(costs) {
            // A worker may then start late, so that only the first one's span is tied to the others.
            let lone = |stage: &Stage| stage.times[F] + stage.whole + stage.sends[0] + stage.sends[1];
            let longest = inputs.stages.iter().map(lone).sum::<Time>() * inputs.microbatches as Time;
            inputs.end_offsets[1..].fill(-longest);
        }
        Model::new(inputs, 0)
    }

    fn as_run<'c>(&self, costs: &'c Costs) -> Cow<'c, Costs> {
        if self.lowering.transfers.suits_pytorch() { costs.in_pytorch() } else { Cow::Borrowed(costs) }
    }

    fn plain_inputs(&self, costs: &Costs, stage_order: StageOrder) -> ModelInputs {
        let (workers, microbatches) = (self.workers as usize, self.microbatches as usize);
        let mut stages: Vec<Stage> =
            (0..costs.stages.len()).map(|index| stage(costs, stage_order, workers, index)).collect();
        for stage in stages.iter_mut().filter(|_| self.whole_backward) {
            (stage.times[I], stage.times[W], stage.kept) = (stage.whole, 0, 0);
        }
        let everything = stages.iter().map(|stage| stage.activation.max(stage.kept)).sum::<i64>() * microbatches as i64;
        let mut capacity = vec![self.memory_limit.map_or(0, |limit| limit.0.min(Search::LARGEST) as i64); workers];
        let mut end_offsets = vec![0; workers];
        for (stage, own) in stages.iter().zip(&costs.stages) {
            end_offsets[stage.worker] += time(own.update / self.shards(costs));
            capacity[stage.worker] -= (own.resident.total() / self.shards(costs)).0 as i64;
        }
        if self.memory_limit.is_none() {
            capacity.fill(everything);
        }
        if self.objective == Objective::Span {
            // Each worker starts with the first microbatch, the moment that it arrives.
            let mut start = 0;
            for (index, stage) in stages[..workers].iter().enumerate() {
                end_offsets[stage.worker] -= start;
                start += time(costs.time(Action::new(ActionKind::Forward, index as u32, 0))) + stage.sends[0];
            }
        }
        let message = self.memory_limit.map_or(0, |_| costs.message.0 as i64);
        ModelInputs { stages, microbatches, capacity, message, end_offsets }
    }
}

fn stage(costs: &Costs, stage_order: StageOrder, workers: usize, index: usize) -> Stage {
    let worker_of = |stage: usize| WorkerId(stage_order.worker(workers, stage) as u32);
    let send = |direction, to: Option<usize>| {
        let to = to.filter(|&to| to < costs.stages.len() && worker_of(to) != worker_of(index))?;
        let message = Message { direction, boundary: index.min(to) as u32, microbatch: 0 };
        Some(time(costs.transfer_time(message, worker_of(index), worker_of(to))))
    };
    let own = &costs.stages[index];
    Stage {
        worker: worker_of(index).index(),
        times: [own.forward, own.backward_input, own.backward_weight].map(time),
        whole: time(own.backward),
        activation: own.activation.0 as i64,
        kept: own.kept_for_weight.0 as i64,
        sends: [send(Direction::Forward, Some(index + 1)), send(Direction::Backward, index.checked_sub(1))]
            .map(Option::unwrap_or_default),
    }
}

/// PyTorch 2.11 holds a buffer for every message throughout the step.
fn hold_receive_buffers(inputs: &mut ModelInputs) {
    let one_way = std::mem::take(&mut inputs.message) * inputs.microbatches as i64;
    for pair in inputs.stages.windows(2) {
        pair.iter().for_each(|stage| inputs.capacity[stage.worker] -= one_way);
    }
}

/// Shortens all of a worker's ops by the largest share that any of its pairs saves.
fn shorten_for_pairs(inputs: &mut ModelInputs, costs: &Costs) {
    let mut longest_backwards = vec![0; inputs.capacity.len()];
    for stage in &inputs.stages {
        longest_backwards[stage.worker] = longest_backwards[stage.worker].max(stage.whole);
    }
    let mut shares = vec![1.0_f64; inputs.capacity.len()];
    for (stage, own) in inputs.stages.iter().zip(&costs.stages) {
        let apart = stage.times[F] + longest_backwards[stage.worker];
        if let Some(pair) = own.pair.filter(|pair| time(*pair) < apart) {
            shares[stage.worker] = shares[stage.worker].min(pair.0 as f64 / apart as f64);
        }
    }
    for stage in inputs.stages.iter_mut().filter(|stage| shares[stage.worker] < 1.0) {
        stage.times = stage.times.map(|time| (time as f64 * shares[stage.worker]) as Time);
        stage.whole = stage.times[I] + stage.times[W];
    }
}

pub(super) fn pipeline(model: &Model, order: &Order) -> Pipeline {
    let work = |&op: &u32| {
        let op = &model.forward.ops[op as usize];
        let kind = match (op.queue as usize % 3, (op.microbatch as usize) < model.whole) {
            (F, _) => ActionKind::Forward,
            (I, true) => ActionKind::Backward,
            (I, false) => ActionKind::BackwardInput,
            (_, true) => return None,
            (_, false) => ActionKind::BackwardWeight,
        };
        Some(Work::Single(Action::new(kind, op.queue / 3, op.microbatch)))
    };
    let rows = order.iter().map(|row| row.iter().filter_map(work).collect()).collect();
    Pipeline::new(rows).expect("the search's limit is below that of a pipeline")
}

/// A complete pipeline on the model's stages as an order, with its pairs taken apart and each queue's
/// microbatches renumbered to rise.
pub(super) fn order(model: &Model, pipeline: &Pipeline) -> Order {
    let mut counts = vec![0; model.forward.queues.len()];
    let mut row = |row: &Vec<Work>| {
        let queues = row.iter().flat_map(|work| work.actions()).flat_map(|action| {
            let kinds: &[usize] = match action.kind {
                ActionKind::Forward => &[F],
                ActionKind::Backward => &[I, W],
                ActionKind::BackwardInput => &[I],
                _ => &[W],
            };
            kinds.iter().map(move |kind| 3 * action.stage as usize + kind)
        });
        let next = |queue: usize| {
            counts[queue] += 1;
            model.op(queue, counts[queue] - 1) as u32
        };
        queues.map(next).collect()
    };
    pipeline.rows().iter().map(&mut row).collect()
}

/// One microbatch at a time, with whole backwards. Nothing takes less memory.
pub(super) fn serial(search: &Search, stages: usize, stage_order: StageOrder) -> Pipeline {
    let mut rows = vec![Vec::new(); search.workers as usize];
    for microbatch in 0..search.microbatches {
        let forwards = (0..stages).map(|stage| (ActionKind::Forward, stage));
        for (kind, stage) in forwards.chain((0..stages).rev().map(|stage| (ActionKind::Backward, stage))) {
            let worker = stage_order.worker(search.workers as usize, stage);
            rows[worker].push(Action::new(kind, stage as u32, microbatch).into());
        }
    }
    Pipeline::new(rows).expect("the search's limit is below that of a pipeline")
}
