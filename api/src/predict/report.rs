//! All that is said about one job.

use std::io;

use debubble_model::job::Job;
use debubble_model::layer::TypicalError;
use debubble_reports::Explanation;
use debubble_reports::internal::{NoiseReport, StepReport};
use debubble_schedules::internal::{GpuMemory, PreparedJob, TimeBreakdown};
use debubble_sim::internal::{CostNote, Origin};
use debubble_sim::{Bytes, Memory, Nanos, Timeline, Warning};
use serde::Serialize;
use serde_json::json;

use crate::command::{Outcome, Report};
use crate::error::Result;
use crate::job::{CalibrationReport, LoadedJob};
use crate::schedule::Schedule;
use crate::text::Text;
use crate::verdict::Verdict;

/// The prediction for a job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PredictReport {
    /// Whether it runs and fits.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The figures, with one worker for each pipeline rank, or for each GPU where they differ. A step that never ends has none.
    #[serde(flatten)]
    pub step: Option<StepReport>,
    /// What follows from the step time.
    #[serde(flatten)]
    pub training: Option<SpeedReport>,
    /// With slow workers or jitter: what they cost.
    #[serde(flatten)]
    pub noise: Option<NoiseReport>,
    /// Those of the text model, before any padding.
    pub parameters: u64,
    /// Those that one token uses.
    pub active_parameters: u64,
    /// What the fullest GPU has in use at its peak, without the allocator's slack.
    pub peak_memory_bytes: Bytes,
    /// What that is made of.
    pub memory: MemoryReport,
    /// The commonest kind of layer.
    pub layer: LayerReport,
    /// The job, with every option filled in.
    pub job: Job,
    /// The built-in schedule's name, unless a file gave the order.
    pub schedule: Option<&'static str>,
    /// Where sends and receives go.
    pub transfers: &'static str,
    /// The layers of each stage.
    pub layers: Vec<u32>,
    /// How far predictions were off for published runs of this kind. A GPU whose times are assumed has none.
    pub typical_error: Option<TypicalError>,
    /// What the user's own runs changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration: Option<CalibrationReport>,
    /// Where each cost came from.
    pub costs: Vec<CostNote>,
    #[serde(skip)]
    pub(super) title: String,
}

/// The speed of a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SpeedReport {
    /// Of all GPUs together.
    pub tokens_per_second: f64,
    /// The model's FLOPs, as Megatron counts them, against the GPU's bf16 peak.
    pub mfu: f64,
    /// The same as a rate.
    pub tflops_per_gpu: f64,
    /// The tokens of the whole run.
    pub train_tokens: f64,
    /// How long those take, with no restarts, checkpoints or evaluation.
    pub days: f64,
    /// The same for all GPUs.
    pub gpu_hours: f64,
    /// Where the step's time goes.
    pub time: TimeBreakdown,
}

/// The peak of the fullest GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MemoryReport {
    /// Its pipeline rank.
    pub pipeline_rank: usize,
    /// Parameters.
    pub weights_bytes: Bytes,
    /// Their gradients.
    pub gradients_bytes: Bytes,
    /// Master weights and moments.
    pub optimizer_bytes: Bytes,
    /// What forwards keep for their backwards.
    pub activations_bytes: Bytes,
    /// Messages, and what only the running layer or update needs.
    pub temporary_bytes: Bytes,
    /// The highest peak that fits.
    pub limit_bytes: Bytes,
}

/// One layer, for one microbatch on one GPU. Its times are its kernels' alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LayerReport {
    /// F.
    pub forward_ns: Nanos,
    /// B, with any recomputation.
    pub backward_ns: Nanos,
    /// What F keeps for B.
    pub activation_bytes: Bytes,
}

impl MemoryReport {
    fn of_fullest(ranks: &[GpuMemory], limit: Bytes) -> Self {
        let fullest = ranks.iter().copied().enumerate().rev().max_by_key(|(_, memory)| memory.total());
        let (pipeline_rank, memory) = fullest.unwrap_or_default();
        Self::new(pipeline_rank, memory, limit)
    }

    pub(super) fn new(pipeline_rank: usize, GpuMemory { held, working }: GpuMemory, limit: Bytes) -> Self {
        Self {
            pipeline_rank,
            weights_bytes: held.weights,
            gradients_bytes: held.gradients,
            optimizer_bytes: held.optimizer,
            activations_bytes: held.activations,
            temporary_bytes: held.receive_buffers + working,
            limit_bytes: limit,
        }
    }

    pub(super) fn parts(&self) -> [(&'static str, Bytes); 5] {
        [
            ("weights", self.weights_bytes),
            ("gradients", self.gradients_bytes),
            ("optimizer", self.optimizer_bytes),
            ("activations", self.activations_bytes),
            ("temporary", self.temporary_bytes),
        ]
    }

    fn total(&self) -> Bytes {
        self.parts().into_iter().map(|(_, bytes)| bytes).sum()
    }
}

/// The finding on a job that does not fit.
pub(super) fn out_of_memory(job: &PreparedJob<'_>, limit: Bytes) -> Option<Explanation> {
    let memory = MemoryReport::of_fullest(&job.memory(), limit);
    let (peak, rank) = (memory.total(), memory.pipeline_rank);
    (peak > limit).then(|| {
        let headline = format!("a GPU of pipeline rank {rank} holds {peak} at its peak, and only {limit} fit");
        let mut explanation = Explanation::new("out_of_memory", &headline);
        let state = memory.weights_bytes + memory.gradients_bytes + memory.optimizer_bytes;
        explanation.notes.push(match state > peak - state {
            true => "most of it is parameters and their state: try more pipeline, tensor or expert parallelism, or more sharding",
            false => "most of it is activations: try recomputation, a smaller microbatch, or more tensor or context parallelism",
        }.into());
        let fields = [("worker", json!(rank)), ("peak_memory_bytes", json!(peak)), ("limit_bytes", json!(limit))];
        explanation.fields.extend(fields.map(|(name, value)| (name.into(), value)));
        explanation
    })
}

impl SpeedReport {
    pub(crate) fn new(job: &PreparedJob<'_>, step_time: Nanos, train_tokens: f64) -> Result<Self> {
        let tokens_per_second = job.tokens_per_step() as f64 / step_time.as_seconds();
        let hours = train_tokens / tokens_per_second / 3600.0;
        Ok(Self {
            tokens_per_second,
            mfu: job.mfu(step_time),
            tflops_per_gpu: job.flops_per_gpu(step_time) / 1e12,
            train_tokens,
            days: hours / 24.0,
            gpu_hours: hours * f64::from(job.job().gpus),
            time: job.breakdown(step_time)?,
        })
    }
}

impl PredictReport {
    pub(super) fn new(
        loaded: &LoadedJob,
        job: &PreparedJob<'_>,
        schedule: &Schedule,
        timeline: &Timeline<'_>,
        verdict: Verdict,
        limit: Bytes,
        train_tokens: f64,
    ) -> Result<Self> {
        let (model, ranks, layer) = (loaded.predictor.model(), job.memory(), job.typical_layer());
        let mut step = timeline.is_complete().then(|| StepReport::new(timeline));
        // The program knows what lives between actions, and the job also what each layer needs while it runs.
        let in_a_row = |memory| std::iter::repeat_n(memory, schedule.program.worker_count() / ranks.len());
        for (worker, memory) in step.iter_mut().flat_map(|step| &mut step.workers).zip(ranks.iter().flat_map(in_a_row))
        {
            (worker.peak_memory, worker.memory_parts) =
                (memory.total(), memory.held + Memory::activations(memory.working));
        }
        let memory = MemoryReport::of_fullest(&ranks, limit);
        let is_measured = schedule.costs.first().is_some_and(|kernels| kernels.origin == Origin::Measured);
        Ok(Self {
            verdict,
            training: step.as_ref().map(|step| SpeedReport::new(job, step.step_time, train_tokens)).transpose()?,
            step,
            noise: None,
            parameters: model.parameters(),
            active_parameters: model.active_parameters(),
            peak_memory_bytes: memory.total(),
            memory,
            layer: LayerReport {
                forward_ns: layer.forward.device,
                backward_ns: layer.backward.device,
                activation_bytes: layer.memory.kept,
            },
            job: job.job().clone(),
            schedule: job.schedule_name(),
            transfers: job.transfers().name(),
            layers: job.layout().layers().to_vec(),
            typical_error: is_measured.then(|| TypicalError::of(model, job.job())),
            calibration: loaded.calibration.clone(),
            costs: schedule.costs.clone(),
            title: schedule.title.clone(),
        })
    }
}

impl Report for PredictReport {
    fn outcome(&self) -> Outcome {
        self.verdict.outcome
    }

    fn warnings(&self) -> &[Warning] {
        &self.verdict.warnings
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        super::text::render(self, out)
    }
}
