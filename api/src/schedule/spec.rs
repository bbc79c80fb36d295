//! The options that shape a schedule.

use debubble_schedules::Communicators;
use debubble_schedules::internal::Overlap;
use debubble_sim::{Bytes, Nanos};

use super::slices::Slices;
use crate::costs::CostSpec;
use crate::error::{Error, Result};
use crate::files::Input;
use crate::spec::{Choice, Value, at_least_one, spec};

spec! {
    /// A schedule and everything that shapes it.
    pub struct ScheduleSpec in "Pipeline" {
        /// A built-in such as 1f1b, or a PyTorch schedule CSV, a program or a task graph
        ///
        /// The built-ins are gpipe, 1f1b, interleaved, looped-bfs, interleaved-zb, zb-h1, zb-h2, zb-v, v-half, v-min,
        /// dualpipe, dualpipe-v, terapipe, inter-batch, ddp, fsdp and single-process-dp.
        schedule: Option<Input> as "SCHEDULE",
        /// Its size.
        shape: ShapeSpec,
        /// The options of pipelines.
        pipeline: PipelineSpec,
        /// For terapipe: auto (the default), a number of equal slices, or their lengths, such as 1024,640,384
        slices: Option<Slices>,
        /// What its work costs.
        costs: CostSpec,
        /// The options of the data-parallel built-ins.
        data_parallel: DataParallelSpec,
    }
}

spec! {
    /// The size of a schedule. A file brings its own.
    pub struct ShapeSpec in "Shape" {
        /// Workers: the pipeline-parallel size. Defaults to 4
        workers | pipeline_parallel: Option<u32> where at_least_one,
        /// Microbatches in a step. Defaults to 8
        microbatches: Option<u32> where at_least_one,
        /// Stages on each worker. Defaults to the stages of --layout over the workers, or to the schedule's own
        chunks: Option<u32> where at_least_one,
    }
}

spec! {
    /// The options of pipelines.
    pub struct PipelineSpec in "Pipeline" {
        /// Where sends and receives are placed. Defaults to overlap
        ///
        /// One of overlap, blocking, batched, megatron-overlap (Megatron up to 0.17), megatron-0.18, pytorch-2.11,
        /// pytorch-2.16 (as torchtitan 0.4 runs it) and tuned. A file that has its own sends and receives keeps them,
        /// unless this is given.
        transfers: Option<String> as "PLACEMENT",
        /// One communicator for all (the default), for each pair of workers, or for each directed pair
        communicators: Option<Communicators>,
        /// For 1f1b: the forwards that worker 0 runs before its first backward. Defaults to --workers
        lead | warmup_forwards: Option<u32> where at_least_one,
        /// For the interleaved schedules: Megatron's microbatch group size. Defaults to PyTorch's grouping
        group_size: Option<u32> where at_least_one,
        /// Leave out every backward, as in inference
        forward_only: bool,
        /// Activation recomputation: keep only each layer's input, and run the forward again in the backward
        recompute: bool,
        /// Shard weights, gradients and optimizer state over the replicas
        shard: bool,
        /// Sum the gradients of a stage that lives on several workers, as in dualpipe, before the optimizer step
        sum_copies: bool,
    }
}

spec! {
    /// The options of `ddp`, `fsdp`, `single-process-dp` and `inter-batch`.
    pub struct DataParallelSpec in "Data parallelism" {
        /// ddp, fsdp, single-process-dp: a file of the model's layers, in place of --layers and their costs
        layer_file: Option<Input>,
        /// ddp, --replicas: the size of a gradient bucket. Defaults to 1MiB for the first, then 25MiB
        bucket_size: Option<Bytes>,
        /// fsdp, --shard, inter-batch: how many layers are gathered, or batches routed, ahead. Defaults to 1
        prefetch: Option<u32>,
        /// fsdp, --shard: keep each layer's gathered weights from its forward to its backward
        no_reshard: bool,
        /// single-process-dp: the host's time to launch one operator on one device. Defaults to 10us
        launch_time: Option<Nanos>,
        /// single-process-dp: launch from a thread for each device, and join after each operator
        thread_pool: bool,
        /// single-process-dp: the size of the batch that is scattered. Defaults to 0
        batch_bytes: Option<Bytes>,
        /// inter-batch: the time to route one batch's indices. Defaults to 1s
        route_indices: Option<Nanos>,
        /// inter-batch: the time to look them up. Defaults to 0
        lookup: Option<Nanos>,
        /// inter-batch: the time to route one batch's result. Defaults to 1s
        route_result: Option<Nanos>,
    }
}

impl ScheduleSpec {
    /// A built-in or a file, with no options.
    pub fn new(schedule: impl Into<Input>) -> Self {
        Self { schedule: Some(schedule.into()), ..Self::default() }
    }
}

impl ShapeSpec {
    pub(crate) fn workers(&self) -> u32 {
        self.workers.unwrap_or(4)
    }

    pub(crate) fn microbatches(&self) -> u32 {
        self.microbatches.unwrap_or(8)
    }
}

impl PipelineSpec {
    /// `transfers`, for a schedule whose transfers either block or overlap.
    pub(crate) fn overlap(&self, schedule: &str, default: Overlap) -> Result<Overlap> {
        match self.transfers.as_deref().map(str::to_lowercase).as_deref() {
            None => Ok(default),
            Some("blocking") => Ok(Overlap::Off),
            Some("overlap") => Ok(Overlap::On),
            Some(other) => {
                Err(Error::input(format_args!("{schedule} takes --transfers `blocking` or `overlap`, not `{other}`")))
            }
        }
    }
}

impl Value for Communicators {
    const NAME: &'static str = "KIND";

    fn choices() -> Vec<Choice> {
        Self::ALL.iter().map(|kind| Choice { name: kind.name(), help: "" }).collect()
    }

    fn parse(text: &str) -> Result<Self, String> {
        Self::choose(text, Self::ALL)
    }
}
