//! Megatron-LM's arguments, with its defaults.

mod job;
mod model;
mod pattern;
mod pipeline;
mod write;

pub(crate) use write::{flags, variables};

use crate::arguments::Arguments;
use crate::launcher::Resources;
use crate::{Given, Launch, LaunchError, Result};

/// Flags that make a model which cannot be described. After `=` stand the values that do not.
const OTHER_MODELS: &str = "
    hybrid-layer-pattern hybrid-override-pattern is-hybrid-model hybrid-attention-ratio=0,0.0 linear-attention-freq
    experimental-attention-variant heterogeneous-layers-config-path heterogeneous-layers-config-encoded-json
    moe-latent-size enable-mhc-connections attention-output-gate yaml-cfg";

/// Flags that would change the time or the memory.
const NOT_MODELLED: &str = "
    optimizer=adam optimizer-cpu-offload cpu-offloading-num-layers=0 fine-grained-activation-offloading
    moe-paged-stash distribute-saved-activations fp4-format fp8-recipe=delayed,tensorwise first-last-layers-bf16
    fp32-residual-connection deterministic-mode transformer-impl=transformer_engine
    attention-backend=auto,fused,AttnBackend.auto,AttnBackend.fused cuda-graph-impl=none enable-cuda-graph
    external-cuda-graph no-gradient-accumulation-fusion no-rope-fusion no-bias-swiglu-fusion delay-wgrad-compute
    defer-embedding-wgrad-compute overlap-param-gather-with-optimizer-step overlap-p2p-communication-warmup-flush
    microbatch-group-size-per-virtual-pipeline-stage use-tp-pp-dp-mapping use-sharp hybrid-context-parallel
    tensor-parallel-num-weight-shards torch-fsdp2-no-reshard-after-forward ddp-num-buckets main-params-dtype=fp32
    moe-expert-capacity-factor moe-flex-dispatcher-backend=deepep rampup-batch-size step-batch-size-schedule
    reset-attention-mask dataloader-inter-document-masking use-checkpoint-args spec sft perform-rl-step
    cross-entropy-fusion-impl=native,te deepspeed glu-activation num-key-value-heads";

/// Programs whose models are not decoder-only transformers.
const OTHER_PROGRAMS: [&str; 7] = ["bert", "t5", "vlm", "mamba", "hybrid", "retro", "vision"];

/// Whether a word shows that a command is Megatron's.
pub(crate) fn is_sign(word: &str) -> bool {
    const FLAGS: [&str; 4] = ["--num-layers", "--hidden-size", "--micro-batch-size", "--tensor-model-parallel-size"];
    word.split([' ', '=']).next().is_some_and(|flag| FLAGS.contains(&flag.replace('_', "-").as_str()))
}

pub(crate) fn check_program(launcher: &[String]) -> Result<()> {
    let program = launcher.last().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    match OTHER_PROGRAMS.iter().any(|kind| program.starts_with(&format!("pretrain_{kind}"))) {
        true => {
            Err(LaunchError::new(format!("it runs {program}, and only decoder-only transformers can be described")))
        }
        false => Ok(()),
    }
}

pub(crate) fn read(name: &str, arguments: &Arguments<'_>, resources: Resources, given: Given<'_>) -> Result<Launch> {
    let others = arguments.found_in(OTHER_MODELS).into_iter().map(|(flag, _)| format!("--{flag}"));
    if let Some(flags) = others.reduce(|all, flag| format!("{all}, {flag}")).filter(|_| given.model.is_none()) {
        return Err(LaunchError::new(format!("a model with {flags} cannot be described")));
    }
    let own_model = model::read(name, arguments, given.vocabulary);
    let model = given.model.cloned().unwrap_or(own_model);
    let mut options = job::read(arguments, &model);
    options.gpus = resources.needed_gpus(arguments);
    pipeline::read(arguments, &model, given.options, &mut options);
    arguments.warn_of_unmodelled(NOT_MODELLED);
    let warnings = arguments.finish(given)?;
    model.check().map_err(LaunchError::new)?;
    let Resources { gpus_per_node, gpu, .. } = resources;
    Ok(Launch { model, options: given.options.clone().or(options), gpus_per_node, gpu, warnings })
}

/// Turns the table of a log, which has Python's names and values after Megatron's own checks, back into flags.
pub(crate) fn rename_logged(table: &mut Arguments<'_>) {
    let opposites = [("add-bias-linear", "disable-bias-linear"), ("overlap-p2p-comm", "no-overlap-p2p-communication")];
    let opposites = opposites.into_iter().chain([("gradient-accumulation-fusion", "no-gradient-accumulation-fusion")]);
    for (name, flag) in opposites {
        if table.remove(name).is_some_and(|value| value == ["False"]) {
            table.insert(flag, vec!["True".into()]);
        }
    }
    for name in table.names().map(String::from).collect::<Vec<_>>() {
        match table.remove(&name).unwrap_or_default().concat().as_str() {
            "None" | "False" | "[]" | "" => {}
            "True" => table.insert(&name, Vec::new()),
            value => table.insert(&name, vec![value.replace("torch.bfloat", "bf").replace("torch.float", "fp")]),
        }
    }
    for (name, flag) in [("fp8", "fp8-format"), ("fp4", "fp4-format"), ("use-custom-fsdp", "use-megatron-fsdp")] {
        if let Some(value) = table.remove(name) {
            table.insert(flag, value);
        }
    }
    // Megatron fills these in itself.
    if table.peek("tensor-parallel-num-weight-shards") == table.peek("tensor-model-parallel-size") {
        table.remove("tensor-parallel-num-weight-shards");
    }
    table.remove("encoder-num-layers");
}
