//! Counting a model's parameters and FLOPs.

use super::{Architecture, Attention, LayerKind, Mask};

impl Architecture {
    /// All parameters of the text model, without padding and without multi-token heads.
    pub fn parameters(&self) -> u64 {
        self.count(self.experts.map_or(0, |experts| experts.count))
    }

    /// Those that one token uses.
    pub fn active_parameters(&self) -> u64 {
        self.count(self.experts.map_or(0, |experts| experts.top_k))
    }

    /// The FLOPs of a token's forward and backward, as Megatron counts them: products and attention only, causal
    /// attention as half of full attention, and no recomputation. A window counts only the keys inside it.
    pub fn flops_per_token(&self, tokens: u32) -> f64 {
        let hidden = f64::from(self.hidden);
        let head = hidden * f64::from(self.vocabulary);
        let scores = f64::from(self.attention.heads) * f64::from(self.attention.head_dim + self.attention.value_dim());
        let layer = |kind: &LayerKind| {
            let routed = self.experts.map_or(0, |experts| experts.top_k);
            let matrices = self.attention_matrices() + self.mlp_matrices(*kind, routed);
            matrices as f64 + scores * kind.mask.mean_keys(tokens)
        };
        let multi_token_head = self.layers.last().map_or(0.0, layer) + head + 2.0 * hidden * hidden;
        6.0 * (self.layers.iter().map(layer).sum::<f64>() + head + f64::from(self.multi_token_heads) * multi_token_head)
    }

    /// Those of a layer, as a mean over the layers.
    pub fn mean_layer_parameters(&self) -> u64 {
        self.count_in_layers(self.experts.map_or(0, |experts| experts.count)) / self.layers.len() as u64
    }

    fn count(&self, routed: u32) -> u64 {
        let tables = u64::from(self.vocabulary) * (2 - u64::from(self.tied_embeddings));
        let rows = tables + u64::from(self.learned_positions) + 1 + u64::from(self.norm_bias);
        self.count_in_layers(routed) + rows * u64::from(self.hidden)
    }

    fn count_in_layers(&self, routed: u32) -> u64 {
        let norms = u64::from(self.hidden * self.norms_per_layer) * (1 + u64::from(self.norm_bias));
        let common = self.attention_matrices() + self.attention_vectors() + norms;
        self.layers.iter().map(|kind| common + self.mlp_matrices(*kind, routed) + self.mlp_vectors(*kind, routed)).sum()
    }

    fn attention_matrices(&self) -> u64 {
        let Attention { heads, kv_heads, head_dim, latent, .. } = self.attention;
        let [hidden, heads, kv_heads, head_dim] = [self.hidden, heads, kv_heads, head_dim].map(u64::from);
        let Some(latent) = latent else { return 2 * hidden * head_dim * (heads + kv_heads) };
        let [kv_rank, rotary_dim, value_dim] = [latent.kv_rank, latent.rotary_dim, latent.value_dim].map(u64::from);
        let queries = match latent.query_rank {
            Some(rank) => u64::from(rank) * (hidden + heads * head_dim),
            None => hidden * heads * head_dim,
        };
        let keys_and_values = hidden * (kv_rank + rotary_dim) + kv_rank * heads * (head_dim - rotary_dim + value_dim);
        queries + keys_and_values + heads * value_dim * hidden
    }

    /// Biases, and the weights of norms inside attention.
    fn attention_vectors(&self) -> u64 {
        let Attention { heads, kv_heads, head_dim, latent, qk_norm, qkv_bias, output_bias, .. } = self.attention;
        let inner = match latent {
            Some(latent) => latent.kv_rank + latent.query_rank.unwrap_or(0),
            None => u32::from(qkv_bias) * (heads + 2 * kv_heads) * head_dim + u32::from(qk_norm) * 2 * head_dim,
        };
        u64::from(inner + u32::from(output_bias) * self.hidden)
    }

    fn mlp_matrices(&self, kind: LayerKind, routed: u32) -> u64 {
        let router = self.experts.filter(|_| kind.has_experts).map_or(0, |experts| experts.count);
        u64::from(self.hidden) * (u64::from(self.mlp.inputs() + 1) * self.mlp_width(kind, routed) + u64::from(router))
    }

    fn mlp_vectors(&self, kind: LayerKind, routed: u32) -> u64 {
        let outputs = u64::from(self.hidden) * u64::from(if kind.has_experts { routed } else { 1 });
        u64::from(self.mlp.bias) * (u64::from(self.mlp.inputs()) * self.mlp_width(kind, routed) + outputs)
    }

    /// The width of a layer's MLP, or of its shared experts and `routed` others.
    fn mlp_width(&self, kind: LayerKind, routed: u32) -> u64 {
        match self.experts.filter(|_| kind.has_experts) {
            Some(experts) => u64::from(experts.width) * u64::from(routed) + u64::from(experts.shared_width),
            None => self.mlp.width.into(),
        }
    }
}

impl Mask {
    /// How many keys a query attends to, on average over a sequence of `tokens`.
    pub fn mean_keys(self, tokens: u32) -> f64 {
        match self {
            Self::Window(window) if window < tokens => {
                f64::from(window) * (1.0 - f64::from(window) / (2.0 * f64::from(tokens)))
            }
            Self::Chunk(chunk) => f64::from(chunk.min(tokens)) / 2.0,
            _ => f64::from(tokens) / 2.0,
        }
    }
}
