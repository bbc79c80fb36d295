//! Which jobs have the same parts, so that a search need describe and time them only once.

use std::hash::{Hash, Hasher};

use crate::job::{Job, Sharding};

/// A job without what its parts do not depend on.
#[derive(Clone, Debug, PartialEq)]
pub struct PartsKey {
    job: Job,
    paired_share: f64,
}

impl PartsKey {
    pub fn new(job: &Job) -> Self {
        let copies_shards = job.sharding == Sharding::Full || !job.is_megatron();
        let plain = Job {
            pipeline_parallel: if copies_shards { job.pipeline_parallel } else { job.pipeline_parallel.min(2) },
            chunks: if copies_shards { job.chunks.min(2) } else { 0 },
            microbatches: if copies_shards { job.microbatches.min(2) } else { 0 },
            data_parallel: 0,
            global_batch: 0,
            ..job.clone()
        };
        Self { job: plain, paired_share: job.paired_share() }
    }
}

// A job's numbers are never NaN.
impl Eq for PartsKey {}

/// It covers what a search varies.
impl Hash for PartsKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let job = &self.job;
        (job.tensor_parallel, job.context_parallel, job.expert_parallel, job.expert_tensor_parallel).hash(state);
        (job.gpus, job.pipeline_parallel, job.microbatch_size, job.sharding, job.recompute).hash(state);
        (job.tp_overlap, job.dispatcher, self.paired_share.to_bits()).hash(state);
    }
}
