//! torchtitan's settings, from its TOML and its `--section.key` flags, with the defaults of version 0.2.2.

mod flavors;
mod pipeline;
mod recipe;
mod write;

use debubble_model::architecture::Architecture;
use debubble_model::job::{
    ComputePrecision, ContextExchange, Dispatcher, Framework, GradientPrecision, JobOptions, Recompute, Sharding,
};

pub use pipeline::torchtitan_layers;
pub(crate) use write::flags;

use crate::arguments::{Arguments, Override};
use crate::launcher::Resources;
use crate::{Given, Launch, LaunchError, Result};

/// Settings that would change the time or the memory. After `=` stand the values that do not.
const NOT_MODELLED: &str = "
    training.enable-cpu-offload training.dtype=float32 training.mixed-precision-param=bfloat16
    optimizer.name=AdamW,Adam optimizer.implementation=fused optimizer.early-step-in-backward
    parallelism.fsdp-reshard-after-forward=default parallelism.disable-loss-parallel debug.deterministic
    training.deterministic fault-tolerance.enable job.custom-config-module= experimental.custom-import=";

/// Whether a word shows that a command is torchtitan's.
pub(crate) fn is_sign(word: &str) -> bool {
    ["--job.config", "--model.", "--parallelism.", "--training."].iter().any(|start| word.starts_with(start))
        || ["torchtitan.train", "torchtitan/train.py", "/run_train.sh"].iter().any(|end| word.ends_with(end))
}

pub(crate) fn read(settings: &Arguments<'_>, resources: Resources, given: Given<'_>) -> Result<Launch> {
    let model = given.model.cloned().or_else(|| flavors::read(settings));
    let mut options = JobOptions::default();
    options.framework = Some(Framework::Torchtitan);
    options.gradient_precision = Some(GradientPrecision::Fp32);
    options.tokens = settings.number("training.seq-len", "tokens").or(Some(2048));
    read_parallel(settings, model.as_ref(), &mut options);
    read_recompute(settings, &mut options);
    read_kernels(settings, &mut options);
    let replicas = read_data_parallel(settings, &resources, given.options, &mut options);
    read_batch(settings, replicas, given.options, &mut options);
    if let Some(model) = &model {
        pipeline::read(settings, model, given.options, &mut options);
    }
    settings.warn_of_unmodelled(NOT_MODELLED);
    let warnings = settings.finish(given)?;
    let model = model.ok_or_else(|| LaunchError::new("it names no model; give --model"))?;
    let Resources { gpus_per_node, gpu, .. } = resources;
    Ok(Launch { model, options: given.options.clone().or(options), gpus_per_node, gpu, warnings })
}

fn read_parallel(settings: &Arguments<'_>, model: Option<&Architecture>, options: &mut JobOptions) {
    let degree = |name, field| settings.number(name, field).or(Some(1));
    options.tensor_parallel = degree("parallelism.tensor-parallel-degree", "tensor_parallel");
    options.context_parallel = degree("parallelism.context-parallel-degree", "context_parallel");
    options.pipeline_parallel = degree("parallelism.pipeline-parallel-degree", "pipeline_parallel");
    options.expert_parallel = degree("parallelism.expert-parallel-degree", "expert_parallel");
    options.tp_overlap = Some(settings.switch("parallelism.enable-async-tensor-parallel", "tp_overlap").into());
    if options.context_parallel > Some(1) {
        // Its `alltoall` passes keys and values round a ring.
        let is_ring =
            settings.text("parallelism.context-parallel-rotate-method", "context_exchange") == Some("alltoall");
        options.context_exchange = Some(if is_ring { ContextExchange::Ring } else { ContextExchange::AllGather });
    }
    // Without expert parallelism, the experts are split by the tensor-parallel size.
    if model.is_some_and(Architecture::has_experts) && options.expert_parallel > Some(1) {
        options.expert_tensor_parallel = degree("parallelism.expert-tensor-parallel-degree", "expert_tensor_parallel");
        let is_deepep = settings.text("parallelism.expert-parallel-comm-backend", "dispatcher") == Some("deepep");
        options.dispatcher = Some(if is_deepep { Dispatcher::DeepEp } else { Dispatcher::AllToAll });
    }
}

/// Returns the data-parallel size, if it is known.
fn read_data_parallel(
    settings: &Arguments<'_>,
    resources: &Resources,
    given: &JobOptions,
    options: &mut JobOptions,
) -> Option<u32> {
    let replicate = settings.number("parallelism.data-parallel-replicate-degree", "replicate").unwrap_or(1);
    let shard = match settings.peek("parallelism.data-parallel-shard-degree").as_deref() {
        Some("-1") => None,
        _ => settings.number("parallelism.data-parallel-shard-degree", "gpus"),
    };
    let model_gpus = |own: &JobOptions| {
        let sizes = [own.tensor_parallel, own.context_parallel, own.pipeline_parallel];
        sizes.into_iter().fold(1u32, |product, size| product.saturating_mul(size.unwrap_or(1).max(1)))
    };
    let by_degrees = shard.map(|shard| shard.saturating_mul(replicate).saturating_mul(model_gpus(options)));
    if let (Some(needed), Ok(gpus)) = (by_degrees, &resources.gpus)
        && needed != *gpus
    {
        settings.fault(
            "gpus",
            format_args!("the parallel degrees multiply to {needed}, and the launcher starts {gpus} GPUs"),
        );
    }
    if let Some((needed, gpus)) = by_degrees.zip(given.gpus).filter(|(needed, gpus)| needed != gpus) {
        settings.warn(format_args!("its degrees are for {needed} GPUs; the shard degree is changed to fill {gpus}"));
    }
    options.gpus = by_degrees.or_else(|| resources.needed_gpus(settings));

    let all = given.clone().or(options.clone());
    let replicas = all.gpus? / model_gpus(&all);
    let is_ddp = replicate > 1 && replicas == replicate && all.context_parallel == Some(1);
    options.sharding = Some(if is_ddp { Sharding::None } else { Sharding::Full });
    options.replicate = Some(replicate).filter(|_| !is_ddp);
    Some(replicas)
}

fn read_batch(settings: &Arguments<'_>, replicas: Option<u32>, given: &JobOptions, options: &mut JobOptions) {
    // Before 0.1 it was `batch_size`.
    let local = settings.number("training.local-batch-size", "microbatch_size");
    let local = local.or_else(|| settings.number("training.batch-size", "microbatch_size")).unwrap_or(8);
    let round = replicas.map(|replicas| replicas.saturating_mul(local)).filter(|round| *round > 0);
    options.global_batch = match settings.peek("training.global-batch-size").as_deref() {
        None | Some("-1") => round,
        _ => settings.number("training.global-batch-size", "global_batch"),
    };
    options.microbatch_size = Some(local);
    if given.pipeline_parallel.or(options.pipeline_parallel) > Some(1) {
        let size = settings.number("parallelism.pipeline-parallel-microbatch-size", "microbatch_size");
        options.microbatch_size = size.or(Some(1));
        if options.global_batch != round && given.global_batch.is_none() {
            settings.warn("gradient accumulation empties the pipeline after each local batch, which is not modelled");
        }
    }
}

fn read_recompute(settings: &Arguments<'_>, options: &mut JobOptions) {
    const FIELD: Override = "recompute";
    let option = settings.text("activation-checkpoint.selective-ac-option", FIELD);
    options.recompute = Some(match settings.text("activation-checkpoint.mode", FIELD).unwrap_or("selective") {
        "none" => Recompute::None,
        "full" => Recompute::Full,
        "selective" if option == Some("op") => Recompute::Selective,
        "selective" => {
            options.recompute_every = settings.number("activation-checkpoint.selective-ac-option", FIELD).or(Some(2));
            Recompute::Full
        }
        other => {
            settings.fault(FIELD, format_args!("the activation checkpointing {other:?} is not modelled"));
            Recompute::None
        }
    });
}

fn read_kernels(settings: &Arguments<'_>, options: &mut JobOptions) {
    // Before 0.2 it was `training.compile`, and FP8's settings stood under `float8`.
    let is_compiled = settings.switch("compile.enable", "compile") || settings.switch("training.compile", "compile");
    let parts = settings.list("compile.components", "compile").filter(|_| is_compiled);
    if let Some(parts) = parts.as_ref().filter(|parts| parts.len() == 1) {
        settings.warn(format_args!(
            "compiling only the {} is not modelled; the loss is taken to be as the model",
            parts[0]
        ));
    }
    options.compile = Some((is_compiled && parts.is_none_or(|parts| parts.iter().any(|part| part == "model"))).into());

    let converters = settings.list("model.converters", "precision").unwrap_or_default();
    let (fp8, others): (Vec<_>, Vec<_>) = converters.iter().partition(|name| name.ends_with("float8"));
    others.iter().for_each(|name| settings.warn(format_args!("the converter {name:?} is not modelled")));
    options.precision = Some(if fp8.is_empty() { ComputePrecision::Bf16 } else { ComputePrecision::Fp8 });
    if !fp8.is_empty() {
        let names = ["quantize.linear.float8.enable-fsdp-float8-all-gather", "float8.enable-fsdp-float8-all-gather"];
        options.fp8_param_gather = Some(names.iter().any(|name| settings.switch(name, "fp8_param_gather")).into());
        settings.warn_of_unmodelled("quantize.linear.float8.recipe-name=tensorwise float8.recipe-name=tensorwise");
    }
}
