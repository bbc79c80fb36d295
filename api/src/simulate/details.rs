//! The figures that only some kinds of schedule have.

use debubble_reports::internal::NoiseReport;
use debubble_schedules::StageCosts;
use debubble_schedules::internal::{Overlap, Slice};
use debubble_sim::internal::{Contention, Timing};
use debubble_sim::{Bytes, Nanos, OpKind, Timeline};
use serde::Serialize;

use super::communication::Communication;
use crate::costs::Pricing;
use crate::schedule::{DataParallel, DataParallelKind, LoadedPipeline, Schedule, Slices, Source};

/// The figures that only some kinds of schedule have. The JSON leaves out those that are `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Details {
    /// For a task graph: the actor that each worker is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actors: Option<Vec<String>>,
    /// The placement of sends and receives, or `as written`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfers: Option<&'static str>,
    /// For a pipeline: `shared`, `pair` or `edge`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub communicators: Option<&'static str>,
    /// For a schedule that is meant to hide its communication.
    #[serde(flatten)]
    pub communication: Option<Communication>,
    /// For `terapipe`: the slices of a microbatch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slices: Option<Vec<SliceReport>>,
    /// The same, as the option `slices` takes them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slices_option: Option<String>,
    /// For `ddp`: the size of each gradient bucket.
    #[serde(rename = "bucket_bytes", skip_serializing_if = "Option::is_none")]
    pub buckets: Option<Vec<Bytes>>,
    /// For `single-process-dp`.
    #[serde(flatten)]
    pub host: Option<HostLoad>,
    /// Where ops slow each other down: the step time if they did not.
    #[serde(rename = "step_time_without_contention_ns", skip_serializing_if = "Option::is_none")]
    pub step_time_without_contention: Option<Nanos>,
    /// With slow workers or jitter: what they cost.
    #[serde(flatten)]
    pub noise: Option<NoiseReport>,
    /// The layers of each stage, if they are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layers: Option<Vec<u32>>,
    /// What each stage costs, unless the user gave those very figures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_costs: Option<Vec<StageReport>>,
    /// Beside those, the size of a message between stages.
    #[serde(rename = "message_bytes", skip_serializing_if = "Option::is_none")]
    pub message: Option<Bytes>,
    /// Where the tokens are known, and the times are more than defaults.
    #[serde(flatten)]
    pub throughput: Option<Throughput>,
}

/// A part of a microbatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SliceReport {
    /// Its sequences.
    pub batch: u32,
    /// Its tokens of each.
    pub tokens: u32,
    /// The tokens before it.
    pub context: u32,
}

/// The host's work against that of the last device, whose launches come last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HostLoad {
    /// The time to launch everything.
    #[serde(rename = "host_time_ns")]
    pub launch_time: Nanos,
    /// How long that device waits for launches.
    #[serde(rename = "waiting_for_host_ns")]
    pub waiting: Nanos,
    /// Whether launching takes longer than the device's own work.
    #[serde(rename = "host_is_bottleneck")]
    pub is_bottleneck: bool,
}

/// What one stage costs for one microbatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StageReport {
    /// F.
    #[serde(rename = "forward_ns")]
    pub forward: Nanos,
    /// B.
    #[serde(rename = "backward_ns")]
    pub backward: Nanos,
    /// I.
    #[serde(rename = "backward_input_ns")]
    pub backward_input: Nanos,
    /// W.
    #[serde(rename = "backward_weight_ns")]
    pub backward_weight: Nanos,
    /// The optimizer, once a step.
    #[serde(rename = "update_ns")]
    pub update: Nanos,
    /// What F keeps.
    #[serde(rename = "activation_bytes")]
    pub activation: Bytes,
    /// The part of that which W still needs after I.
    #[serde(rename = "kept_for_weight_bytes")]
    pub kept_for_weight: Bytes,
}

/// Tokens trained on in a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Throughput {
    /// On all GPUs together.
    pub tokens_per_second: f64,
    /// On each.
    pub tokens_per_second_per_gpu: f64,
    /// The GPUs.
    pub gpus: u64,
}

impl Details {
    pub(super) fn new(schedule: &Schedule, pricing: &Pricing, timeline: &Timeline<'_>) -> Self {
        let mut details =
            Self::without_timeline(schedule, pricing, timeline.is_complete().then(|| timeline.step_time()));
        if let Source::DataParallel(DataParallel { kind: DataParallelKind::SingleProcess(_), .. }) = &schedule.source {
            details.host = Some(HostLoad::of(timeline));
        }
        details.communication = Self::need_timeline(schedule).then(|| Communication::of(timeline)).flatten();
        details.step_time_without_contention = (!schedule.timing.contention.is_none()).then(|| {
            let timing = Timing { contention: Contention::default(), ..schedule.timing.clone() };
            timing.simulate(timeline.graph()).step_time()
        });
        details
    }

    /// Whether the schedule is meant to hide its communication, which only a timeline shows.
    pub(super) fn need_timeline(schedule: &Schedule) -> bool {
        match &schedule.source {
            Source::Program => false,
            Source::Pipeline(loaded) => loaded.costs.replicas() > 1,
            _ => true,
        }
    }

    /// Those that follow from the step time, which a step that never ends does not have.
    pub(super) fn without_timeline(schedule: &Schedule, pricing: &Pricing, step_time: Option<Nanos>) -> Self {
        let placement = |overlap: &Overlap| Some(if *overlap == Overlap::On { "overlap" } else { "blocking" });
        let mut details = Self::default();
        match &schedule.source {
            Source::Program => {}
            Source::Pipeline(loaded) => details.add_pipeline(loaded, pricing),
            Source::TaskGraph(graph, overlap) => {
                (details.actors, details.transfers) = (Some(graph.actors().to_vec()), placement(overlap));
            }
            Source::InterBatch(batches) => details.transfers = placement(&batches.overlap),
            Source::DataParallel(model) => match &model.kind {
                DataParallelKind::Ddp(ddp) => details.buckets = Some(ddp.bucket_sizes(&model.layers)),
                DataParallelKind::Fsdp(_) | DataParallelKind::SingleProcess(_) => {}
            },
        }
        details.throughput = step_time.and_then(|time| Throughput::of(schedule, pricing, time));
        details
    }

    fn add_pipeline(&mut self, loaded: &LoadedPipeline, pricing: &Pricing) {
        let (transfers, stages) = (loaded.lowering.transfers, &loaded.costs.stages);
        self.transfers = Some(if loaded.is_as_written { "as written" } else { transfers.name() });
        self.communicators = Some(loaded.communicators(transfers).name());
        if let Some(slices) = &loaded.slices {
            let report =
                |slice: &Slice| SliceReport { batch: slice.batch, tokens: slice.tokens, context: slice.context };
            (self.slices, self.slices_option) =
                (Some(slices.iter().map(report).collect()), Some(Slices::spell(slices)));
        }
        self.layers = pricing.model.layers().map(|_| stages.iter().map(|stage| stage.layers).collect());
        if self.layers.is_some() || pricing.model.has_tables() {
            self.stage_costs = Some(stages.iter().map(StageReport::of).collect());
            self.message = Some(loaded.costs.message);
        }
    }
}

impl StageReport {
    fn of(stage: &StageCosts) -> Self {
        let StageCosts {
            forward, backward, backward_input, backward_weight, update, activation, kept_for_weight, ..
        } = *stage;
        Self { forward, backward, backward_input, backward_weight, update, activation, kept_for_weight }
    }
}

impl HostLoad {
    fn of(timeline: &Timeline<'_>) -> Self {
        let program = timeline.program();
        let (mut launch_time, mut waiting, mut free_at) = (Nanos::ZERO, Nanos::ZERO, Nanos::ZERO);
        for op in program.workers().next_back().into_iter().flat_map(|last| program.ops_of(last)) {
            match timeline.span(op.id()) {
                Some(span) if op.kind() == OpKind::Host => launch_time = span.end,
                Some(span) => (waiting, free_at) = (waiting + (span.ready - free_at), span.end),
                None => {}
            }
        }
        Self { launch_time, waiting, is_bottleneck: launch_time > timeline.step_time() - waiting }
    }
}

impl Throughput {
    fn of(schedule: &Schedule, pricing: &Pricing, step_time: Nanos) -> Option<Self> {
        let (model, workers) = (&pricing.model, schedule.program.rank_count() as u64);
        let microbatches = match &schedule.source {
            Source::Pipeline(loaded) => {
                u64::from(loaded.pipeline.microbatches() / loaded.costs.slice_count())
                    * u64::from(loaded.costs.replicas())
            }
            Source::DataParallel(own) if !own.has_layer_file => u64::from(own.kind.microbatches()) * workers,
            _ => return None,
        };
        let tokens = microbatches as f64 * f64::from(model.microbatch_size()) * f64::from(model.tokens()?);
        let is_known = model.knows_times() && step_time > Nanos::ZERO;
        let (rate, gpus) = (tokens / step_time.as_seconds(), workers * u64::from(model.cluster().tensor_parallel));
        is_known.then_some(Self { tokens_per_second: rate, tokens_per_second_per_gpu: rate / gpus as f64, gpus })
    }
}
