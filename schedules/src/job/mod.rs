//! Whole training jobs: a model's parts are split over the stages of a pipeline, and lowered as the framework would.
//!
//! A [`Predictor`] holds a model and a cluster. It turns options into a [`PreparedJob`], which gives its memory and a
//! bound on its step time at once, and its program or step time when asked.

mod breakdown;
mod calibrate;
mod floor;
mod layer_program;
mod memory;
mod operators;
mod program;
mod rebalance;
mod runs;
mod schedule;
mod split;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use debubble_model::architecture::Architecture;
use debubble_model::hardware::Hardware;
use debubble_model::job::{ComputePrecision, Job, JobError, JobOptions, Recompute};
use debubble_model::layer::{
    Calibration, Constants, ParameterCounts, Part, PartCosts, PartKind, PartsKey, State, Timer,
};
use debubble_sim::Nanos;
use debubble_sim::internal::Cluster;
use foldhash::HashMap;

pub use breakdown::TimeBreakdown;
pub use calibrate::{calibrate, solve_least_squares};
pub use floor::{Floor, FloorScope};
pub use memory::GpuMemory;
pub use program::WrittenRanks;
pub use runs::MeasuredRun;

use crate::Pipeline;
use crate::costs::Layout;
use schedule::{JobSchedule, ScheduleCache};

/// A model on a cluster. It remembers the costs of layers from one job to the next, and threads may share it.
pub struct Predictor {
    model: Architecture,
    hardware: Hardware,
    cluster: Arc<Cluster>,
    calibration: Calibration,
    /// `None` takes the framework's own.
    constants: Option<Constants>,
    parts: Mutex<HashMap<PartsKey, Arc<Parts>>>,
    schedules: ScheduleCache,
}

/// The costs of each kind of part that a job can have.
struct Parts(Vec<(PartKind, PartCosts)>);

/// A job with its layers split over the stages and timed.
pub struct PreparedJob<'a> {
    predictor: &'a Predictor,
    job: Job,
    schedule: JobSchedule,
    parts: Arc<Parts>,
    layout: Layout,
    stages: Vec<Stage>,
}

/// The parts of a stage in order, as places in [`Parts`], and their sums.
#[derive(Default)]
struct Stage {
    parts: Vec<usize>,
    /// It includes what the action loses to posting its transfers, as do the next two.
    forward: Nanos,
    backward: Nanos,
    backward_input: Nanos,
    backward_weight: Nanos,
    parameters: ParameterCounts,
}

impl Predictor {
    /// `cluster` is [`Hardware::cluster`], with any link options and logs of the user's.
    pub fn new(model: Architecture, hardware: Hardware, cluster: Cluster) -> Self {
        let (parts, schedules) = Default::default();
        Self {
            model,
            hardware,
            cluster: cluster.into(),
            calibration: Calibration::default(),
            constants: None,
            parts,
            schedules,
        }
    }

    /// The same model and cluster, corrected by a user's runs.
    #[must_use]
    pub fn calibrated(&self, calibration: Calibration) -> Self {
        Self {
            calibration,
            constants: self.constants,
            ..Self::new(self.model.clone(), self.hardware.clone(), (*self.cluster).clone())
        }
    }

    /// The same with other constants, as when they are being fitted.
    #[must_use]
    pub fn with_constants(&self, constants: Constants) -> Self {
        Self { constants: Some(constants), ..self.calibrated(self.calibration) }
    }

    /// The model.
    pub fn model(&self) -> &Architecture {
        &self.model
    }

    /// The GPU and its operator times.
    pub fn hardware(&self) -> &Hardware {
        &self.hardware
    }

    /// Checks the options, and times the layers unless an earlier job had the same. `schedule` must name a built-in.
    pub fn prepare(&self, options: &JobOptions) -> Result<PreparedJob<'_>, JobError> {
        let (job, schedule) = self.schedules.built_in(&self.model, options)?;
        self.prepare_scheduled(options, job, schedule)
    }

    /// As [`Self::prepare`], for an order of the user's own.
    pub fn prepare_with(&self, options: &JobOptions, pipeline: Pipeline) -> Result<PreparedJob<'_>, JobError> {
        let (job, schedule) = JobSchedule::given(&self.model, options, pipeline)?;
        self.prepare_scheduled(options, job, schedule)
    }

    fn prepare_scheduled(
        &self,
        options: &JobOptions,
        job: Job,
        schedule: JobSchedule,
    ) -> Result<PreparedJob<'_>, JobError> {
        if job.precision == ComputePrecision::Fp8 && self.hardware.gpu.fp8_peak.is_none() {
            return Err(JobError::new("precision", format!("the {} has no FP8", self.hardware.gpu.name)));
        }
        let parts = self.parts(&job);
        let layout = split::layout(&self.model, &job, options.layout.as_deref(), &parts, &schedule)?;
        let stages = split::stages(&self.model, &job, &layout, &parts, self.pipeline_stall(&job));
        Ok(PreparedJob { predictor: self, job, schedule, parts, layout, stages })
    }

    fn timer(&self, job: &Job) -> Timer<'_> {
        let constants = self.constants.unwrap_or_else(|| Constants::of(job.framework));
        Timer::new(&self.hardware, &self.cluster, job, constants, self.calibration)
    }

    fn pipeline_stall(&self, job: &Job) -> Nanos {
        let timer = self.timer(job);
        let millis = if job.pipeline_parallel > 1 { timer.constants.pipeline_stall_ms } else { 0.0 };
        timer.stall(Nanos::from_seconds(millis / 1e3))
    }

    fn parts(&self, job: &Job) -> Arc<Parts> {
        let key = PartsKey::new(job);
        let known = || self.parts.lock().expect("no thread panics with the lock");
        if let Some(parts) = known().get(&key) {
            return parts.clone();
        }
        let mut kinds = vec![PartKind::Embedding, PartKind::Head];
        kinds.extend((self.model.multi_token_heads > 0).then_some(PartKind::MultiToken));
        for (kind, _) in self.model.kinds() {
            kinds.push(PartKind::Layer { kind, is_recomputed: false });
            kinds.extend((job.recompute == Recompute::Full).then_some(PartKind::Layer { kind, is_recomputed: true }));
        }
        let timer = self.timer(job);
        let costs = |kind| (kind, Part::new(kind, &self.model, job, &timer).costs(job, &timer));
        let parts = Arc::new(Parts(kinds.into_iter().map(costs).collect()));
        known().insert(key, parts.clone());
        parts
    }
}

impl Parts {
    fn position(&self, kind: PartKind) -> usize {
        self.0.iter().position(|(known, _)| *known == kind).expect("every kind of the model is timed")
    }

    fn of(&self, kind: PartKind) -> &PartCosts {
        &self.0[self.position(kind)].1
    }
}

impl PreparedJob<'_> {
    /// The job, with every option filled in.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The layers of each stage.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The built-in schedule's name, or `None` for an order of the user's own.
    pub fn schedule_name(&self) -> Option<&'static str> {
        self.schedule.generator.map(crate::Generator::name)
    }

    /// The costs of the commonest kind of layer.
    pub fn typical_layer(&self) -> &PartCosts {
        self.parts.of(self.typical_kind())
    }

    fn typical_kind(&self) -> PartKind {
        let is_recomputed = self.job.recompute == Recompute::Full && self.job.recompute_layers != Some(0);
        PartKind::Layer { kind: self.predictor.model.kinds()[0].0, is_recomputed }
    }

    /// The tokens of one step.
    pub fn tokens_per_step(&self) -> u64 {
        u64::from(self.job.global_batch) * u64::from(self.job.tokens)
    }

    /// The model's FLOPs a second on each GPU, as Megatron counts them.
    pub fn flops_per_gpu(&self, step_time: Nanos) -> f64 {
        let flops = self.predictor.model.flops_per_token(self.job.tokens) * self.tokens_per_step() as f64;
        flops / f64::from(self.job.gpus) / step_time.as_seconds()
    }

    /// That rate over the GPU's bf16 peak.
    pub fn mfu(&self, step_time: Nanos) -> f64 {
        self.flops_per_gpu(step_time) / self.predictor.hardware.gpu.bf16_peak
    }

    /// No step is shorter than this.
    ///
    /// A rank runs its actions one at a time. Before its first, a microbatch has gone forward through all earlier
    /// stages. Where backwards are whole, its last action is a backward, which
    /// must also go back through the earlier stages.
    pub fn lower_bound(&self) -> Nanos {
        let (copies, is_split) = (self.schedule.copies(), self.schedule.splits_backward);
        let backward = |stage: &Stage| match is_split {
            true => stage.backward.min(stage.backward_input + stage.backward_weight),
            false => stage.backward,
        };
        let mut before = vec![[Nanos::ZERO; 2]];
        for stage in &self.stages {
            let [forwards, backwards] = before[before.len() - 1];
            before.push([forwards + stage.forward, backwards + if is_split { Nanos::ZERO } else { stage.backward }]);
        }
        let bound = |own: &Vec<u32>| {
            let stages = || own.iter().map(|stage| &self.stages[*stage as usize]);
            let work: Nanos = stages().map(|stage| stage.forward + backward(stage)).sum();
            let [fill, drain] = own.first().map_or_else(Default::default, |first| before[*first as usize]);
            fill + work * (u64::from(self.job.microbatches) / copies) + drain
        };
        self.schedule.stages_by_rank.iter().map(bound).max().unwrap_or_default()
    }

    fn costs_of<'s>(&'s self, stage: &'s Stage) -> impl DoubleEndedIterator<Item = &'s PartCosts> + Clone {
        stage.parts.iter().map(|part| &self.parts.0[*part].1)
    }

    /// What a stage's parameters cost once a step: the update, and the kernels' loss to collectives beside them.
    fn once_a_step(&self, stage: &Stage, timer: &Timer<'_>) -> [Nanos; 2] {
        let (job, state) = (&self.job, State(&self.job));
        let is_beside_kernels = job.overlap_grad_reduce && !job.gathers_for_each_microbatch() && job.is_megatron();
        let contention =
            if is_beside_kernels { state.contention(stage.parameters, timer).into_iter().sum() } else { Nanos::ZERO };
        [state.update_time(stage.parameters, timer), contention]
    }
}
