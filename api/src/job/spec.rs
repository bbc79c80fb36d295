//! The options that describe a whole job.

use debubble_model::job::{
    ComputePrecision, ContextExchange, CrossEntropy, Dispatcher, Framework, GradientPrecision, JobOptions, Recompute,
    RecomputeModule, Sharding, Switch,
};
use debubble_schedules::internal::Layout;

use super::machine::MachineSpec;
use crate::costs::parsed;
use crate::error::{Error, Result};
use crate::files::Input;
use crate::spec::{at_least_one, parses_as, spec};

spec! {
    /// A training job.
    pub struct JobSpec in "Job" {
        /// The file that starts the job: a Megatron script, argument list or log, or a torchtitan TOML or script
        ///
        /// It is read as text and never run. Options override it.
        launch: Option<Input> as "LAUNCH",
        /// A preset such as llama3-70b, or a Hugging Face config.json
        model: Option<Input> as "NAME|FILE",
        /// Cut or lengthen the model to this many layers
        layers: Option<u32> where at_least_one,
        /// The size of the vocabulary, for a launch file that leaves it to the tokenizer. Defaults to the model's
        vocab_size: Option<u32> where at_least_one,
        /// Multi-token prediction modules to train. Defaults to the model's
        multi_token_heads | mtp_num_layers: Option<u32>,
        /// Whose transfers, overlap and memory habits to follow. Defaults to megatron
        framework: Option<String> as "megatron|torchtitan" where parses_as::<Framework>,
        /// All GPUs of the job. Data parallelism takes those that are left. Defaults to one replica
        gpus: Option<u32> where at_least_one,
        /// Sequences in a step. Defaults to one microbatch for each replica
        global_batch | global_batch_size: Option<u32> where at_least_one,
        /// Sequences in a microbatch. Defaults to 1
        microbatch_size | micro_batch_size: Option<u32> where at_least_one,
        /// The sequence length. Defaults to the model's, up to 8192
        tokens | seq_length: Option<u32> where at_least_one,
        /// The precision of the layers' matrix products. Defaults to bf16
        precision: Option<String> as "bf16|fp8" where parses_as::<ComputePrecision>,
        /// The precision in which gradients are kept and reduced. Defaults to fp32
        gradient_precision: Option<String> as "fp32|bf16" where parses_as::<GradientPrecision>,
        /// For torchtitan: whether layers and loss are compiled. Defaults to on
        compile: Option<String> as "on|off" where parses_as::<Switch>,
        /// A CSV of your own measured runs, which corrects the prediction for your cluster
        ///
        /// Its columns are these options with underscores, and step_time_s. One run is enough.
        calibrate: Option<Input>,
        /// How the model is divided.
        parallel: ParallelSpec,
        /// What saves memory.
        memory: MemorySavingSpec,
        /// What runs beside compute.
        overlap: OverlapSpec,
        /// The GPUs and their links.
        machine: MachineSpec,
    }
}

spec! {
    /// How a job divides its model.
    pub struct ParallelSpec in "Parallelism" {
        /// The tensor-parallel size. Defaults to 1
        tensor_parallel: Option<u32> where at_least_one,
        /// Whether tensor parallelism includes sequence parallelism. Defaults to on
        sequence_parallel: Option<String> as "on|off" where parses_as::<Switch>,
        /// The context-parallel size. Defaults to 1
        context_parallel: Option<u32> where at_least_one,
        /// p2p, a2a, all_gather or a2a+p2p. Defaults to p2p, or to all_gather with sliding windows
        context_exchange | cp_comm_type: Option<String> as "KIND" where parses_as::<ContextExchange>,
        /// The expert-parallel size. Defaults to 1
        expert_parallel: Option<u32> where at_least_one,
        /// The tensor-parallel size of the experts. Defaults to --tensor-parallel
        expert_tensor_parallel: Option<u32> where at_least_one,
        /// alltoall, deepep or allgather. Defaults to deepep for Megatron with top-k over 2, and else to alltoall
        dispatcher: Option<String> as "KIND" where parses_as::<Dispatcher>,
        /// The tokens of the fullest expert-parallel rank over the mean. Defaults to 1, which is even routing
        routing_imbalance: Option<f64>,
        /// The pipeline-parallel size. Defaults to 1
        pipeline_parallel | workers: Option<u32> where at_least_one,
        /// Virtual stages for each pipeline rank. Defaults to 1
        chunks: Option<u32> where at_least_one,
        /// A built-in pipeline or a PyTorch schedule CSV. Defaults to 1f1b, or to interleaved with several chunks
        schedule: Option<Input> as "NAME|FILE",
        /// The layers of each stage, as in 3,4,4,3, or a Megatron layout string. Defaults to the most even split
        layout: Option<String> as "SPLIT" where parses_as::<Layout>,
    }
}

spec! {
    /// What a job does to save memory.
    pub struct MemorySavingSpec in "Sharding and recomputation" {
        /// What the replicas divide among themselves. Defaults to optimizer, or to full for torchtitan
        sharding: Option<String> as "none|optimizer|full" where parses_as::<Sharding>,
        /// Groups of replicas that each hold all shards, as in HSDP. Defaults to 1
        replicate: Option<u32> where at_least_one,
        /// Activation recomputation, as the framework means it. Defaults to none
        recompute: Option<String> as "none|selective|full" where parses_as::<Recompute>,
        /// What Megatron recomputes selectively, such as layernorm,moe_act
        ///
        /// Defaults to core_attn, or with experts to layernorm, moe_act and mla_up_proj.
        recompute_modules: Option<String> as "MODULE,..." where are_modules,
        /// With full recomputation, cover only the first N layers of each stage
        recompute_layers: Option<u32>,
        /// With full recomputation, cover only every Nth layer
        recompute_every: Option<u32> where at_least_one,
        /// Whether FP8 jobs keep and gather their weights in FP8. Defaults to on
        fp8_param_gather: Option<String> as "on|off" where parses_as::<Switch>,
        /// Whether Adam's moments are kept in bf16. Defaults to off
        bf16_moments: Option<String> as "on|off" where parses_as::<Switch>,
        /// Megatron's --cross-entropy-fusion-impl, or unfused without --cross-entropy-loss-fusion. Defaults to native
        cross_entropy: Option<String> as "unfused|native|te" where parses_as::<CrossEntropy>,
    }
}

spec! {
    /// Which of a job's transfers run beside compute.
    pub struct OverlapSpec in "Overlap" {
        /// Hide tensor-parallel collectives behind products. Defaults to off
        tp_overlap: Option<String> as "on|off" where parses_as::<Switch>,
        /// Hide expert exchanges behind another microbatch. Defaults to off
        ep_overlap: Option<String> as "on|off" where parses_as::<Switch>,
        /// Hide expert exchanges behind the shared expert. Defaults to off
        shared_expert_overlap: Option<String> as "on|off" where parses_as::<Switch>,
        /// Overlap the sends and receives of Megatron's interleaved schedule. Defaults to on
        p2p_overlap: Option<String> as "on|off" where parses_as::<Switch>,
        /// Reduce gradients during the last backward. Defaults to on
        overlap_grad_reduce: Option<String> as "on|off" where parses_as::<Switch>,
        /// Gather updated weights during the first forward. Defaults to --overlap-grad-reduce
        overlap_param_gather: Option<String> as "on|off" where parses_as::<Switch>,
        /// Parameters in a bucket of gradients. Defaults to Megatron's rule
        bucket_size: Option<u64>,
    }
}

fn modules(text: &str) -> Result<Vec<RecomputeModule>, String> {
    text.split([',', ' ']).filter(|word| !word.is_empty()).map(str::parse).collect()
}

fn are_modules(text: &impl AsRef<str>) -> Result<(), String> {
    modules(text.as_ref()).map(drop)
}

impl JobSpec {
    /// All that needs no file.
    pub(crate) fn options(&self) -> Result<JobOptions> {
        let mut options = JobOptions::default();
        macro_rules! take {
            ($from:expr; $($number:ident),*; $($word:ident),*) => {
                $(options.$number = $from.$number;)*
                $(options.$word = parsed(&$from.$word, stringify!($word))?;)*
            };
        }
        take!(self; gpus, global_batch, microbatch_size, tokens; framework, precision, gradient_precision, compile);
        take!(self.parallel;
            tensor_parallel, context_parallel, expert_parallel, expert_tensor_parallel, routing_imbalance,
            pipeline_parallel, chunks;
            sequence_parallel, context_exchange, dispatcher, layout);
        take!(self.memory;
            replicate, recompute_layers, recompute_every;
            sharding, recompute, fp8_param_gather, bf16_moments, cross_entropy);
        take!(self.overlap;
            bucket_size;
            tp_overlap, ep_overlap, shared_expert_overlap, p2p_overlap, overlap_grad_reduce, overlap_param_gather);
        let listed = self.memory.recompute_modules.as_deref().map(modules).transpose();
        options.recompute_modules = listed.map_err(|cause| Error::in_field("recompute_modules", cause))?;
        Ok(options)
    }
}
