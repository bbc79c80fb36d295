//! The options of a job that Megatron's arguments give, but for its pipeline.
//!
//! Every option is set, because Megatron's defaults are not `predict`'s. Only those that cannot matter are left open.

use debubble_model::architecture::Architecture;
use debubble_model::job::{
    ComputePrecision, ContextExchange, CrossEntropy, Dispatcher, Framework, GradientPrecision, JobOptions, Recompute,
    RecomputeModule, Sharding,
};

use crate::arguments::Arguments;

pub(super) fn read(arguments: &Arguments<'_>, model: &Architecture) -> JobOptions {
    let switch = |name, field| Some(arguments.switch(name, field).into());
    let mut options = JobOptions::default();
    options.framework = Some(Framework::Megatron);
    options.microbatch_size = arguments.needed("micro-batch-size", "microbatch_size");
    options.global_batch = arguments.number("global-batch-size", "global_batch");
    options.tokens = arguments.needed("seq-length", "tokens");
    options.tensor_parallel = arguments.number("tensor-model-parallel-size", "tensor_parallel").or(Some(1));
    options.sequence_parallel = switch("sequence-parallel", "sequence_parallel");
    options.tp_overlap = switch("tp-comm-overlap", "tp_overlap");
    options.context_parallel = arguments.number("context-parallel-size", "context_parallel").or(Some(1));
    options.context_exchange = context_exchange(arguments).filter(|_| options.context_parallel > Some(1));
    options.expert_parallel = arguments.number("expert-model-parallel-size", "expert_parallel").or(Some(1));
    if model.has_experts() {
        read_experts(arguments, &mut options);
    }
    read_data_parallel(arguments, &mut options);
    read_recompute(arguments, &mut options);
    read_precision(arguments, &mut options);
    options
}

fn context_exchange(arguments: &Arguments<'_>) -> Option<ContextExchange> {
    let kinds = arguments.list("cp-comm-type", "context_exchange").unwrap_or_default();
    let first = kinds.first().map_or("p2p", String::as_str);
    if kinds.iter().any(|kind| kind != first) {
        arguments.warn(format_args!("a --cp-comm-type for each layer is not modelled; all layers are given {first}"));
    }
    first.parse().map_err(|cause| arguments.fault("context_exchange", format_args!("--cp-comm-type: {cause}"))).ok()
}

fn read_experts(arguments: &Arguments<'_>, options: &mut JobOptions) {
    options.expert_tensor_parallel = arguments.number("expert-tensor-parallel-size", "expert_tensor_parallel");
    options.dispatcher = match arguments.peek("moe-token-dispatcher-type").as_deref() {
        Some("alltoall_seq") => Some(Dispatcher::AllToAll),
        Some(_) => arguments.parsed("moe-token-dispatcher-type", "dispatcher", "allgather, alltoall or flex"),
        None => Some(Dispatcher::AllGather),
    };
    options.ep_overlap = Some(arguments.switch("overlap-moe-expert-parallel-comm", "ep_overlap").into());
    options.shared_expert_overlap = Some(arguments.switch("moe-shared-expert-overlap", "shared_expert_overlap").into());
    if !arguments.has("moe-grouped-gemm") {
        arguments.warn("without --moe-grouped-gemm the experts run one by one, which is slower and is not modelled");
    }
}

fn read_data_parallel(arguments: &Arguments<'_>, options: &mut JobOptions) {
    let is_on = |name| arguments.switch(name, "sharding");
    let sharding = if is_on("use-megatron-fsdp") || is_on("use-custom-fsdp") {
        match arguments.text("data-parallel-sharding-strategy", "sharding").unwrap_or("optim_grads_params") {
            "no_shard" => Sharding::None,
            "optim_grads_params" => Sharding::Full,
            _ => {
                arguments.warn_of_unmodelled("data-parallel-sharding-strategy=optim");
                Sharding::Optimizer
            }
        }
    } else if is_on("use-torch-fsdp2") {
        Sharding::Full
    } else if is_on("use-distributed-optimizer") {
        Sharding::Optimizer
    } else {
        Sharding::None
    };
    options.sharding = Some(sharding);
    options.replicate = arguments.number("num-distributed-optimizer-instances", "replicate");
    // FSDP overlaps whatever the flags say.
    let overlap = |name, field| Some((arguments.switch(name, field) || sharding == Sharding::Full).into());
    options.overlap_grad_reduce = overlap("overlap-grad-reduce", "overlap_grad_reduce");
    options.overlap_param_gather = overlap("overlap-param-gather", "overlap_param_gather");
    options.bucket_size = arguments.parsed("ddp-bucket-size", "bucket_size", "a whole number");
}

fn read_recompute(arguments: &Arguments<'_>, options: &mut JobOptions) {
    let is_selective = arguments.switch("recompute-activations", "recompute");
    let granularity = arguments.parsed("recompute-granularity", "recompute", "selective or full");
    // Older versions and forks call full recomputation checkpointing.
    let granularity =
        granularity.or(arguments.switch("checkpoint-activations", "recompute").then_some(Recompute::Full));
    let mut recompute = if is_selective { Recompute::Selective } else { granularity.unwrap_or(Recompute::None) };
    let mut modules = Vec::new();
    if recompute == Recompute::Selective {
        for name in arguments.list("recompute-modules", "recompute").unwrap_or_else(|| vec!["core_attn".into()]) {
            match name.parse() {
                Ok(module) => modules.push(module),
                Err(_) => arguments.warn(format_args!("{name:?} in --recompute-modules is not modelled")),
            }
        }
    }
    if arguments.switch("moe-layer-recompute", "recompute") && recompute != Recompute::Full {
        recompute = Recompute::Selective;
        modules.extend((!modules.contains(&RecomputeModule::Moe)).then_some(RecomputeModule::Moe));
    }
    if recompute == Recompute::Full && arguments.text("recompute-method", "recompute") == Some("block") {
        options.recompute_layers = arguments.count("recompute-num-layers", "recompute");
    } else if recompute == Recompute::Full {
        arguments.warn_of_unmodelled("recompute-num-layers=1");
    }
    options.recompute = Some(recompute);
    options.recompute_modules = Some(modules).filter(|_| recompute == Recompute::Selective);
}

fn read_precision(arguments: &Arguments<'_>, options: &mut JobOptions) {
    let is_fp8 = arguments.words("fp8-format", "precision").is_some();
    options.precision = Some(if is_fp8 { ComputePrecision::Fp8 } else { ComputePrecision::Bf16 });
    options.fp8_param_gather = is_fp8.then(|| arguments.switch("fp8-param-gather", "fp8_param_gather").into());

    let is_on = |name| arguments.switch(name, "gradient_precision");
    let is_fp16 = arguments.has("fp16") && !arguments.has("bf16");
    if !arguments.has("bf16") {
        let own = if is_fp16 {
            "fp16, which is timed as bf16"
        } else {
            "float32, which is several times slower than the bf16 that is timed"
        };
        arguments.warn(format_args!("without --bf16 Megatron trains in {own}"));
    }
    let is_short =
        is_on("grad-reduce-in-bf16") || is_fp16 || arguments.peek("main-grads-dtype").as_deref() == Some("bf16");
    let is_short = is_short && (is_on("grad-reduce-in-bf16") || !is_on("accumulate-allreduce-grads-in-fp32"));
    options.gradient_precision = Some(if is_short { GradientPrecision::Bf16 } else { GradientPrecision::Fp32 });

    let is_half = |name| arguments.text(name, "bf16_moments").is_some_and(|kind| kind.ends_with("16"));
    let halves = is_half("exp-avg-dtype") && is_half("exp-avg-sq-dtype");
    if !halves {
        arguments.warn_of_unmodelled("exp-avg-dtype=fp32 exp-avg-sq-dtype=fp32");
    }
    options.bf16_moments = Some((halves && arguments.switch("use-precision-aware-optimizer", "bf16_moments")).into());

    let is_fused = arguments.switch("cross-entropy-loss-fusion", "cross_entropy");
    options.cross_entropy = Some(match arguments.text("cross-entropy-fusion-impl", "cross_entropy") {
        _ if !is_fused => CrossEntropy::Unfused,
        Some("te") => CrossEntropy::Te,
        _ => CrossEntropy::Native,
    });
}
