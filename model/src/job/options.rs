//! What a user may say about a job. The command line, a launch file and a row of measured runs each fill one of these.

use serde::{Deserialize, Serialize};

use super::{
    ComputePrecision, ContextExchange, CrossEntropy, Dispatcher, Framework, GradientPrecision, Recompute,
    RecomputeModule, Sharding, Switch,
};

macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $kind:ty,)*) => {
        /// The options of a job. [`Job::new`](super::Job::new) fills in what is `None`.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct JobOptions {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $name: Option<$kind>,)*
        }

        impl JobOptions {
            /// The names of the fields.
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// These options, with `fallback`'s wherever they say nothing.
            #[must_use]
            pub fn or(self, fallback: Self) -> Self {
                Self { $($name: self.$name.or(fallback.$name),)* }
            }
        }
    };
}

options! {
    /// Whose transfers, overlap and memory habits to follow. Defaults to Megatron.
    framework: Framework,
    /// All GPUs of the job. Defaults to one replica.
    gpus: u32,
    /// Sequences in a step. Defaults to one microbatch for each replica.
    global_batch: u32,
    /// Sequences in a microbatch. Defaults to 1.
    microbatch_size: u32,
    /// The sequence length. Defaults to the model's, up to 8,192.
    tokens: u32,
    /// The tensor-parallel size. Defaults to 1.
    tensor_parallel: u32,
    /// Whether tensor parallelism also splits the sequence between blocks. Defaults to on.
    sequence_parallel: Switch,
    /// Whether tensor-parallel collectives hide behind products. Defaults to off.
    tp_overlap: Switch,
    /// The context-parallel size. Defaults to 1.
    context_parallel: u32,
    /// How context-parallel ranks exchange keys and values. Defaults to the framework's way.
    context_exchange: ContextExchange,
    /// The expert-parallel size. Defaults to 1.
    expert_parallel: u32,
    /// The tensor-parallel size of the experts. Defaults to `tensor_parallel`.
    expert_tensor_parallel: u32,
    /// How tokens reach their experts. Defaults to DeepEP for Megatron with top-k over 2, and else to all-to-all.
    dispatcher: Dispatcher,
    /// Whether expert exchanges hide behind another microbatch. Defaults to off.
    ep_overlap: Switch,
    /// Whether expert exchanges hide behind the shared expert. Defaults to off.
    shared_expert_overlap: Switch,
    /// The tokens of the fullest expert-parallel rank over the mean. Defaults to 1, which is even routing.
    routing_imbalance: f64,
    /// The pipeline-parallel size. Defaults to 1.
    pipeline_parallel: u32,
    /// Virtual stages for each pipeline rank. Defaults to the schedule's own count.
    chunks: u32,
    /// A built-in pipeline schedule, or the path of a CSV. Defaults to `1f1b`, or to `interleaved` with several chunks.
    schedule: String,
    /// The layers of each stage, as a list or a Megatron layout string. Defaults to an even split.
    layout: String,
    /// Whether Megatron's interleaved schedule overlaps its sends and receives. Defaults to on.
    p2p_overlap: Switch,
    /// What the replicas divide among themselves. Defaults to the optimizer, and to everything for torchtitan.
    sharding: Sharding,
    /// How many groups of replicas each hold a whole copy of what is sharded, as in HSDP. Defaults to 1.
    replicate: u32,
    /// Whether gradients are reduced during the last backward. Defaults to on.
    overlap_grad_reduce: Switch,
    /// Whether updated weights are gathered during the first forward. Defaults to `overlap_grad_reduce`.
    overlap_param_gather: Switch,
    /// Parameters in a gradient bucket. Defaults to Megatron's rule.
    bucket_size: u64,
    /// Activation recomputation, as the framework means it. Defaults to none.
    recompute: Recompute,
    /// What Megatron's selective recomputation covers. Defaults to core attention, or with experts to norms,
    /// activations and latent up-projections.
    recompute_modules: Vec<RecomputeModule>,
    /// With full recomputation, how many layers of each stage it covers. Defaults to all.
    recompute_layers: u32,
    /// With full recomputation, it covers only every so-manyth layer. Defaults to 1.
    recompute_every: u32,
    /// The precision of the layers' matrix products. Defaults to bf16.
    precision: ComputePrecision,
    /// The precision in which gradients are kept and reduced. Defaults to fp32.
    gradient_precision: GradientPrecision,
    /// Whether weights are kept and gathered in FP8. Defaults to on with FP8.
    fp8_param_gather: Switch,
    /// Whether Adam's two moments are kept in bf16. Defaults to off.
    bf16_moments: Switch,
    /// For Megatron: the kernels of the loss. Defaults to its own fused ones.
    cross_entropy: CrossEntropy,
    /// For torchtitan: whether layers and loss are compiled. Defaults to on.
    compile: Switch,
}
