//! The sizes of a dense, decoder-only transformer.

mod hugging_face;

use debubble_sim::Bytes;
use debubble_sim::internal::did_you_mean;
use serde::{Deserialize, Serialize};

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
}

/// A model that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(String);

/// Name, family, layers, hidden, feed-forward, heads, key-value heads.
///
/// The GPT-3 sizes are those that TeraPipe and Megatron-LM train, in which the heads divide the width.
const PRESETS: [(&str, LayerFamily, [u32; 5]); 8] = [
    ("gpt3-1b", LayerFamily::Gpt, [24, 2048, 8192, 16, 16]),
    ("gpt3-2.7b", LayerFamily::Gpt, [32, 2560, 10240, 32, 32]),
    ("gpt3-6.7b", LayerFamily::Gpt, [32, 4096, 16384, 32, 32]),
    ("gpt3-13b", LayerFamily::Gpt, [40, 5120, 20480, 40, 40]),
    ("gpt3-175b", LayerFamily::Gpt, [96, 12288, 49152, 96, 96]),
    ("llama3-8b", LayerFamily::Llama, [32, 4096, 14336, 32, 8]),
    ("llama3-70b", LayerFamily::Llama, [80, 8192, 28672, 64, 8]),
    ("llama3-405b", LayerFamily::Llama, [126, 16384, 53248, 128, 8]),
];

impl ModelShape {
    /// The names of the presets.
    pub fn preset_names() -> impl Iterator<Item = &'static str> {
        PRESETS.iter().map(|(name, ..)| *name)
    }

    /// A preset. Letter case, dashes and underscores are free.
    pub fn preset(name: &str) -> Result<Self, ModelError> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let Some(&(name, architecture, [layers, hidden, ffn, heads, kv_heads])) =
            PRESETS.iter().find(|(known, ..)| plain(known) == plain(name))
        else {
            // A name on the Hugging Face hub holds a preset's, as `meta-llama/Meta-Llama-3-8B` does.
            let within = Self::preset_names().find(|known| plain(name).contains(&plain(known)));
            let hint = did_you_mean(within.unwrap_or(name), Self::preset_names());
            let names = Self::preset_names().collect::<Vec<_>>().join(", ");
            return Err(ModelError(format!("`{name}` is neither a file nor a preset{hint}\nThe presets are {names}.")));
        };
        // GPT-3's 50,257 rows are padded to a multiple of 128, as in Megatron-LM.
        let (vocabulary, sequence, tied_embeddings) = match architecture {
            LayerFamily::Gpt => (50_304, 2048, true),
            LayerFamily::Llama => (128_256, 8192, false),
        };
        let (name, head_dim) = (name.into(), hidden / heads);
        Ok(Self {
            name,
            architecture,
            layers,
            hidden,
            ffn,
            heads,
            kv_heads,
            head_dim,
            vocabulary,
            sequence,
            tied_embeddings,
        })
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
        self.architecture == other.architecture && sizes(self) == sizes(other)
    }

    /// The parameters of one part. A tied head counts the embedding's weights again.
    pub fn parameters(&self, part: ModelPart) -> u64 {
        let [hidden, ffn, queries, keys] = self.widths();
        let is_gpt = self.architecture == LayerFamily::Gpt;
        let norm = if is_gpt { 2 * hidden } else { hidden };
        let attention = 2 * hidden * (queries + keys);
        match part {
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
