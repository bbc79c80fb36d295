//! What a decoder-only transformer is made of: the shapes of its attention, MLPs and experts, layer by layer.
//!
//! A new model family is one entry of `families.json`, which maps its `config.json` to these shapes.

mod config;
mod fields;
mod parameters;
mod presets;
#[cfg(test)]
mod tests;

/// The most layers of a model.
pub const MOST_LAYERS: u32 = 4096;
/// The largest width, count of heads or experts, and vocabulary. It keeps every product of sizes in range.
const LARGEST_SIZE: u32 = 1 << 20;

/// The shapes of a text model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Architecture {
    /// A preset's name, or what its file was called.
    pub name: String,
    pub hidden: u32,
    /// Rows of the embedding, before any padding.
    pub vocabulary: u32,
    /// The sequence length of a job that names none.
    pub tokens: u32,
    /// Rows of the table of learned positions. Zero with rotary positions or ALiBi.
    pub learned_positions: u32,
    pub tied_embeddings: bool,
    /// LayerNorm has a bias, and RMSNorm has none.
    pub norm_bias: bool,
    /// 2 as a rule, 4 with norms after the blocks too, and 1 where attention and MLP share one.
    pub norms_per_layer: u32,
    /// Whether the outputs of attention and MLP pass through dropout.
    pub hidden_dropout: bool,
    pub attention: Attention,
    /// The MLP of layers without experts. Experts share its gate and bias.
    pub mlp: Mlp,
    pub experts: Option<Experts>,
    pub layers: Vec<LayerKind>,
    /// Multi-token prediction modules. Each is one more layer of the last kind, and one more use of the head.
    pub multi_token_heads: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attention {
    pub heads: u32,
    pub kv_heads: u32,
    /// The width of a query or key head. With latent attention it includes the rotary part.
    pub head_dim: u32,
    pub latent: Option<LatentAttention>,
    pub rotary: bool,
    pub qk_norm: bool,
    pub qkv_bias: bool,
    pub output_bias: bool,
    /// Whether the scores pass through dropout.
    pub dropout: bool,
}

/// Multi-head latent attention (MLA).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LatentAttention {
    /// `None` projects the queries in one step.
    pub query_rank: Option<u32>,
    pub kv_rank: u32,
    /// The part of a query or key head that is rotated.
    pub rotary_dim: u32,
    pub value_dim: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mlp {
    pub width: u32,
    /// Three matrices, as in SwiGLU, and not two.
    pub gated: bool,
    pub bias: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Experts {
    /// Routed experts in a layer.
    pub count: u32,
    pub top_k: u32,
    pub width: u32,
    /// The width of all shared experts together. Zero if there are none.
    pub shared_width: u32,
    /// With group-limited routing: how many groups of experts there are, and how many of them a token may use.
    pub groups: Option<(u32, u32)>,
}

/// What differs between the layers of one model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LayerKind {
    pub mask: Mask,
    pub has_experts: bool,
}

/// Which earlier tokens a token attends to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mask {
    /// All of them.
    #[default]
    Causal,
    /// So many.
    Window(u32),
    /// Those in its own chunk of this length.
    Chunk(u32),
}

/// A model that cannot be described.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ArchitectureError(pub String);

impl Attention {
    /// The width of a value head.
    pub fn value_dim(&self) -> u32 {
        self.latent.map_or(self.head_dim, |latent| latent.value_dim)
    }
}

impl Mlp {
    /// How many matrices lead into the activation.
    pub fn inputs(&self) -> u32 {
        if self.gated { 2 } else { 1 }
    }
}

impl Architecture {
    /// Refuses shapes that no model can have.
    pub fn check(&self) -> Result<(), ArchitectureError> {
        let refuse = |message: String| Err(ArchitectureError(message));
        let Attention { heads, kv_heads, head_dim, latent, .. } = self.attention;
        let mut sizes = vec![
            ("the hidden size", self.hidden),
            ("the vocabulary", self.vocabulary),
            ("the MLP's width", self.mlp.width),
            ("the count of key-value heads", kv_heads),
            ("the width of all attention heads", heads.saturating_mul(head_dim)),
            ("the width of all value heads", heads.saturating_mul(self.attention.value_dim())),
        ];
        if let Some(LatentAttention { query_rank, kv_rank, .. }) = latent {
            sizes.extend([("the query rank", query_rank.unwrap_or(1)), ("the key-value rank", kv_rank)]);
        }
        if let Some(Experts { count, width, shared_width, .. }) = self.experts {
            sizes.extend([("the count of experts", count), ("an expert's width", width)]);
            sizes.push(("the shared experts' width", shared_width.max(1)));
        }
        if let Some((what, size)) = sizes.iter().find(|(_, size)| !(1..=LARGEST_SIZE).contains(size)) {
            return refuse(format!("{what} is {size}, and must be between 1 and the limit of {LARGEST_SIZE}"));
        }
        check_layer_count(self.layers.len().try_into().unwrap_or(u32::MAX))?;
        if self.multi_token_heads > 16 {
            return refuse(format!("{} multi-token heads are over the limit of 16", self.multi_token_heads));
        }
        if !heads.is_multiple_of(kv_heads) {
            return refuse(format!("{kv_heads} key-value heads do not divide {heads} attention heads"));
        }
        if latent.is_some_and(|latent| latent.rotary_dim >= head_dim) {
            return refuse("the rotary part of a latent attention head must be smaller than the head".into());
        }
        match self.experts {
            None if self.has_experts() => refuse("some layers have experts, and their count is not given".into()),
            Some(Experts { count, top_k, .. }) if !(1..=count).contains(&top_k) => {
                refuse(format!("a token cannot be routed to {top_k} of {count} experts"))
            }
            Some(Experts { count, width, .. }) if u64::from(count) * u64::from(width) > 1 << 28 => {
                refuse(format!("{count} experts of width {width} are over the limit of {} in all", 1 << 28))
            }
            Some(Experts { groups: Some((groups, chosen)), .. }) if !(1..=groups).contains(&chosen) => {
                refuse(format!("a token cannot be routed to {chosen} of {groups} groups of experts"))
            }
            _ => Ok(()),
        }
    }

    pub fn has_experts(&self) -> bool {
        self.layers.iter().any(|layer| layer.has_experts)
    }

    /// The same model cut or lengthened to `count` layers. Added layers continue the pattern of its second half.
    pub fn with_layers(mut self, count: u32) -> Result<Self, ArchitectureError> {
        check_layer_count(count)?;
        let (known, half) = (self.layers.len(), self.layers.len() / 2);
        let repeats = |period: &usize| (half.max(*period)..known).all(|at| self.layers[at] == self.layers[at - period]);
        let period = (1..known).find(repeats).unwrap_or(known);
        self.layers.truncate(count as usize);
        (known..count as usize).for_each(|at| self.layers.push(self.layers[at - period]));
        Ok(self)
    }

    /// The kinds of layer with their counts, the commonest first.
    pub fn kinds(&self) -> Vec<(LayerKind, u32)> {
        let mut kinds: Vec<(LayerKind, u32)> = Vec::new();
        for layer in &self.layers {
            match kinds.iter_mut().find(|(kind, _)| kind == layer) {
                Some((_, count)) => *count += 1,
                None => kinds.push((*layer, 1)),
            }
        }
        kinds.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        kinds
    }
}

fn check_layer_count(count: u32) -> Result<(), ArchitectureError> {
    if (1..=MOST_LAYERS).contains(&count) {
        return Ok(());
    }
    Err(ArchitectureError(format!(
        "the model has {count} layers, and must have between 1 and the limit of {MOST_LAYERS}"
    )))
}
