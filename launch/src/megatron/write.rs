//! A job as Megatron's arguments.

use debubble_model::architecture::{Architecture, Mask};
use debubble_model::job::{
    ComputePrecision, ContextExchange, CrossEntropy, Dispatcher, GradientPrecision, Job, Recompute, Sharding,
};

use super::pattern::expression;
use crate::write::Words;
use crate::{LaunchError, Result};

/// Megatron insists on one hardware queue to order its overlaps, except on Blackwell, with FSDP and with the overlap
/// of experts, which need several.
pub(crate) fn variables(job: &Job) -> Vec<(&'static str, &'static str)> {
    let queues = match job.sharding == Sharding::Full || job.ep_overlap {
        true => Some("32"),
        false => (job.tensor_parallel > 1 || job.context_parallel > 1).then_some("1"),
    };
    queues.map(|count| ("CUDA_DEVICE_MAX_CONNECTIONS", count)).into_iter().collect()
}

pub(crate) fn flags(model: &Architecture, job: &Job, layers: &[u32], gpus_per_node: u32) -> Result<Words> {
    let refusals = [
        (
            job.fp8_param_gather && job.sharding == Sharding::None,
            "gathers weights in FP8 only with a sharded optimizer",
        ),
        (job.bf16_moments && job.sharding == Sharding::None, "keeps bf16 moments only with a sharded optimizer"),
        (job.chunks > 1 && job.pipeline_parallel == 1, "has chunks only with pipeline parallelism"),
        (job.chunks > 1 && job.pipeline_parallel == 2 && !job.p2p_overlap, "interleaves on 2 ranks only with overlap"),
        (
            job.expert_tensor_parallel > 1 && model.has_experts() && model.mlp.bias,
            "cannot split experts that have biases",
        ),
    ];
    if let Some((_, rule)) = refusals.iter().find(|(is_broken, _)| *is_broken) {
        return Err(LaunchError::new(format!("Megatron {rule}")));
    }
    let mut words = Words::default();
    write_shapes(&mut words, model, job.tokens);
    write_attention(&mut words, model);
    write_experts(&mut words, model, job);
    write_parallel(&mut words, job, gpus_per_node);
    write_pipeline(&mut words, model, job, layers);
    write_data_parallel(&mut words, job);
    write_recompute(&mut words, job);
    write_precision(&mut words, job);
    Ok(words)
}

fn write_shapes(words: &mut Words, model: &Architecture, tokens: u32) {
    words.value("num-layers", model.layers.len()).value("hidden-size", model.hidden);
    words.value("ffn-hidden-size", model.mlp.width).switch("swiglu", model.mlp.gated);
    words.switch("disable-bias-linear", !model.mlp.bias).value("vocab-size", model.vocabulary);
    words.switch("untie-embeddings-and-output-weights", !model.tied_embeddings);
    words.value("normalization", if model.norm_bias { "LayerNorm" } else { "RMSNorm" });
    let positions = if model.attention.rotary { "rope" } else { "none" };
    words.value("position-embedding-type", if model.learned_positions > 0 { "learned_absolute" } else { positions });
    words.value("max-position-embeddings", model.learned_positions.max(tokens));
    let rate = |is_on| if is_on { "0.1" } else { "0" };
    words.value("hidden-dropout", rate(model.hidden_dropout)).value("attention-dropout", rate(model.attention.dropout));
    words.optional("mtp-num-layers", Some(model.multi_token_heads).filter(|heads| *heads > 0));
}

fn write_attention(words: &mut Words, model: &Architecture) {
    let attention = model.attention;
    words.value("num-attention-heads", attention.heads);
    if let Some(latent) = attention.latent {
        words.switch("multi-latent-attention", true).optional("q-lora-rank", latent.query_rank);
        words.value("kv-lora-rank", latent.kv_rank).value("qk-head-dim", attention.head_dim - latent.rotary_dim);
        words.value("qk-pos-emb-head-dim", latent.rotary_dim).value("v-head-dim", latent.value_dim);
    } else {
        let groups = Some(attention.kv_heads).filter(|groups| *groups < attention.heads);
        words.value("kv-channels", attention.head_dim).switch("group-query-attention", groups.is_some());
        words.optional("num-query-groups", groups).switch("add-qkv-bias", attention.qkv_bias && !model.mlp.bias);
    }
    words.switch("qk-layernorm", attention.qk_norm || attention.latent.is_some());
    let windows = model.layers.iter().map(|layer| if let Mask::Window(keys) = layer.mask { Some(keys) } else { None });
    words.optional("window-size", windows.clone().flatten().next().map(|keys| format!("{},0", keys.saturating_sub(1))));
    write_pattern(words, "window-attn-skip-freq", windows.map(|window| window.is_some()).collect());
}

/// Which layers have something, unless all or none do.
fn write_pattern(words: &mut Words, name: &str, picked: Vec<bool>) {
    words.optional(name, (picked.contains(&true) && picked.contains(&false)).then(|| expression(&picked)));
}

fn write_experts(words: &mut Words, model: &Architecture, job: &Job) {
    let Some(experts) = model.experts.filter(|_| model.has_experts()) else { return };
    words.value("num-experts", experts.count).value("moe-router-topk", experts.top_k);
    // A softmax over one expert would always be 1.
    words.switch("moe-router-pre-softmax", experts.top_k == 1).value("moe-ffn-hidden-size", experts.width);
    words.optional("moe-shared-expert-intermediate-size", Some(experts.shared_width).filter(|width| *width > 0));
    words.optional("moe-router-num-groups", experts.groups.map(|(all, _)| all));
    words.optional("moe-router-group-topk", experts.groups.map(|(_, chosen)| chosen));
    write_pattern(words, "moe-layer-freq", model.layers.iter().map(|layer| layer.has_experts).collect());
    words.value("expert-model-parallel-size", job.expert_parallel);
    words.value("expert-tensor-parallel-size", job.expert_tensor_parallel);
    words.switch("moe-grouped-gemm", true).switch("moe-permute-fusion", true);
    if job.dispatcher == Dispatcher::DeepEp {
        words.value("moe-token-dispatcher-type", "flex").value("moe-flex-dispatcher-backend", "deepep");
        words.value("moe-router-dtype", "fp32");
    } else {
        words.value("moe-token-dispatcher-type", job.dispatcher);
    }
    words.switch("overlap-moe-expert-parallel-comm", job.ep_overlap);
    words.switch("moe-shared-expert-overlap", job.shared_expert_overlap);
}

fn write_parallel(words: &mut Words, job: &Job, gpus_per_node: u32) {
    words.value("seq-length", job.tokens).value("micro-batch-size", job.microbatch_size);
    words.value("global-batch-size", job.global_batch).value("tensor-model-parallel-size", job.tensor_parallel);
    words.switch("sequence-parallel", job.sequence_parallel).switch("tp-comm-overlap", job.tp_overlap);
    let size = job.context_parallel;
    words.value("context-parallel-size", size).optional("cp-comm-type", (size > 1).then_some(job.context_exchange));
    if size > 1 && job.context_exchange == ContextExchange::Hierarchical {
        let inside = (1..=size.min(gpus_per_node / job.tensor_parallel)).rfind(|inside| size.is_multiple_of(*inside));
        words.values("hierarchical-context-parallel-sizes", [inside.unwrap_or(1), size / inside.unwrap_or(1)]);
    }
}

fn write_pipeline(words: &mut Words, model: &Architecture, job: &Job, layers: &[u32]) {
    words.value("pipeline-model-parallel-size", job.pipeline_parallel);
    if layers.iter().all(|own| *own == layers[0]) {
        words.optional("num-virtual-stages-per-pipeline-rank", Some(job.chunks).filter(|chunks| *chunks > 1));
    } else {
        let stage = |count: &u32| if *count > 2 { format!("t*{count}") } else { "t".repeat(*count as usize) };
        let (stages, heads): (Vec<_>, _) =
            (layers.iter().map(stage).collect(), "m".repeat(model.multi_token_heads as usize));
        words.value("pipeline-model-parallel-layout", format!("E{}{heads}L", stages.join("|")));
    }
    words.switch("no-overlap-p2p-communication", job.chunks > 1 && !job.p2p_overlap);
}

fn write_data_parallel(words: &mut Words, job: &Job) {
    words.switch("use-distributed-optimizer", job.sharding != Sharding::None);
    if job.sharding == Sharding::Full {
        words.switch("use-megatron-fsdp", true).value("data-parallel-sharding-strategy", "optim_grads_params");
        words.value("ckpt-format", "fsdp_dtensor");
    }
    words.optional("num-distributed-optimizer-instances", Some(job.replicate).filter(|groups| *groups > 1));
    words
        .switch("overlap-grad-reduce", job.overlap_grad_reduce)
        .switch("overlap-param-gather", job.overlap_param_gather);
    words.optional("ddp-bucket-size", job.bucket_size);
}

fn write_recompute(words: &mut Words, job: &Job) {
    words.optional("recompute-granularity", Some(job.recompute).filter(|own| *own != Recompute::None));
    if job.recompute == Recompute::Selective {
        words.values("recompute-modules", &job.recompute_modules);
    } else if job.recompute == Recompute::Full {
        words.value("recompute-method", if job.recompute_layers.is_some() { "block" } else { "uniform" });
        words.value("recompute-num-layers", job.recompute_layers.unwrap_or(1));
    }
}

fn write_precision(words: &mut Words, job: &Job) {
    words.switch("bf16", true).switch("grad-reduce-in-bf16", job.gradient_precision == GradientPrecision::Bf16);
    if job.precision == ComputePrecision::Fp8 {
        words
            .value("fp8-format", "hybrid")
            .value("fp8-recipe", "tensorwise")
            .switch("fp8-param-gather", job.fp8_param_gather);
    }
    if job.bf16_moments {
        words
            .switch("use-precision-aware-optimizer", true)
            .value("exp-avg-dtype", "bf16")
            .value("exp-avg-sq-dtype", "bf16");
    }
    words.switch("cross-entropy-loss-fusion", job.cross_entropy != CrossEntropy::Unfused);
    words.optional("cross-entropy-fusion-impl", Some(job.cross_entropy).filter(|kind| *kind == CrossEntropy::Te));
}
