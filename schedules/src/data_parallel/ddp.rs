//! PyTorch's `DistributedDataParallel`: buckets of gradients are all-reduced during the backward pass.
//!
//! ```text
//! compute     F0 F1 F2 F3 B3 B2 B1 B0       update
//! all-reduce                 b0    b1 ..b2..
//! ```

use debubble_sim::internal::Payload;
use debubble_sim::{Bytes, Collective, Op, Program, ProgramBuilder};

use super::script::{Script, check_size};
use super::{DataParallelError, Layer, layers};

const STREAM: &str = "all-reduce";

/// Data parallelism with replicated weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ddp {
    /// How many replicas there are.
    pub workers: u32,
    /// How many microbatches accumulate their gradients. Only the last one communicates, as under `no_sync`.
    pub microbatches: u32,
    /// The size at which a bucket is closed. As in PyTorch, `None` is 1 MiB for the first and 25 MiB for the rest.
    pub bucket_size: Option<Bytes>,
}

/// Gradients that are all-reduced together.
#[derive(Default)]
struct Bucket {
    size: Bytes,
    /// The layer whose backward completes it.
    last_layer: usize,
    /// The lowest and the highest layer whose last gradient it takes.
    finishes: Option<(u32, u32)>,
}

impl Ddp {
    /// One microbatch on each of `workers`, with PyTorch's bucket sizes.
    pub fn new(workers: u32) -> Self {
        Self { workers, microbatches: 1, bucket_size: None }
    }

    /// The size of each bucket, in the order of their all-reduces.
    pub fn bucket_sizes(&self, layers: &[Layer]) -> Vec<Bytes> {
        self.buckets(layers).iter().map(|bucket| bucket.size).collect()
    }

    /// Tensors fill buckets in the reverse order of their definition, and are never split.
    fn buckets(&self, layers: &[Layer]) -> Vec<Bucket> {
        let mut buckets: Vec<Bucket> = Vec::new();
        for (last_layer, layer) in layers.iter().enumerate().rev() {
            for (tensor, &size) in layer.gradients.iter().enumerate().rev() {
                let full = self.bucket_size.unwrap_or(Bytes(if buckets.len() == 1 { 1 << 20 } else { 25 << 20 }));
                let mut open = buckets.pop_if(|open| open.size < full).unwrap_or_default();
                (open.size, open.last_layer) = (open.size + size, last_layer);
                if tensor == 0 {
                    open.finishes.get_or_insert((0, last_layer as u32)).0 = last_layer as u32;
                }
                buckets.push(open);
            }
        }
        buckets
    }

    /// One training step of a model.
    pub fn to_program(&self, layers: &[Layer]) -> Result<Program, DataParallelError> {
        let builder = ProgramBuilder::new(self.workers as usize)?;
        let buckets = self.buckets(layers);
        let passes = (2 * layers.len() as u64).saturating_mul(self.microbatches.into());
        check_size(&[self.workers.into(), passes.saturating_add(3 * buckets.len() as u64)])?;
        let mut buckets = buckets.into_iter().zip(0..).peekable();

        let mut script = Script::default();
        for microbatch in 0..self.microbatches {
            let communicates = microbatch + 1 == self.microbatches && self.workers > 1;
            for (index, layer) in layers.iter().enumerate() {
                script.numbered(layer.forward_op(index), microbatch);
            }
            for (index, layer) in layers.iter().enumerate().rev() {
                script.numbered(layer.backward_op(index), microbatch);
                while let Some((bucket, number)) = buckets.next_if(|(next, _)| communicates && next.last_layer == index)
                {
                    script.follow(STREAM, "compute");
                    let payload = bucket.finishes.map(|(first, last)| Payload::gradients(first..=last));
                    let op = Op::collective(Collective::AllReduce, bucket.size.0).data("bucket ").carries(payload);
                    script.numbered(op.on(STREAM), number);
                }
            }
        }
        if let Some(update) = layers::update_op(layers, 1) {
            script.follow("compute", STREAM);
            script.once(update);
        }
        script.run_on(builder, self.workers, layers::resident(layers, 1))
    }
}
