//! Options that were given and change nothing. Every such warning comes from [`no_effect`].

use debubble_schedules::internal::Overlap;
use debubble_sim::{ActionKind, OpKind, Warning, WorkerId};

use super::loaded::{DataParallelKind, LoadedPipeline, Schedule, Source};
use super::spec::{DataParallelSpec, ScheduleSpec};
use crate::costs::Pricing;
use crate::error::option_name;
use crate::spec::Spec;

/// The options that time transfers, which any program has a use for.
const LINK_OPTIONS: &[&str] = &[
    "costs",
    "model",
    "tensor_parallel",
    "transfer_time",
    "latency",
    "bandwidth",
    "inter_node_latency",
    "inter_node_bandwidth",
    "gpus_per_node",
    "share_links",
    "nics_per_node",
    "overlap_slowdown",
];

/// The options that describe layers when there is no layer file.
const LAYER_OPTIONS: &[&str] = &[
    "layers",
    "forward",
    "backward",
    "backward_input",
    "backward_weight",
    "update",
    "activation",
    "weights",
    "gradients",
    "optimizer_state",
    "tokens",
    "microbatch_size",
];

/// The warning for an option that changes nothing. `why` follows "has no effect".
pub(crate) fn no_effect(field: &str, why: impl std::fmt::Display) -> Warning {
    Warning::new("ignored_option", format!("{} has no effect {why}", option_name(field)))
}

/// Those of the `given` options of [`ScheduleSpec`] that `schedule` has no use for, each with its warning.
pub(crate) fn unused_options(
    given: &[&'static str],
    name: &str,
    schedule: &Schedule,
    pricing: &Pricing,
) -> Vec<(&'static str, Warning)> {
    let fields = ScheduleSpec::fields();
    let options = given.iter().filter(|name| **name != "schedule" && fields.iter().any(|field| field.name == **name));
    let why = |option: &str| {
        if !takes(&schedule.source, option) {
            return Some(format!("on {}", describe(&schedule.source, name)));
        }
        let of_pipeline = || why_unused_in_pipeline(option, schedule.pipeline()?);
        why_unused_cost(option, schedule, pricing).map(String::from).or_else(of_pipeline)
    };
    options.filter_map(|option| Some((*option, no_effect(option, why(option)?)))).collect()
}

/// Whether an option can mean anything for this kind of schedule.
fn takes(source: &Source, option: &str) -> bool {
    let is_in = |options: &[&str]| options.contains(&option);
    match source {
        Source::Pipeline(_) if is_in(&["bucket_size", "prefetch", "no_reshard"]) => true,
        Source::Pipeline(_) if DataParallelSpec::fields().iter().any(|field| field.name == option) => false,
        Source::Pipeline(loaded) if loaded.slices.is_none() => option != "slices",
        Source::Pipeline(_) => !is_in(&["lead", "group_size", "cost_stages", "forward_backward", "kept_for_weight"]),
        Source::Program => is_in(LINK_OPTIONS),
        Source::TaskGraph(..) => is_in(LINK_OPTIONS) || option == "transfers",
        Source::InterBatch(batches) => {
            is_in(&["workers", "microbatches", "transfers", "route_indices", "lookup", "route_result"])
                || is_in(&["overlap_slowdown"])
                || (option == "prefetch" && batches.overlap == Overlap::On)
        }
        Source::DataParallel(model) => {
            let own: &[&str] = match model.kind {
                DataParallelKind::Ddp(_) => &["microbatches", "bucket_size"],
                DataParallelKind::Fsdp(_) => &["microbatches", "prefetch", "no_reshard"],
                DataParallelKind::SingleProcess(_) => &["launch_time", "thread_pool", "batch_bytes"],
            };
            is_in(own)
                || is_in(&["workers", "layer_file"])
                || is_in(LINK_OPTIONS)
                || (!model.has_layer_file && is_in(LAYER_OPTIONS))
        }
    }
}

fn describe(source: &Source, name: &str) -> String {
    match source {
        Source::Program => "a program file".into(),
        Source::TaskGraph(..) => "a task graph".into(),
        Source::InterBatch(batches) if batches.overlap == Overlap::Off => "inter-batch with blocking transfers".into(),
        Source::DataParallel(model) if model.has_layer_file => format!("{name} with a layer file"),
        _ => name.into(),
    }
}

fn why_unused_cost(option: &str, schedule: &Schedule, pricing: &Pricing) -> Option<&'static str> {
    let (options, cluster) = (&pricing.options, pricing.model.cluster());
    let has_own_times = match &schedule.source {
        Source::Pipeline(_) => false,
        Source::DataParallel(model) => model.has_layer_file,
        _ => true,
    };
    let has_op = |is_wanted: fn(OpKind) -> bool| schedule.program.ops().any(|op| is_wanted(op.kind()));
    let sends = || has_op(|kind| matches!(kind, OpKind::Send(_)));
    let has_collectives =
        || (cluster.tensor_parallel > 1 && !has_own_times) || has_op(|kind| matches!(kind, OpKind::Collective(_)));
    let is_sliced = schedule.pipeline().is_some_and(|loaded| loaded.slices.is_some());
    let shares_links = pricing.timing.contention.shared_links.is_some();
    match option {
        "costs" if has_own_times && cluster.curves.is_empty() => {
            Some("here: it holds no link, and the compute times come from the other file")
        }
        "tensor_parallel" if has_own_times && cluster.gpus_per_node.is_none() => {
            Some("without --gpus-per-node, because the times and sizes come from the file")
        }
        "microbatch_size" if !is_sliced && pricing.model.tokens().is_none() => {
            Some("without --tokens, --model or a table of layers")
        }
        // Together with given times, they still give the throughput.
        "tokens" | "microbatch_size"
            if !is_sliced && options.model.is_none() && options.tables.is_empty() && !pricing.model.knows_times() =>
        {
            Some("without --model, --costs or --forward")
        }
        "transfer_time" if !sends() => Some("where no worker sends a message"),
        "latency" | "bandwidth" | "inter_node_latency" | "inter_node_bandwidth"
            if (options.transfer_time.is_some() || !sends()) && !has_collectives() =>
        {
            Some(if sends() { "beside --transfer-time" } else { "where nothing is transferred" })
        }
        "inter_node_latency" | "inter_node_bandwidth" if pricing.fits_one_node(&schedule.program) => {
            Some("when all the GPUs are in one node")
        }
        "gpus_per_node" if !cluster.has_links() && !shares_links => {
            Some("without links; give --bandwidth, --costs or --model")
        }
        "share_links" | "nics_per_node" | "overlap_slowdown" if !has_op(OpKind::communicates) => {
            Some("where nothing is transferred")
        }
        _ => None,
    }
}

fn why_unused_in_pipeline(option: &str, loaded: &LoadedPipeline) -> Option<String> {
    let (pipeline, lowering) = (&loaded.pipeline, loaded.lowering);
    let work = || pipeline.rows().iter().flatten();
    let splits_backward = || work().flat_map(|work| work.actions()).any(|one| one.kind == ActionKind::BackwardWeight);
    let has_copies = || {
        let mut rows = (0..).map(WorkerId).zip(pipeline.rows());
        rows.any(|(worker, row)| {
            row.iter().flat_map(|work| work.actions()).any(|action| pipeline.worker_of(action.stage, 0) != Some(worker))
        })
    };
    let why = match option {
        "communicators"
            if lowering.transfers.fixed_communicators().is_some_and(|own| Some(own) != lowering.communicators) =>
        {
            return Some(format!("on the `{}` placement, which has its own communicators", lowering.transfers.name()));
        }
        "shard" | "bucket_size" | "prefetch" | "no_reshard" if loaded.costs.replicas() == 1 => "without --replicas",
        "bucket_size" if lowering.shard => "with --shard, which reduces layer by layer",
        "prefetch" | "no_reshard" if !lowering.shard => "without --shard",
        "prefetch" | "no_reshard" if pipeline.stages() > 1 => "on several stages, which keep their gathered weights",
        "recompute" | "sum_copies" | "bucket_size" | "backward" | "backward_input" | "backward_weight"
        | "forward_backward" | "kept_for_weight" | "update"
            if pipeline.is_inference() =>
        {
            "without a backward"
        }
        "sum_copies" if !has_copies() => "where each stage lives on one worker",
        "forward_backward" if work().all(|work| work.actions().count() == 1) => "where no forward overlaps a backward",
        "kept_for_weight" if !splits_backward() => "where the backward is not split into I and W",
        _ => return None,
    };
    Some(why.into())
}
