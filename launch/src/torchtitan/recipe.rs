//! A job as the last lines of a recipe of torchtitan 0.4, which has no flags.

use debubble_model::architecture::{Architecture, Mask};
use debubble_model::job::{ComputePrecision, Job, Recompute};

use super::flavors;
use super::write::Setting;

/// The classes of attention, without and with a window, and what context parallelism replaces them by.
const FLEX_ATTENTION: [(&str, &str); 2] = [
    ("FlexInnerAttention", "AllGatherKVFlexInnerAttention"),
    ("SlidingWindowFlexInnerAttention", "AllGatherKVSlidingWindowFlexInnerAttention"),
];

/// Python that changes `config`. Where 0.4 cannot run the job, it is one comment that says why.
pub(super) fn assignments(model: &Architecture, job: &Job, settings: &[Setting]) -> Vec<String> {
    if let Some(rule) = refusal(model, job) {
        return vec![format!("# 0.4 cannot run this layout: {rule}")];
    }
    let tokens = |sequences: u32| (u64::from(sequences) * u64::from(job.tokens)).to_string();
    let recompute = match job.recompute {
        Recompute::None => None,
        Recompute::Selective => Some("DefaultActivationRematConfig"),
        Recompute::Full => Some("FullActivationRematConfig"),
    };
    let others = [
        ("parallelism.num_pp_microbatches", job.microbatches.to_string(), job.pipeline_parallel > 1),
        ("training.max_context_length", tokens(1), true),
        ("training.num_tokens_per_microbatch_per_dp_rank", tokens(job.microbatch_size), true),
        ("training.num_tokens_per_train_step", tokens(job.global_batch), true),
        ("training.disable_cuda_graphs", "True".into(), job.expert_parallel > 1),
        ("activation_remat", recompute.map_or("None".into(), |class| format!("{class}()")), true),
    ];
    let mut lines = Vec::from_iter(recompute.map(|class| import("distributed.activation_remat", class)));
    lines.extend(settings.iter().map(|(key, value)| format!("config.parallelism.{key} = {value}")));
    lines.extend(others.into_iter().filter(|own| own.2).map(|(key, value, _)| format!("config.{key} = {value}")));
    lines.extend(rebuilt_model(model, job));
    lines.extend(differences(job).map(|note| format!("# {note}")));
    // Python's users expect the imports first.
    lines.sort_by_key(|line| !line.starts_with("from "));
    lines
}

fn import(module: &str, names: &str) -> String {
    format!("from torchtitan.{module} import {names}")
}

fn refusal(model: &Architecture, job: &Job) -> Option<&'static str> {
    let has_pipeline = job.pipeline_parallel > 1;
    let rules = [
        (has_pipeline && model.tied_embeddings, "it has no pipeline with tied embeddings"),
        (has_pipeline && model.multi_token_heads > 0, "it has no pipeline with multi-token heads"),
        (
            model.has_experts() && job.expert_parallel < job.tensor_parallel,
            "its expert-parallel size must be at least the tensor-parallel size",
        ),
        (
            model.has_experts() && job.expert_tensor_parallel > 1,
            "it does not split an expert; --expert-tensor-parallel 1 plans without that",
        ),
    ];
    rules.into_iter().find(|(is_broken, _)| *is_broken).map(|(_, rule)| rule)
}

/// A model's config holds its sharding and its length, so it must be built after those are set.
fn rebuilt_model(model: &Architecture, job: &Job) -> Vec<String> {
    let has_context = job.context_parallel > 1;
    let arguments = format!("parallelism=config.parallelism, seq_len={}", job.tokens);
    let arguments = arguments + if has_context { ", attn_backend=\"flex\"" } else { "" };
    let mut lines = match flavors::find(model).filter(|(name, _)| *name != "llama4") {
        Some((name, flavor)) => vec![
            import(&format!("models.{name}"), "build_model_config"),
            format!("config.model = build_model_config(\"{flavor}\", {arguments})"),
        ],
        None => vec![format!("# Build config.model here, with {arguments}")],
    };
    if !job.compile {
        lines.push("config.model.local_compile_regions = []".into());
    }
    let mut transforms = Vec::new();
    if has_context {
        let has_windows = model.layers.iter().any(|layer| layer.mask != Mask::Causal);
        let (module, kinds) = match model.attention.latent {
            Some(_) => ("cp_mla", &[("MLAAttention", "AllGatherKVMLAFlexAttention")][..]),
            None => ("cp_attention", &FLEX_ATTENTION[..1 + usize::from(has_windows)]),
        };
        for (own, gathering) in kinds {
            lines.push(import("models.common.attention", own));
            lines.push(import(&format!("models.common.attention.{module}"), gathering));
        }
        let map = kinds.iter().map(|(own, gathering)| format!("{own}: {gathering}")).collect::<Vec<_>>().join(", ");
        transforms.push(("ContextParallelTransform", format!("inner_attention_map={{{map}}}")));
    }
    if job.tp_overlap {
        let arguments = "enable_sequence_parallel=True, disable_inplace_wgrad_accum=True";
        transforms.push(("AsyncTensorParallelTransform", arguments.into()));
    }
    if !transforms.is_empty() {
        let (classes, calls): (Vec<_>, Vec<_>) =
            transforms.iter().map(|(class, arguments)| (*class, format!("{class}({arguments})"))).unzip();
        lines.push(import("config.transform", &format!("{}, apply_transforms", classes.join(", "))));
        lines.push(format!("config = apply_transforms(config, [{}])", calls.join(", ")));
    }
    lines
}

/// Where 0.4 does not do what the time assumed.
fn differences(job: &Job) -> impl Iterator<Item = &'static str> {
    let notes = [
        (job.context_parallel > 1, "0.4 gathers all keys and values; --context-exchange all_gather times that"),
        (job.precision == ComputePrecision::Fp8, "0.4 has no converter for FP8 on an H100, and the time assumed one"),
        (job.recompute_every > 1, "0.4 cannot recompute only some layers, as the time assumed"),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note)
}
