//! The parts of a transformer, as one GPU of a tensor-parallel group runs them.
//!
//! The split is Megatron's, with sequence parallelism: a GPU has its share of the heads, of the
//! feed-forward width and of the vocabulary, and runs the norms and residual sums on its own share
//! of the rows. No collective runs. Where one would gather rows, the other GPUs' rows hold random values.
//!
//! A part owns all of its memory, for one microbatch of random data. Its passes overwrite none of
//! their inputs, so they can be repeated in any order.

mod embedding_head;
mod layer;
mod modules;
#[cfg(test)]
mod tests;

use debubble_model::hardware::Mask;
use debubble_model::{LayerFamily, ModelPart, ModelShape, PointKey};
use debubble_sim::Bytes;

use super::compute::{AttentionShape, ComputeStream, Result};
use super::grid::check_point;
use crate::cuda::GpuError;
use embedding_head::{Embedding, Head};
use layer::Layer;
use modules::Parameter;

/// A layer, the embedding or the head. Every pass only queues work, on the stream that built the part.
pub(crate) trait Part {
    /// F.
    fn forward(&self, compute: &ComputeStream) -> Result<()>;

    /// I. It includes the gradients of the norms' parameters, for which W would have to keep more memory.
    fn backward_input(&self, compute: &ComputeStream) -> Result<()>;

    /// W. It adds to fp32 gradients, as each microbatch of a step does.
    fn backward_weight(&self, compute: &ComputeStream) -> Result<()>;

    fn parameters(&self) -> Vec<&Parameter>;

    /// What F leaves for the backward, counting this GPU's own rows of what is gathered.
    fn activation(&self) -> Bytes;

    /// What I leaves for W, likewise.
    fn kept_for_weight(&self) -> Bytes;

    /// One step of Adam, which also clears the gradients.
    fn update(&self, compute: &ComputeStream) -> Result<()> {
        self.parameters().iter().try_for_each(|parameter| parameter.update(compute))
    }
}

/// Allocates the part that `key` names, and compiles its attention.
pub(crate) fn build_part(compute: &ComputeStream, model: &ModelShape, key: PointKey) -> Result<Box<dyn Part>> {
    check_point(model, key).map_err(|error| GpuError::failed("profiling", error))?;
    let shard = Shard::new(model, key);
    Ok(match key.part {
        ModelPart::Embedding => Box::new(Embedding::new(compute, &shard)?),
        ModelPart::Head => Box::new(Head::new(compute, &shard)?),
        _ => Box::new(Layer::new(compute, &shard)?),
    })
}

/// Gets the attention of the next layers ready. That takes about as long for many as for one.
pub(super) fn compile_ahead(compute: &ComputeStream, model: &ModelShape, upcoming: &[PointKey]) {
    let layers = upcoming.iter().filter(|key| key.part == ModelPart::Layer && check_point(model, **key).is_ok());
    compute.compile_ahead(layers.map(|key| Shard::new(model, *key).attention), 1);
}

/// One GPU's sizes.
#[derive(Clone, Copy, Debug)]
struct Shard {
    architecture: LayerFamily,
    attention: AttentionShape,
    gpus: usize,
    hidden: usize,
    ffn: usize,
    vocabulary: usize,
    /// The microbatch's tokens.
    rows: usize,
    /// How many of them, from the first, this GPU normalises.
    own_rows: usize,
}

impl Shard {
    fn new(model: &ModelShape, key: PointKey) -> Self {
        let [gpus, batch, tokens, context] =
            [key.tensor_parallel, key.batch, key.tokens, key.context].map(|size| size as usize);
        let share = |size: u32| (size as usize).div_ceil(gpus);
        let (heads, kv_heads, head_size) = (share(model.heads), share(model.kv_heads), model.head_dim as usize);
        Self {
            architecture: model.architecture,
            attention: AttentionShape {
                batch,
                tokens,
                context,
                heads,
                kv_heads,
                head_size,
                value_size: head_size,
                mask: Mask::Causal,
            },
            gpus,
            hidden: model.hidden as usize,
            ffn: share(model.ffn).next_multiple_of(8),
            // As Megatron pads it: an odd width would slow the product down.
            vocabulary: share(model.vocabulary).next_multiple_of(128),
            rows: batch * tokens,
            own_rows: (batch * tokens).div_ceil(gpus),
        }
    }

    fn has_biases(&self) -> bool {
        self.architecture == LayerFamily::Gpt
    }
}
