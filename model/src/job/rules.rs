//! What Megatron and torchtitan refuse, and the limits of size.

use super::{ContextExchange, Dispatcher, Job, JobError, JobOptions, Recompute, RecomputeModule, Sharding};
use crate::architecture::{Architecture, Mask};

const MOST_GPUS: u32 = 1 << 20;
const MOST_TOKENS: u32 = 1 << 24;
/// Of any one kind of model parallelism, and of chunks.
const LARGEST_DEGREE: u32 = 4096;

/// Returns an error on `field` unless the condition holds. The message is only made if it is needed.
macro_rules! require {
    ($holds:expr, $field:literal, $($message:tt)*) => {
        if !$holds {
            return Err(JobError::new($field, format!($($message)*)));
        }
    };
}

/// Refuses a value that is past a limit of size, whatever the others are.
pub fn check_ranges(options: &JobOptions) -> Result<(), JobError> {
    let ranges = [
        ("gpus", options.gpus, MOST_GPUS),
        ("global_batch", options.global_batch, MOST_TOKENS),
        ("microbatch_size", options.microbatch_size, 1 << 16),
        ("tokens", options.tokens, MOST_TOKENS),
        ("tensor_parallel", options.tensor_parallel, LARGEST_DEGREE),
        ("context_parallel", options.context_parallel, LARGEST_DEGREE),
        ("expert_parallel", options.expert_parallel, LARGEST_DEGREE),
        ("expert_tensor_parallel", options.expert_tensor_parallel, LARGEST_DEGREE),
        ("pipeline_parallel", options.pipeline_parallel, LARGEST_DEGREE),
        ("chunks", options.chunks, LARGEST_DEGREE),
        ("replicate", options.replicate, MOST_GPUS),
        ("recompute_every", options.recompute_every, LARGEST_DEGREE),
    ];
    for (field, value, most) in ranges {
        if let Some(value) = value.filter(|value| !(1..=most).contains(value)) {
            return Err(JobError::new(field, format!("{value} is not between 1 and the limit of {most}")));
        }
    }
    let imbalance = options.routing_imbalance.unwrap_or(1.0);
    require!(
        (1.0..=64.0).contains(&imbalance),
        "routing_imbalance",
        "{imbalance} is not between 1, which is even, and 64"
    );
    require!(options.bucket_size != Some(0), "bucket_size", "a bucket needs at least one parameter");
    Ok(())
}

/// The GPUs and the data-parallel size. With no count given, the fewest that hold the model once.
pub(super) fn count_gpus(gpus: Option<u32>, dense: [u32; 3], experts: [u32; 2]) -> Result<(u32, u32), JobError> {
    let ([t, c, p], [et, e]) = (dense.map(u64::from), experts.map(u64::from));
    let (replica, expert_replica) = (t * c * p, et * e * p);
    let fewest = || (1..=et * e).map(|copies| copies * replica).find(|gpus| gpus.is_multiple_of(expert_replica));
    let gpus = gpus.map(u64::from).or_else(fewest).unwrap_or(replica);
    require!(gpus <= MOST_GPUS.into(), "gpus", "this layout needs {gpus} GPUs, over the limit of {MOST_GPUS}");
    require!(
        gpus.is_multiple_of(replica),
        "gpus",
        "{gpus} GPUs are not a multiple of tensor × context × pipeline parallel sizes, {t} × {c} × {p} = {replica}"
    );
    require!(
        gpus.is_multiple_of(expert_replica),
        "gpus",
        "{gpus} GPUs are not a multiple of expert-tensor × expert × pipeline parallel sizes, {et} × {e} × {p} = \
         {expert_replica}; the expert-tensor size defaults to the tensor-parallel size"
    );
    Ok((gpus as u32, (gpus / replica) as u32))
}

/// The global batch and the microbatches of one replica.
pub(super) fn count_microbatches(batch: Option<u32>, size: u32, replicas: u32) -> Result<(u32, u32), JobError> {
    let round = u64::from(size) * u64::from(replicas);
    let batch = batch.map_or(round, u64::from);
    require!(batch <= MOST_TOKENS.into(), "microbatch_size", "a batch of {batch} is over the limit of {MOST_TOKENS}");
    require!(
        batch.is_multiple_of(round),
        "global_batch",
        "a batch of {batch} is not a multiple of microbatch size × data-parallel size, {size} × {replicas} = {round}"
    );
    Ok((batch as u32, (batch / round) as u32))
}

impl Job {
    /// A layout may leave stages empty.
    pub(super) fn check(&self, model: &Architecture, has_layout: bool) -> Result<(), JobError> {
        self.check_tensor_parallel(model)?;
        self.check_sequence(model)?;
        self.check_experts(model)?;
        self.check_data_parallel()?;
        let (stages, layers) = (self.stages(), model.layers.len() as u32 + model.multi_token_heads);
        require!(
            has_layout || stages <= layers + 2,
            "pipeline_parallel",
            "{stages} stages are more than the {layers} layers, the embedding and the loss can fill"
        );
        Ok(())
    }

    fn check_tensor_parallel(&self, model: &Architecture) -> Result<(), JobError> {
        let (t, heads, kv_heads) = (self.tensor_parallel, model.attention.heads, model.attention.kv_heads);
        require!(heads.is_multiple_of(t), "tensor_parallel", "{t} does not divide the {heads} attention heads");
        require!(
            kv_heads.is_multiple_of(t) || self.is_megatron() && t.is_multiple_of(kv_heads),
            "tensor_parallel",
            "{t} does not divide the {kv_heads} key-value heads{}",
            if self.is_megatron() { ", and is not a multiple of them" } else { "" }
        );
        let has_dense_layers = model.layers.iter().any(|layer| !layer.has_experts);
        let width = model.mlp.width;
        require!(
            !has_dense_layers || width.is_multiple_of(t),
            "tensor_parallel",
            "{t} does not divide the MLP's width, {width}"
        );
        require!(self.sequence_parallel || !self.tp_overlap, "tp_overlap", "it needs sequence parallelism");
        Ok(())
    }

    fn check_sequence(&self, model: &Architecture) -> Result<(), JobError> {
        let (tokens, t, c) = (self.tokens, self.tensor_parallel, self.context_parallel);
        let in_microbatch = u64::from(tokens) * u64::from(self.microbatch_size);
        require!(
            in_microbatch <= MOST_TOKENS.into(),
            "microbatch_size",
            "{in_microbatch} tokens in a microbatch are over the limit of {MOST_TOKENS}"
        );
        require!(
            !self.sequence_parallel || tokens.is_multiple_of(t * c),
            "tokens",
            "sequence parallelism needs a multiple of tensor × context parallel sizes, {t} × {c}, and {tokens} is not one"
        );
        if c == 1 {
            return Ok(());
        }
        require!(
            tokens.is_multiple_of(2 * c),
            "tokens",
            "context parallelism needs a multiple of twice its size, 2 × {c}, and {tokens} is not one"
        );
        let (exchange, kv_heads) = (self.context_exchange, model.attention.kv_heads);
        require!(
            exchange != ContextExchange::AllToAll || kv_heads.is_multiple_of(t * c),
            "context_exchange",
            "a2a needs tensor × context parallel sizes, {t} × {c}, to divide the {kv_heads} key-value heads"
        );
        let has_ring = matches!(exchange, ContextExchange::Ring | ContextExchange::Hierarchical);
        require!(
            !has_ring || model.layers.iter().all(|layer| layer.mask == Mask::Causal),
            "context_exchange",
            "{exchange} cannot run sliding windows; use a2a or all_gather"
        );
        Ok(())
    }

    fn check_experts(&self, model: &Architecture) -> Result<(), JobError> {
        let (e, et, name) = (self.expert_parallel, self.expert_tensor_parallel, &model.name);
        let Some(experts) = model.experts.filter(|_| model.has_experts()) else {
            require!(e == 1, "expert_parallel", "{name} has no experts to divide among {e} GPUs");
            require!(!self.ep_overlap, "ep_overlap", "{name} has no experts");
            return Ok(());
        };
        let (count, width) = (experts.count, experts.width);
        require!(count.is_multiple_of(e), "expert_parallel", "{e} does not divide the {count} experts");
        require!(width.is_multiple_of(et), "expert_tensor_parallel", "{et} does not divide an expert's width, {width}");
        require!(
            self.tensor_parallel == 1 || self.sequence_parallel,
            "sequence_parallel",
            "experts with tensor parallelism need sequence parallelism"
        );
        if !self.ep_overlap {
            return Ok(());
        }
        require!(e > 1, "ep_overlap", "it needs expert parallelism");
        require!(self.dispatcher != Dispatcher::AllGather, "ep_overlap", "it needs the alltoall or deepep dispatcher");
        require!(
            self.pipeline_parallel == 1 || self.chunks > 1,
            "ep_overlap",
            "with pipeline parallelism it needs at least 2 chunks"
        );
        require!(
            self.recompute != Recompute::Full && !self.recompute_modules.contains(&RecomputeModule::Moe),
            "ep_overlap",
            "it cannot be used when whole layers, or `moe`, are recomputed"
        );
        require!(!self.shared_expert_overlap, "ep_overlap", "it cannot be used with shared-expert overlap");
        Ok(())
    }

    fn check_data_parallel(&self) -> Result<(), JobError> {
        require!(
            self.is_megatron() || self.sharding != Sharding::Optimizer,
            "sharding",
            "torchtitan shards everything or nothing; use full or none"
        );
        let (groups, replicas) = (self.replicate, self.dense_replicas().size);
        require!(replicas.is_multiple_of(groups), "replicate", "{groups} does not divide the {replicas} replicas");
        require!(
            !self.overlap_param_gather || self.overlap_grad_reduce && self.sharding != Sharding::None,
            "overlap_param_gather",
            "it needs an overlapped gradient reduction and a sharded optimizer"
        );
        Ok(())
    }
}
