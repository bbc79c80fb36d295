//! The ops that the pass issues: parts of actions, and collectives.

use std::collections::hash_map::Entry;
use std::ops::Range;

use debubble_sim::internal::Payload;
use debubble_sim::{Action, ActionKind, Bytes, Collective, CommId, Memory, Nanos, Op, ProgramError, Template};
use foldhash::HashMap;

use super::buckets::Kind;
use super::plan::{Measure, PlannedCollective, StagePlan, WorkerPlan, group_of};
use crate::costs::{ExposedCollective, Group};
use crate::lower::job::OpCost;
use crate::lower::options::Sharding;
use crate::lower::streams::{COMPUTE, Stream, Streams};
use crate::pipeline::{Step, Work};

/// The templates and communicators that the replicas of one worker share.
#[derive(Default)]
pub(in crate::lower) struct SharedOps {
    templates: HashMap<Key, Template>,
    /// By their purpose and their first member.
    comms: HashMap<(Purpose, u32), CommId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Replicas(Kind),
    Exposed { stage: u32, index: usize },
}

/// All that tells one template from another.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Compute { work: Work, layers: Range<u32>, cost: OpCost },
    Exposed { stage: u32, index: usize, time: Nanos, comm: CommId },
    Collective { stage: u32, bucket: u32, collective: Collective, comm: CommId, has_payload: bool, memory: Bytes },
}

/// Some neighbouring layers of an action, or all of a pair.
pub(super) struct Part {
    pub layers: Range<u32>,
    /// Whole gradients that it is the first to fill.
    pub takes_gradients: Bytes,
    /// Gathered weights that it is the last to use.
    pub frees_weights: Bytes,
}

/// Issues the ops of one replica.
pub(super) struct OpWriter<'a> {
    plan: &'a WorkerPlan<'a>,
    replica: u32,
    shared: &'a mut SharedOps,
    /// By [`Kind`], for gathers and for reductions.
    streams: [[Option<Stream>; 2]; 2],
}

impl<'a> OpWriter<'a> {
    pub(super) fn new(plan: &'a WorkerPlan<'a>, replica: u32, shared: &'a mut SharedOps) -> Self {
        Self { plan, replica, shared, streams: Default::default() }
    }

    /// Issues a part of `work`, and then its share of the exposed collectives. `stage` is that of its first action.
    pub(super) fn compute(
        &mut self,
        out: &mut Streams<'_>,
        stage: &StagePlan<'_>,
        work: Work,
        part: Part,
    ) -> Result<(), ProgramError> {
        let job = self.plan.job;
        let is_forward = matches!(work, Work::Single(Action { kind: ActionKind::Forward, .. }));
        let measure = if is_forward { Measure::Forward } else { Measure::Backward };
        let mut cost = cost_of_part(job.cost(self.plan.worker, work), stage, is_forward, &part.layers);
        cost.allocates.gradients += part.takes_gradients;
        cost.frees.weights += part.frees_weights;

        let exposed = job.costs.exposed(stage.stage);
        let time_of = |exposed: &ExposedCollective| Nanos(stage.part(exposed.time(work).0, measure, &part.layers));
        let mut left = cost.time;
        cost.time = left - exposed.iter().map(time_of).sum();
        left = left - cost.time;

        let (microbatch, base) = work.rebased();
        let key = Key::Compute { work: base, layers: part.layers.clone(), cost };
        self.issue(out, COMPUTE, key, microbatch, || {
            let op = Op::compute(cost.time).allocates(cost.allocates).frees(cost.frees);
            label(op, stage, base, &part.layers, job.lowering.labels_layers_as_stages)
        })?;
        for (index, exposed) in exposed.iter().enumerate() {
            let time = time_of(exposed).min(left);
            left = left - time;
            if time > Nanos::ZERO {
                let comm = self.exposed_comm(out, Purpose::Exposed { stage: stage.stage, index }, exposed)?;
                self.issue(out, COMPUTE, Key::Exposed { stage: stage.stage, index, time, comm }, microbatch, || {
                    Op::collective(exposed.collective, exposed.bytes.0)
                        .time(time)
                        .comm(comm)
                        .name(format!("{} ", exposed.name))
                })?;
            }
        }
        Ok(())
    }

    /// Starts a gather or a reduction after the compute so far, and returns its stream. A gather takes
    /// `memory` at its start, and a reduction frees it at its end.
    pub(super) fn launch(
        &mut self,
        out: &mut Streams<'_>,
        stage: &StagePlan<'_>,
        planned: PlannedCollective,
        memory: Bytes,
        microbatch: u32,
    ) -> Result<Stream, ProgramError> {
        let PlannedCollective { collective, kind, bucket, layer, bytes, time, carries } = planned;
        let job = self.plan.job;
        let is_gather = collective == Collective::AllGather;
        let owner = if kind == Kind::Experts { "expert " } else { "" };
        let title = || format!("{owner}{}", collective.name().replace('_', "-"));
        let stream = *self.streams[kind as usize][usize::from(is_gather)].get_or_insert_with(|| out.open(title()));
        let comm = self.replica_comm(out, kind)?;
        let op = |carries: Option<Payload>| {
            let op = Op::collective(collective, bytes.0).comm(comm).on(title()).carries(carries);
            let op = if let Some(time) = time { op.time(time) } else { op };
            match is_gather {
                true => op.allocates(Memory { weights: memory, ..Memory::default() }),
                false => op.frees(Memory { gradients: memory, ..Memory::default() }),
            }
        };
        out.follow_compute(stream);
        let step = if is_gather { Step::Unshard(stage.stage) } else { Step::ReduceGrad(stage.stage) };
        let by_layer = job.lowering.data_parallel.sharding == Sharding::Full;
        let key =
            Key::Collective { stage: stage.stage, bucket, collective, comm, has_payload: carries.is_some(), memory };
        match (job.lowering.labels_layers_as_stages, by_layer) {
            (true, true) => self.issue(out, stream, key, microbatch, || {
                op(carries).name(format!("{} {} ", stage.layers[layer as usize].name, title()))
            })?,
            (true, false) => self.issue(out, stream, key, bucket, || op(carries).data("bucket "))?,
            _ if stage.buckets == 1 => {
                _ = out.worker.push(op(carries).name(step.to_string()).data(step.to_string()))?
            }
            _ => self.issue(out, stream, key, if by_layer { layer } else { bucket }, || {
                let name = format!("{step} {owner}{} ", if by_layer { "layer" } else { "bucket" });
                op(carries).name(&name).data(name)
            })?,
        }
        Ok(stream)
    }

    fn issue(
        &mut self,
        out: &mut Streams<'_>,
        stream: Stream,
        key: Key,
        number: u32,
        op: impl FnOnce() -> Op,
    ) -> Result<(), ProgramError> {
        let template = match self.shared.templates.entry(key) {
            Entry::Occupied(known) => out.worker.adopt(*known.get())?,
            Entry::Vacant(vacant) => *vacant.insert(out.worker.template(op())?),
        };
        out.issue(stream, template, number);
        Ok(())
    }

    /// Where only some replicas are written, they all stand in one group.
    fn replica_comm(&mut self, out: &mut Streams<'_>, kind: Kind) -> Result<CommId, ProgramError> {
        let job = self.plan.job;
        let name = if kind == Kind::Experts { "expert replicas" } else { "replicas" };
        match job.replicas == job.costs.replicas() {
            _ if job.lowering.labels_layers_as_stages => Ok(CommId::WORLD),
            true => self.comm(out, Purpose::Replicas(kind), name, group_of(job, kind)),
            false => self.comm(out, Purpose::Replicas(kind), name, &Group::new(job.replicas, 1)),
        }
    }

    /// Where only some replicas are written, each stands for a whole group.
    fn exposed_comm(
        &mut self,
        out: &mut Streams<'_>,
        purpose: Purpose,
        exposed: &ExposedCollective,
    ) -> Result<CommId, ProgramError> {
        let job = self.plan.job;
        let alone = Group::new(1, 1);
        self.comm(
            out,
            purpose,
            &exposed.name,
            if job.replicas == job.costs.replicas() { &exposed.group } else { &alone },
        )
    }

    fn comm(
        &mut self,
        out: &mut Streams<'_>,
        purpose: Purpose,
        name: &str,
        group: &Group,
    ) -> Result<CommId, ProgramError> {
        let WorkerPlan { job, worker, .. } = *self.plan;
        let first = self.replica - self.replica / group.stride % group.size * group.stride;
        match self.shared.comms.entry((purpose, first)) {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(vacant) => {
                let members = (0..group.size).map(|member| job.program_worker(worker, first + member * group.stride));
                let name = match group.size == job.replicas {
                    true => format!("{name} of {worker}"),
                    false => format!("{name} of {worker}, from {}", job.program_worker(worker, first)),
                };
                Ok(*vacant.insert(out.worker.comm(&name, members)?))
            }
        }
    }
}

/// A forward takes activations layer by layer, and a backward frees them so. Anything else is held throughout.
fn cost_of_part(whole: OpCost, stage: &StagePlan<'_>, is_forward: bool, layers: &Range<u32>) -> OpCost {
    let ends = (layers.start == 0, layers.end == stage.layer_count());
    if ends == (true, true) {
        return whole;
    }
    let (is_first, is_last) = if is_forward { ends } else { (ends.1, ends.0) };
    let only_if = |condition, memory| if condition { memory } else { Memory::default() };
    let of_layers =
        |all: Memory| Memory::activations(Bytes(stage.part(all.activations.0, Measure::Activation, layers)));
    let time = Nanos(stage.part(whole.time.0, if is_forward { Measure::Forward } else { Measure::Backward }, layers));
    if is_forward {
        return OpCost { time, allocates: of_layers(whole.allocates), frees: only_if(is_last, whole.frees) };
    }
    let kept = Memory::activations(whole.frees.activations - whole.allocates.activations);
    OpCost {
        time,
        allocates: only_if(is_first, whole.allocates),
        frees: of_layers(kept) + only_if(is_last, whole.frees - kept),
    }
}

/// Gives a compute op its actions, and a name if it is only a part of one. A microbatch will end the name.
fn label(op: Op, stage: &StagePlan<'_>, work: Work, layers: &Range<u32>, layers_as_stages: bool) -> Op {
    let (first, last) = (layers.start, layers.end - 1);
    match work {
        Work::Single(action) if layers_as_stages => {
            let name = format!("{} {}", stage.layers[first as usize].name, action.kind.letter());
            op.name(name).action(Action { stage: first, ..action })
        }
        Work::Single(action) if layers.len() < stage.layers.len() => {
            let part = if first == last { format!("layer {first}") } else { format!("layers {first} to {last}") };
            op.name(format!("{part} of {}{}", action.stage, action.kind.letter())).action(action)
        }
        _ => work.actions().fold(op, Op::action),
    }
}
