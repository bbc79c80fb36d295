//! The few sizes that key a table of layers. An [`Architecture`] says all the rest.

mod convert;
mod untyped_config;

use debubble_sim::Bytes;
use serde::{Deserialize, Serialize};

use crate::architecture::Architecture;

/// Weights and activations are bf16.
const ELEMENT_BYTES: u64 = 2;

/// The largest value of any size. It keeps every product below in range.
const LARGEST: u32 = 1 << 20;

/// A piece of a model that is measured on its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ModelPart {
    /// One transformer layer.
    #[default]
    Layer,
    /// The token embedding.
    Embedding,
    /// The last norm, the output projection and the loss.
    Head,
}

impl ModelPart {
    /// Its name in JSON and in messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Layer => "layer",
            Self::Embedding => "embedding",
            Self::Head => "head",
        }
    }
}

/// The family that a model's layers belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LayerFamily {
    /// LayerNorm, biases, and two feed-forward matrices with GELU between them.
    Gpt,
    /// RMSNorm, rotary positions, no biases, and three feed-forward matrices with SwiGLU.
    Llama,
}

/// The sizes of a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelShape {
    /// A preset's name, or what its file was called.
    pub name: String,
    /// The family of its layers.
    pub architecture: LayerFamily,
    /// Transformer layers.
    pub layers: u32,
    /// The width of the residual stream.
    pub hidden: u32,
    /// The inner width of the feed-forward block.
    pub ffn: u32,
    /// Query heads.
    pub heads: u32,
    /// Key-value heads. They divide the query heads.
    pub kv_heads: u32,
    /// The width of one head.
    pub head_dim: u32,
    /// Rows of the embedding.
    pub vocabulary: u32,
    /// The usual length of a training sequence.
    pub sequence: u32,
    /// Whether the head uses the embedding's weights.
    pub tied_embeddings: bool,
    /// With experts or latent attention, which the sizes above do not describe: the parameters of the mean layer.
    #[serde(skip)]
    pub other_layer: Option<u64>,
}

/// A model that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(String);

impl ModelShape {
    /// The sizes of one of [`Architecture::preset_names`].
    pub fn preset(name: &str) -> Result<Self, ModelError> {
        Architecture::preset(name).map(|model| Self::from(&model)).map_err(|error| ModelError(error.0))
    }

    /// Refuses a model whose layers the GPU backend cannot build.
    pub fn check_is_dense(&self) -> Result<(), ModelError> {
        let advice = "only dense layers with ordinary attention can be run whole; `debubble profile` with no model \
                      measures operators, which time any model";
        self.other_layer
            .map_or(Ok(()), |_| Err(ModelError(format!("{} has experts or latent attention, and {advice}", self.name))))
    }

    pub(super) fn check(&self) -> Result<(), ModelError> {
        let Self { layers, hidden, ffn, heads, kv_heads, head_dim, vocabulary, sequence, .. } = *self;
        let sizes = [layers, hidden, ffn, heads, kv_heads, heads.saturating_mul(head_dim), vocabulary, sequence];
        if sizes.iter().any(|size| !(1..=LARGEST).contains(size)) {
            return Err(ModelError(format!("each size of a model must be between 1 and the limit of {LARGEST}")));
        }
        if !heads.is_multiple_of(kv_heads) {
            return Err(ModelError(format!("{kv_heads} key-value heads do not divide {heads} attention heads")));
        }
        Ok(())
    }

    /// Refuses a count of GPUs that cannot share a layer. Key-value heads may be repeated.
    pub fn check_tensor_parallel(&self, gpus: u32) -> Result<(), ModelError> {
        let Self { name, heads, kv_heads, .. } = self;
        if heads.is_multiple_of(gpus) && (kv_heads.is_multiple_of(gpus) || gpus.is_multiple_of(*kv_heads)) {
            return Ok(());
        }
        Err(ModelError(format!(
            "{gpus} tensor-parallel GPUs cannot share the {heads} attention heads and {kv_heads} key-value heads of {name}"
        )))
    }

    /// Whether a measurement of `part` holds for both models.
    pub fn has_same(&self, part: ModelPart, other: &Self) -> bool {
        let sizes = |shape: &Self| match part {
            ModelPart::Layer => [shape.hidden, shape.ffn, shape.heads, shape.kv_heads, shape.head_dim],
            ModelPart::Embedding | ModelPart::Head => [shape.hidden, shape.vocabulary, 0, 0, 0],
        };
        let is_described = |shape: &Self| shape.other_layer.is_none() || part != ModelPart::Layer;
        self.architecture == other.architecture
            && is_described(self)
            && is_described(other)
            && sizes(self) == sizes(other)
    }

    /// The parameters of one part. A tied head counts the embedding's weights again.
    pub fn parameters(&self, part: ModelPart) -> u64 {
        let [hidden, ffn, queries, keys] = self.widths();
        let is_gpt = self.architecture == LayerFamily::Gpt;
        let norm = if is_gpt { 2 * hidden } else { hidden };
        let attention = 2 * hidden * (queries + keys);
        match part {
            ModelPart::Layer if self.other_layer.is_some() => self.other_layer.unwrap_or(0),
            ModelPart::Layer if is_gpt => {
                attention + 2 * hidden * ffn + 2 * norm + (queries + 2 * keys + ffn + 2 * hidden)
            }
            ModelPart::Layer => attention + 3 * hidden * ffn + 2 * norm,
            ModelPart::Embedding => u64::from(self.vocabulary) * hidden,
            ModelPart::Head => u64::from(self.vocabulary) * hidden + norm,
        }
    }

    /// The size of what one layer hands to the next for so many tokens.
    pub fn message_bytes(&self, tokens: u64) -> Bytes {
        Bytes(u64::from(self.hidden) * ELEMENT_BYTES) * tokens
    }

    /// An estimate of what a part's forward keeps on each of `gpus`, with fused attention, sequence
    /// parallelism and no recomputation.
    pub fn activation_bytes(&self, part: ModelPart, tokens: u64, gpus: u32) -> Bytes {
        let [hidden, ffn, queries, keys] = self.widths();
        let inner_tensors = if self.architecture == LayerFamily::Gpt { 2 } else { 4 };
        // The input and output of each norm, and the input of everything else.
        let elements = match part {
            ModelPart::Layer => 4 * hidden + 2 * (queries + keys) + inner_tensors * ffn,
            ModelPart::Embedding => 0,
            ModelPart::Head => 2 * hidden + u64::from(self.vocabulary),
        };
        Bytes(elements * ELEMENT_BYTES) * tokens / u64::from(gpus.max(1))
    }

    /// Hidden, feed-forward, all query heads, all key heads.
    fn widths(&self) -> [u64; 4] {
        [self.hidden, self.ffn, self.heads * self.head_dim, self.kv_heads * self.head_dim].map(u64::from)
    }
}
