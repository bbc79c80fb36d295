//! A training job: its parallel layout, batch and framework, with nothing left open.
//!
//! GPUs are numbered with the tensor-parallel rank fastest, then context, data and pipeline. Experts renumber the
//! GPUs of one pipeline rank: expert-tensor fastest, then expert, then their own data-parallel rank.

mod choices;
mod options;
mod rules;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use choices::{
    ComputePrecision, ContextExchange, CrossEntropy, Dispatcher, Framework, GradientPrecision, Recompute,
    RecomputeModule, Sharding, Switch,
};
pub use options::JobOptions;
pub use rules::check_ranges;

use crate::architecture::{Architecture, Mask};

/// A job that its framework would accept. [`JobOptions`] documents the fields.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Job {
    pub gpus: u32,
    pub tensor_parallel: u32,
    pub pipeline_parallel: u32,
    pub chunks: u32,
    pub context_parallel: u32,
    pub expert_parallel: u32,
    pub expert_tensor_parallel: u32,
    pub data_parallel: u32,
    pub global_batch: u32,
    pub microbatch_size: u32,
    /// Of one replica, in a step.
    pub microbatches: u32,
    pub tokens: u32,
    pub framework: Framework,
    pub sharding: Sharding,
    pub replicate: u32,
    pub recompute: Recompute,
    /// Empty unless Megatron recomputes selectively.
    pub recompute_modules: Vec<RecomputeModule>,
    pub recompute_layers: Option<u32>,
    pub recompute_every: u32,
    pub precision: ComputePrecision,
    pub gradient_precision: GradientPrecision,
    pub context_exchange: ContextExchange,
    pub dispatcher: Dispatcher,
    pub routing_imbalance: f64,
    pub bucket_size: Option<u64>,
    pub sequence_parallel: bool,
    pub tp_overlap: bool,
    pub ep_overlap: bool,
    pub shared_expert_overlap: bool,
    pub p2p_overlap: bool,
    pub overlap_grad_reduce: bool,
    pub overlap_param_gather: bool,
    pub fp8_param_gather: bool,
    pub bf16_moments: bool,
    pub cross_entropy: CrossEntropy,
    pub compile: bool,
}

/// A job that cannot run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct JobError {
    /// The field of [`JobOptions`] to change.
    pub field: &'static str,
    /// The rule that it breaks.
    pub message: String,
}

impl JobError {
    pub fn new(field: &'static str, message: impl ToString) -> Self {
        Self { field, message: message.to_string() }
    }
}

/// GPUs that run a collective together: `size` of them, `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ranks {
    pub size: u32,
    pub stride: u32,
}

impl Job {
    /// Fills in the defaults, and refuses what the framework would. `schedule` and `layout` are left to the caller.
    pub fn new(model: &Architecture, options: &JobOptions) -> Result<Self, JobError> {
        rules::check_ranges(options)?;
        let is_on = |switch: Option<Switch>, default| switch.map_or(default, Switch::is_on);
        let framework = options.framework.unwrap_or(Framework::Megatron);
        let is_megatron = framework == Framework::Megatron;
        let [tensor_parallel, context_parallel, pipeline_parallel, expert_parallel, microbatch_size] = [
            options.tensor_parallel,
            options.context_parallel,
            options.pipeline_parallel,
            options.expert_parallel,
            options.microbatch_size,
        ]
        .map(|size| size.unwrap_or(1));
        let expert_tensor_parallel = options.expert_tensor_parallel.filter(|_| model.has_experts());
        let expert_tensor_parallel = expert_tensor_parallel.unwrap_or(tensor_parallel);
        let (gpus, data_parallel) = rules::count_gpus(
            options.gpus,
            [tensor_parallel, context_parallel, pipeline_parallel],
            [expert_tensor_parallel, expert_parallel],
        )?;
        let (global_batch, microbatches) =
            rules::count_microbatches(options.global_batch, microbatch_size, data_parallel)?;
        let sharding = options.sharding.unwrap_or(if is_megatron { Sharding::Optimizer } else { Sharding::Full });
        let recompute = options.recompute.unwrap_or(Recompute::None);
        let precision = options.precision.unwrap_or(ComputePrecision::Bf16);
        let overlap_grad_reduce = is_on(options.overlap_grad_reduce, true);
        let has_local_attention = model.layers.iter().any(|layer| layer.mask != Mask::Causal);
        let has_many_routes = model.experts.is_some_and(|experts| experts.top_k > 2);
        let job = Self {
            gpus,
            tensor_parallel,
            pipeline_parallel,
            chunks: options.chunks.unwrap_or(1),
            context_parallel,
            expert_parallel,
            expert_tensor_parallel,
            data_parallel,
            global_batch,
            microbatch_size,
            microbatches,
            tokens: options.tokens.unwrap_or(model.tokens),
            framework,
            sharding,
            replicate: options.replicate.unwrap_or(1),
            recompute,
            recompute_modules: match (is_megatron, recompute) {
                (true, Recompute::Selective) => {
                    options.recompute_modules.clone().unwrap_or_else(|| usual_modules(model))
                }
                _ => Vec::new(),
            },
            recompute_layers: options.recompute_layers.filter(|_| recompute == Recompute::Full),
            recompute_every: options.recompute_every.unwrap_or(1),
            precision,
            gradient_precision: options.gradient_precision.unwrap_or(GradientPrecision::Fp32),
            context_exchange: options.context_exchange.unwrap_or(match has_local_attention {
                true => ContextExchange::AllGather,
                false => ContextExchange::Ring,
            }),
            dispatcher: options.dispatcher.unwrap_or(match is_megatron && has_many_routes && expert_parallel > 1 {
                true => Dispatcher::DeepEp,
                false => Dispatcher::AllToAll,
            }),
            routing_imbalance: options.routing_imbalance.unwrap_or(1.0),
            bucket_size: options.bucket_size,
            sequence_parallel: is_on(options.sequence_parallel, true) && tensor_parallel > 1,
            tp_overlap: is_on(options.tp_overlap, false) && tensor_parallel > 1,
            ep_overlap: is_on(options.ep_overlap, false),
            shared_expert_overlap: is_on(options.shared_expert_overlap, false),
            p2p_overlap: is_on(options.p2p_overlap, true),
            overlap_grad_reduce,
            overlap_param_gather: is_on(
                options.overlap_param_gather,
                overlap_grad_reduce && sharding != Sharding::None,
            ),
            fp8_param_gather: is_on(options.fp8_param_gather, true) && precision == ComputePrecision::Fp8,
            bf16_moments: is_on(options.bf16_moments, false),
            cross_entropy: options.cross_entropy.filter(|_| is_megatron).unwrap_or(CrossEntropy::Native),
            compile: is_megatron || is_on(options.compile, true),
        };
        job.check(model, options.layout.is_some()).map(|()| job)
    }

    pub fn is_megatron(&self) -> bool {
        self.framework == Framework::Megatron
    }

    /// The stages of the pipeline.
    pub fn stages(&self) -> u32 {
        self.pipeline_parallel * self.chunks
    }

    /// The tokens of a microbatch on one context-parallel rank.
    pub fn local_tokens(&self) -> u64 {
        u64::from(self.microbatch_size) * u64::from(self.tokens / self.context_parallel)
    }

    /// The tokens that one GPU holds between blocks, which sequence parallelism divides further.
    pub fn own_tokens(&self) -> u64 {
        self.local_tokens() / if self.sequence_parallel { self.tensor_parallel.into() } else { 1 }
    }

    pub fn tensor_ranks(&self) -> Ranks {
        Ranks { size: self.tensor_parallel, stride: 1 }
    }

    /// The GPUs that hold the same dense weights, or shards of them.
    pub fn dense_replicas(&self) -> Ranks {
        Ranks { size: self.data_parallel * self.context_parallel, stride: self.tensor_parallel }
    }

    /// The GPUs that hold the same experts.
    pub fn expert_replicas(&self) -> Ranks {
        let stride = self.expert_tensor_parallel * self.expert_parallel;
        Ranks { size: self.gpus / self.pipeline_parallel / stride, stride }
    }

    /// Whether weights are sharded between uses. The stages of a pipeline stay gathered for the whole step.
    pub fn gathers_for_each_microbatch(&self) -> bool {
        self.sharding == Sharding::Full && self.stages() == 1
    }

    /// Those of `replicas` that divide one copy of what is sharded.
    pub fn shards(&self, replicas: Ranks) -> Ranks {
        let size = if self.sharding == Sharding::None { 1 } else { replicas.size.div_ceil(self.replicate) };
        Ranks { size, ..replicas }
    }
}

fn usual_modules(model: &Architecture) -> Vec<RecomputeModule> {
    use RecomputeModule::{CoreAttention, LatentUpProjection, MoeActivation, Norm};
    match (model.has_experts(), model.attention.latent) {
        (false, _) => vec![CoreAttention],
        (true, None) => vec![Norm, MoeActivation],
        (true, Some(_)) => vec![Norm, MoeActivation, LatentUpProjection],
    }
}
