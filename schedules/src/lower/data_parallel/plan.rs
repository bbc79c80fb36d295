//! What all replicas of one worker have in common: its stages' layers, buckets and shards.

use std::borrow::Cow;
use std::ops::Range;

use debubble_sim::internal::Payload;
use debubble_sim::{ActionKind, Bytes, Collective, Memory, Nanos, WorkerId};

use super::buckets::{self, Kind, share};
use crate::costs::{Group, Layer, Parameters};
use crate::lower::job::Job;
use crate::lower::options::{Reduce, Sharding};
use crate::pipeline::{Step, Work, stages_of};

pub(in crate::lower) struct WorkerPlan<'a> {
    pub job: Job<'a>,
    /// The worker of the pipeline.
    pub worker: WorkerId,
    /// In rising order.
    pub stages: Vec<StagePlan<'a>>,
    /// False if each of its actions is one plain op.
    pub has_collectives_or_layers: bool,
    /// About how many layers it gathers or reduces in a step, which bounds the ops that this pass adds.
    pub layer_passes: u64,
    /// The places in its row of the backwards during which buckets leave, in rising order.
    pub(super) reducing_work: Vec<usize>,
}

pub(in crate::lower) struct StagePlan<'a> {
    pub stage: u32,
    /// Empty unless the worker has collectives or layers.
    pub(super) layers: Cow<'a, [Layer]>,
    /// By layer: the gathers that it is the first to need.
    pub(super) gathers: Vec<Vec<PlannedCollective>>,
    /// By layer: the reductions that its backward completes.
    pub(super) reductions: Vec<Vec<PlannedCollective>>,
    /// How many reductions there are.
    pub(super) buckets: usize,
    /// What one replica holds throughout.
    pub(super) resident: Memory,
    /// One replica's share of the optimizer's time.
    pub(super) update: Nanos,
    /// For each [`Measure`], its sum over the layers before each layer, and at last over all.
    sums: Vec<[u64; 3]>,
}

#[derive(Clone, Copy)]
pub(super) struct PlannedCollective {
    pub collective: Collective,
    pub kind: Kind,
    /// Its bucket, among those of its stage and kind.
    pub bucket: u32,
    pub layer: u32,
    pub bytes: Bytes,
    pub time: Option<Nanos>,
    /// For a reduction, the stages whose gradients are all summed once it ends.
    pub carries: Option<Payload>,
}

/// What an amount is divided among the layers by.
#[derive(Clone, Copy)]
pub(super) enum Measure {
    Forward,
    Backward,
    Activation,
}

impl<'a> WorkerPlan<'a> {
    /// `steps` holds its work with the steps for replicas, if it has any replicas.
    pub(in crate::lower) fn new(job: Job<'a>, worker: WorkerId, steps: &[Step]) -> Self {
        let row = &job.pipeline.rows()[worker.index()];
        let is_active = job.costs.replicas() > 1 || job.costs.has_exposed() || job.lowering.labels_layers_as_stages;
        let stages = stages_of(row).into_iter().map(|stage| StagePlan::new(job, worker, stage, is_active)).collect();
        let mut plan = Self {
            job,
            worker,
            stages,
            has_collectives_or_layers: is_active,
            layer_passes: 0,
            reducing_work: Vec::new(),
        };
        if is_active {
            plan.layer_passes = plan.count_layer_passes(steps);
            if job.lowering.data_parallel.reduce == Reduce::DuringBackward {
                plan.reducing_work = backwards_before_reductions(steps);
            }
        }
        plan
    }

    pub(super) fn row(&self) -> &'a [Work] {
        &self.job.pipeline.rows()[self.worker.index()]
    }

    /// A stage's place in [`Self::stages`].
    #[inline]
    pub(super) fn position(&self, stage: u32) -> Option<usize> {
        self.stages.binary_search_by_key(&stage, |plan| plan.stage).ok()
    }

    fn count_layer_passes(&self, steps: &[Step]) -> u64 {
        let layers = |stage| self.position(stage).map_or(0, |position| self.stages[position].layers.len() as u64);
        let is_fully_sharded = self.job.lowering.data_parallel.sharding == Sharding::Full;
        let passes = steps.iter().map(|step| match *step {
            Step::Compute(_) if self.job.gathers_for_each_use => layers(0),
            Step::Unshard(stage) if is_fully_sharded => layers(stage),
            Step::ReduceGrad(stage) => layers(stage),
            _ => 0,
        });
        passes.sum::<u64>() / 2
    }
}

/// The places among the work of each B or W whose stage is reduced before anything else computes.
fn backwards_before_reductions(steps: &[Step]) -> Vec<usize> {
    let (mut places, mut done, mut latest) = (Vec::new(), 0, None);
    for step in steps {
        match (*step, latest) {
            (Step::Compute(work), _) => (latest, done) = (Some(work), done + 1),
            (Step::ReduceGrad(stage), Some(Work::Single(action)))
                if action.stage == stage && fills_gradients(action.kind) =>
            {
                places.push(done - 1);
                latest = None;
            }
            _ => {}
        }
    }
    places
}

pub(super) fn fills_gradients(kind: ActionKind) -> bool {
    matches!(kind, ActionKind::Backward | ActionKind::BackwardWeight)
}

pub(super) fn group_of(job: Job<'_>, kind: Kind) -> &Group {
    let replicas = job.costs.replica_groups();
    replicas.experts.as_ref().filter(|_| kind == Kind::Experts).unwrap_or(&replicas.dense)
}

impl<'a> StagePlan<'a> {
    fn new(job: Job<'a>, worker: WorkerId, stage: u32, is_active: bool) -> Self {
        let costs = &job.costs.stages[stage as usize];
        let mut plan = Self {
            stage,
            layers: if is_active { job.costs.layers_of(stage) } else { Cow::default() },
            gathers: Vec::new(),
            reductions: Vec::new(),
            buckets: 0,
            resident: costs.resident + job.held_receive_buffers(stage),
            update: costs.update,
            sums: Vec::new(),
        };
        if is_active {
            plan.sum_layers();
            (plan.gathers, plan.reductions) =
                (vec![Vec::new(); plan.layers.len()], vec![Vec::new(); plan.layers.len()]);
            for kind in Kind::ALL.into_iter().filter(|kind| group_of(job, *kind).size > 1) {
                plan.add_collectives(job, worker, kind);
                plan.divide_among_replicas(job, kind);
            }
        }
        if job.pipeline.is_inference() {
            (plan.resident.gradients, plan.resident.optimizer, plan.update) = Default::default();
        }
        plan
    }

    fn sum_layers(&mut self) {
        let mut sums = [0u64; 3];
        self.sums.push(sums);
        for layer in self.layers.iter() {
            let own = [layer.forward.0, layer.backward.0, layer.activation.0];
            sums = std::array::from_fn(|measure| sums[measure].saturating_add(own[measure]));
            self.sums.push(sums);
        }
    }

    fn add_collectives(&mut self, job: Job<'_>, worker: WorkerId, kind: Kind) {
        let options = job.lowering.data_parallel;
        let buckets = match options.sharding {
            Sharding::Full => buckets::by_layer(&self.layers, kind),
            _ => options.buckets.fill(self.stage, &self.layers, kind),
        };
        let (reduction, gathers) = match options.sharding {
            Sharding::None => (Collective::AllReduce, false),
            Sharding::Optimizer => (Collective::ReduceScatter, !job.pipeline.is_inference()),
            Sharding::Full => (Collective::ReduceScatter, true),
        };
        for (index, bucket) in buckets.iter().enumerate() {
            let completes = match job.lowering.labels_layers_as_stages {
                true => bucket.completes,
                false => (index + 1 == buckets.len()).then_some((self.stage, self.stage)),
            };
            let planned = |collective, bytes| PlannedCollective {
                collective,
                kind,
                bucket: index as u32,
                layer: bucket.layer,
                bytes,
                time: group_of(job, kind).time(collective, bytes, worker),
                carries: completes
                    .filter(|_| kind == Kind::Dense)
                    .map(|(first, last)| Payload::gradients(first..=last)),
            };
            self.reductions[bucket.layer as usize].push(planned(reduction, bucket.gradients));
            if gathers {
                self.gathers[bucket.layer as usize].push(planned(Collective::AllGather, bucket.weights));
            }
        }
        self.buckets += buckets.len();
    }

    /// Takes the other replicas' shards off. What the stage holds beyond its layers stays whole.
    fn divide_among_replicas(&mut self, job: Job<'_>, kind: Kind) {
        let (sharding, shards) = (job.lowering.data_parallel.sharding, u64::from(group_of(job, kind).size));
        if sharding == Sharding::None {
            return;
        }
        let elsewhere = |whole: Bytes| Bytes(whole.0 - whole.0.div_ceil(shards));
        let mut update = Nanos::ZERO;
        for layer in self.layers.iter() {
            let own: Parameters = if kind == Kind::Dense { layer.dense() } else { layer.experts };
            let mut others = Memory { optimizer: elsewhere(own.optimizer_state), ..Memory::default() };
            if sharding == Sharding::Full {
                (others.weights, others.gradients) = (elsewhere(own.weights), elsewhere(own.gradients));
            }
            self.resident = self.resident - others;
            update += own.update;
        }
        self.update = self.update - update + update / shards;
    }

    pub(super) fn layer_count(&self) -> u32 {
        self.layers.len() as u32
    }

    /// The part of `amount` that falls on some layers. The parts of all layers add up to it exactly.
    pub(super) fn part(&self, amount: u64, measure: Measure, layers: &Range<u32>) -> u64 {
        let sum = |end: u32| self.sums[end as usize][measure as usize];
        let before = |end: u32| match sum(self.layer_count()) {
            0 => share(amount, end.into(), self.layer_count().into()),
            all => share(amount, sum(end), all),
        };
        before(layers.end) - before(layers.start)
    }
}
