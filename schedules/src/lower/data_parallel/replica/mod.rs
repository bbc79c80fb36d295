//! One replica of one worker on its way through a step: what is gathered, and what is reduced.

mod gather;
mod reduce;

use std::collections::VecDeque;

use debubble_sim::{Action, ActionKind, Bytes, EventId, ProgramError};

use super::ops::{OpWriter, Part, SharedOps};
use super::plan::{PlannedCollective, WorkerPlan, fills_gradients};
use super::update;
use crate::lower::options::{DataParallel, Gather, Reduce, Reshard, Sharding};
use crate::lower::streams::{Stream, Streams};
use crate::pipeline::{Step, Work};

type Written = Result<(), ProgramError>;

pub(in crate::lower) struct Replica<'a> {
    pub plan: &'a WorkerPlan<'a>,
    pub index: u32,
    options: DataParallel,
    ops: OpWriter<'a>,
    /// In the order of the plan's stages, if it has collectives or layers. Stages go by their place here.
    stages: Vec<StageState>,
    /// The stages and layers whose gathers are yet to start, in the order of their use.
    queued: VecDeque<(usize, u32)>,
    /// How many layers' gathers have started and are not yet awaited.
    in_flight: u32,
    /// How much of the row's work has been issued.
    done: usize,
    /// The rest of [`WorkerPlan::reducing_work`].
    reducing_work: &'a [usize],
    microbatch: u32,
}

#[derive(Clone, Default)]
struct StageState {
    /// By layer.
    weights: Vec<Weights>,
    /// How many layers are queued or being gathered.
    pending: u32,
    /// Whether no gather has started since layers were queued. The first one stands for the stage in training.
    awaits_first_gather: bool,
    has_whole_gradients: bool,
    /// How many of the last layers have started their reductions.
    reduced_layers: u32,
    /// Whether its `REDUCE_GRAD` has been put off to the end of the step.
    is_reduction_due: bool,
    /// For dense parameters and for experts: the stream of the reductions that no event follows yet, and the event after the others.
    reducing: [(Option<Stream>, Option<EventId>); 2],
    /// No work before this place in the row is still to use it.
    next_use: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Weights {
    Sharded,
    Queued,
    /// With an event for the dense parameters, and one for the experts.
    Gathering([Option<EventId>; 2]),
    Whole,
}

impl<'a> Replica<'a> {
    pub(in crate::lower) fn new(plan: &'a WorkerPlan<'a>, index: u32, shared: &'a mut SharedOps) -> Self {
        let stages = plan.stages.iter().filter(|_| plan.has_collectives_or_layers);
        let state = |layers| StageState { weights: vec![Weights::Sharded; layers], ..StageState::default() };
        Self {
            plan,
            index,
            options: plan.job.lowering.data_parallel,
            ops: OpWriter::new(plan, index, shared),
            stages: stages.map(|stage| state(stage.layers.len())).collect(),
            queued: VecDeque::new(),
            in_flight: 0,
            done: 0,
            reducing_work: &plan.reducing_work,
            microbatch: 0,
        }
    }

    pub(in crate::lower) fn start(&mut self, out: &mut Streams<'_>) -> Written {
        self.plan.stages.iter().for_each(|stage| out.worker.hold(stage.resident));
        if (self.options.sharding, self.options.gather) == (Sharding::Optimizer, Gather::Overlapped) {
            (0..self.stages.len()).for_each(|stage| self.queue_gathers(stage, ActionKind::Forward));
            self.start_gathers(out, 1)?;
        }
        Ok(())
    }

    /// Waits for the gradients, and runs the optimizer.
    pub(in crate::lower) fn finish(&mut self, out: &mut Streams<'_>) -> Written {
        for stage in (0..self.stages.len()).rev() {
            if self.stages[stage].is_reduction_due {
                self.reduce_the_rest(out, stage)?;
            }
        }
        (0..self.stages.len()).for_each(|stage| self.await_reductions(out, stage));
        update::run(out, self.plan, self.index)?;
        if (self.options.sharding, self.options.gather) == (Sharding::Optimizer, Gather::Blocking) {
            for stage in 0..self.stages.len() {
                self.queue_gathers(stage, ActionKind::Forward);
                self.await_all_weights(out, stage)?;
            }
        }
        Ok(())
    }

    /// Takes an `UNSHARD`, a `RESHARD`, a `REDUCE_GRAD` or the wait for one.
    pub(in crate::lower) fn step(&mut self, out: &mut Streams<'_>, step: Step) -> Written {
        let (Step::Unshard(stage) | Step::Reshard(stage) | Step::ReduceGrad(stage) | Step::WaitReduceGrad(stage)) =
            step
        else {
            return Ok(());
        };
        let follows_steps = self.plan.has_collectives_or_layers && !self.plan.job.gathers_for_each_use;
        let Some(stage) = self.plan.position(stage).filter(|_| follows_steps) else { return Ok(()) };
        match (step, self.options.sharding) {
            (Step::Unshard(_), Sharding::Full) => {
                let next = self.next_use(stage);
                self.queue_gathers(stage, next);
                self.start_gathers(out, u32::MAX)?;
            }
            (Step::Reshard(_), Sharding::Full) => self.reshard(out, stage)?,
            (Step::ReduceGrad(_), _) if self.options.reduce == Reduce::AfterStep => {
                self.stages[stage].is_reduction_due = true
            }
            (Step::ReduceGrad(_), _) => self.reduce_the_rest(out, stage)?,
            (Step::WaitReduceGrad(_), _) => self.await_reductions(out, stage),
            _ => {}
        }
        Ok(())
    }

    /// Issues the row's next work, or returns false if it is one plain op for the caller to issue.
    #[inline]
    pub(in crate::lower) fn compute(&mut self, out: &mut Streams<'_>, work: Work) -> Result<bool, ProgramError> {
        let reduces = self.reducing_work.first() == Some(&self.done);
        self.reducing_work = &self.reducing_work[usize::from(reduces)..];
        self.done += 1;
        let job = &self.plan.job;
        let needs_collectives = |action: Action| {
            let stage = self.position(action);
            self.stages[stage].pending > 0 || self.takes_gradients(stage, action)
        };
        let is_always_split = job.gathers_for_each_use || job.lowering.labels_layers_as_stages;
        if !(reduces || is_always_split || job.costs.has_exposed() || work.actions().any(needs_collectives)) {
            return Ok(false);
        }
        self.microbatch = work.rebased().0;
        match work {
            Work::Single(action) => self.compute_by_layer(out, action, reduces)?,
            Work::Pair(forward, backward) => self.compute_pair(out, forward, backward)?,
        }
        Ok(true)
    }

    /// A pair's halves are interleaved in ways that the costs do not tell, so it is never split.
    fn compute_pair(&mut self, out: &mut Streams<'_>, forward: Action, backward: Action) -> Written {
        let (first, second) = (self.position(forward), self.position(backward));
        self.await_all_weights(out, first)?;
        self.await_all_weights(out, second)?;
        let mut part = empty_part(0..self.plan.stages[first].layer_count());
        if self.takes_gradients(second, backward) {
            part.takes_gradients = self.plan.stages[second].reductions.iter().map(|layer| total(layer)).sum();
            self.stages[second].has_whole_gradients = true;
        }
        self.ops.compute(out, &self.plan.stages[first], Work::Pair(forward, backward), part)
    }

    fn compute_by_layer(&mut self, out: &mut Streams<'_>, action: Action, is_last_backward: bool) -> Written {
        let (job, stage) = (&self.plan.job, self.position(action));
        let plan = &self.plan.stages[stage];
        let each_use = job.gathers_for_each_use;
        if each_use && action.kind != ActionKind::BackwardWeight {
            self.queue_gathers(stage, action.kind);
        }
        if self.options.gather == Gather::Blocking {
            self.await_all_weights(out, stage)?;
        }
        let keeps_weights = action.kind == ActionKind::Forward && self.options.reshard == Reshard::AfterBackward;
        let frees_weights = each_use && (!keeps_weights || job.pipeline.is_inference());
        let reduces = if each_use { fills_gradients(action.kind) } else { is_last_backward };
        let takes_gradients = self.takes_gradients(stage, action);
        self.stages[stage].has_whole_gradients |= takes_gradients;

        let mut part: Option<Part> = None;
        let mut layers = in_order(plan.layer_count(), action.kind).peekable();
        while let Some(layer) = layers.next() {
            self.await_weights(out, stage, layer)?;
            let open = part.get_or_insert_with(|| empty_part(layer..layer + 1));
            open.layers = open.layers.start.min(layer)..open.layers.end.max(layer + 1);
            let (weights, reductions) = (&mut self.stages[stage].weights, &plan.reductions[layer as usize]);
            if takes_gradients {
                open.takes_gradients += total(reductions);
            }
            if frees_weights && std::mem::replace(&mut weights[layer as usize], Weights::Sharded) == Weights::Whole {
                open.frees_weights = total(&plan.gathers[layer as usize]);
            }
            // What the last layer completes leaves at the `REDUCE_GRAD`, which may stand after a send.
            let starts_reductions = reduces && !reductions.is_empty() && layers.peek().is_some();
            let ends_part = job.lowering.labels_layers_as_stages || starts_reductions || open.frees_weights > Bytes(0);
            let next_waits = layers.peek().is_none_or(|next| weights[*next as usize].is_pending());
            if let Some(part) = part.take_if(|_| ends_part || next_waits) {
                self.ops.compute(out, plan, action.into(), part)?;
            }
            if starts_reductions {
                self.reduce_down_to(out, stage, layer)?;
            }
        }
        if each_use && reduces { self.reduce_the_rest(out, stage) } else { Ok(()) }
    }

    #[inline]
    fn position(&self, action: Action) -> usize {
        self.plan.position(action.stage).expect("a stage of the worker's row")
    }

    #[inline]
    fn takes_gradients(&self, stage: usize, action: Action) -> bool {
        self.options.sharding == Sharding::Full
            && fills_gradients(action.kind)
            && !self.stages[stage].has_whole_gradients
    }

    /// The kind of the stage's next action.
    fn next_use(&mut self, stage: usize) -> ActionKind {
        let (number, next) = (self.plan.stages[stage].stage, &mut self.stages[stage].next_use);
        *next = self.done.max(*next);
        while let Some(work) = self.plan.row().get(*next) {
            if let Some(action) = work.actions().find(|action| action.stage == number) {
                return action.kind;
            }
            *next += 1;
        }
        ActionKind::Forward
    }
}

impl Weights {
    fn is_pending(self) -> bool {
        matches!(self, Self::Queued | Self::Gathering(_))
    }
}

fn empty_part(layers: std::ops::Range<u32>) -> Part {
    Part { layers, takes_gradients: Bytes(0), frees_weights: Bytes(0) }
}

fn total(collectives: &[PlannedCollective]) -> Bytes {
    collectives.iter().map(|collective| collective.bytes).sum()
}

/// So many layers, in the order in which an action of this kind runs them.
fn in_order(count: u32, kind: ActionKind) -> impl Iterator<Item = u32> {
    (0..count).map(move |index| if kind == ActionKind::Forward { index } else { count - 1 - index })
}
