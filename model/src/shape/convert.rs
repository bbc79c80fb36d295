//! Between a [`ModelShape`] and an [`Architecture`].

use serde_json::Value;

use super::{LayerFamily, ModelError, ModelShape};
use crate::architecture::{Architecture, Attention, LayerKind, Mlp};

impl ModelShape {
    /// The sizes in a `config.json`, as [`Architecture::from_any_config`] reads it.
    pub fn from_config(name: &str, text: &str) -> Result<Self, ModelError> {
        Architecture::from_any_config(name, text).map(|model| Self::from(&model))
    }
}

impl Architecture {
    /// As [`Self::from_config`], but a config with no `model_type` is read as a dense GPT or Llama.
    pub fn from_any_config(name: &str, text: &str) -> Result<Self, ModelError> {
        let is_untyped =
            |file: Value| ["/model_type", "/text_config/model_type"].iter().all(|at| file.pointer(at).is_none());
        if !serde_json::from_str(text).is_ok_and(is_untyped) {
            return Self::from_config(name, text).map_err(|error| ModelError(error.0));
        }
        let ModelShape {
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
            ..
        } = ModelShape::from_untyped_config(name, text)?;
        let is_gpt = architecture == LayerFamily::Gpt;
        Ok(Self {
            name,
            hidden,
            vocabulary,
            tokens: sequence,
            learned_positions: 0,
            tied_embeddings,
            norm_bias: is_gpt,
            norms_per_layer: 2,
            hidden_dropout: false,
            attention: Attention {
                heads,
                kv_heads,
                head_dim,
                latent: None,
                rotary: !is_gpt,
                qk_norm: false,
                qkv_bias: is_gpt,
                output_bias: is_gpt,
                dropout: false,
            },
            mlp: Mlp { width: ffn, gated: !is_gpt, bias: is_gpt },
            experts: None,
            layers: vec![LayerKind::default(); layers as usize],
            multi_token_heads: 0,
        })
    }
}

impl From<&Architecture> for ModelShape {
    fn from(model: &Architecture) -> Self {
        let is_dense = !model.has_experts() && model.attention.latent.is_none();
        // Megatron pads GPT-3's 50,257 rows to a multiple of 128.
        let padding = if model.name.starts_with("gpt3-") { 128 } else { 1 };
        Self {
            name: model.name.clone(),
            architecture: if model.mlp.gated { LayerFamily::Llama } else { LayerFamily::Gpt },
            layers: model.layers.len() as u32,
            hidden: model.hidden,
            ffn: model.mlp.width,
            heads: model.attention.heads,
            kv_heads: model.attention.kv_heads,
            head_dim: model.attention.head_dim,
            vocabulary: model.vocabulary.next_multiple_of(padding),
            sequence: model.tokens,
            tied_embeddings: model.tied_embeddings,
            other_layer: (!is_dense).then(|| model.mean_layer_parameters()),
        }
    }
}
