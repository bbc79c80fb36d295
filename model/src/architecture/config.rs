//! A model's shapes from a Hugging Face `config.json`. Fields that play no part in them are passed over.

use debubble_sim::JsonError;
use debubble_sim::internal::misspelt_field;
use serde_json::{Map, Value};

use super::fields::Fields;
use super::{
    Architecture, ArchitectureError, Attention, Experts, LatentAttention, LayerKind, Mask, Mlp, check_layer_count,
};

type Read<T> = Result<T, ArchitectureError>;

/// Models accept far longer sequences than most of their training uses.
const LONGEST_DEFAULT_SEQUENCE: u32 = 8192;

impl Architecture {
    /// Reads a Hugging Face `config.json`. Of a multimodal model it takes the language model.
    pub fn from_config(name: &str, text: &str) -> Read<Self> {
        let file = JsonError::parse(text, text).map_err(|error| ArchitectureError(error.to_string()))?;
        Self::from_object(name, &file)
    }

    pub(super) fn from_object(name: &str, file: &Map<String, Value>) -> Read<Self> {
        let nested =
            ["text_config", "llm_config", "language_config"].iter().find_map(|key| file.get(*key)?.as_object());
        let config = nested.unwrap_or(file);
        let fields = Fields::new(&model_type(config, file)?.trim().to_lowercase(), config)?;
        fields.refuse_unsupported()?;
        // Transformers leaves out the defaults of a nested config, and never these of a whole one.
        if nested.is_none() {
            ["hidden", "layers", "heads"].into_iter().try_for_each(|name| fields.insist_on(name))?;
        }
        let (hidden, positions) = (fields.needed("hidden")?, fields.size("positions")?.unwrap_or(2048));
        let experts = experts(&fields)?;
        let architecture = Self {
            name: name.into(),
            hidden,
            vocabulary: fields.needed("vocabulary")?,
            tokens: positions.min(LONGEST_DEFAULT_SEQUENCE),
            learned_positions: if fields.flag("learned_positions")? { positions } else { 0 },
            tied_embeddings: fields.flag("tied")?,
            norm_bias: fields.flag("norm_bias")?,
            norms_per_layer: norms_per_layer(&fields)?,
            hidden_dropout: fields.is_positive("dropout")?,
            attention: attention(&fields, hidden)?,
            mlp: Mlp {
                width: fields.size("width")?.unwrap_or(hidden.saturating_mul(4)),
                gated: fields.flag("gated")?,
                bias: fields.flag("mlp_bias")?,
            },
            experts,
            layers: layers(&fields, experts.is_some())?,
            multi_token_heads: fields.count("multi_token_heads")?.unwrap_or(0),
        };
        architecture.check().map(|()| architecture)
    }
}

fn model_type<'a>(config: &'a Map<String, Value>, file: &'a Map<String, Value>) -> Read<&'a str> {
    let Some(found) = config.get("model_type").or(file.get("model_type")) else {
        let missing = "`model_type` is missing; is this a Hugging Face config.json of a language model?";
        return Err(ArchitectureError(misspelt_field("model_type", config.keys()).unwrap_or(missing.into())));
    };
    let wrong = || ArchitectureError(format!("`model_type` is {found}, and must be a name such as \"llama\""));
    found.as_str().ok_or_else(wrong)
}

fn norms_per_layer(fields: &Fields<'_>) -> Read<u32> {
    let shares_one = fields.flag("parallel_blocks")? && !fields.flag("new_decoder")?;
    Ok(fields.size("norms")?.unwrap_or(if shares_one { 1 } else { 2 }).min(4))
}

fn attention(fields: &Fields<'_>, hidden: u32) -> Read<Attention> {
    let heads = fields.needed("heads")?;
    let (latent, head_dim) = match fields.size("kv_rank")? {
        Some(kv_rank) => {
            let (query_rank, rotary_dim) = (fields.size("query_rank")?, fields.needed("rotary_dim")?);
            let latent = LatentAttention { query_rank, kv_rank, rotary_dim, value_dim: fields.needed("value_dim")? };
            (Some(latent), rotary_dim.saturating_add(fields.needed("unrotated_dim")?))
        }
        None => (None, fields.size("head_dim")?.unwrap_or(hidden / heads)),
    };
    // Falcon's first models state a count of key-value heads that they do not use.
    let has_one_kv_head = fields.flag("multi_query")? && !fields.flag("new_decoder")?;
    let kv_heads = match latent {
        Some(_) => heads,
        None if has_one_kv_head => 1,
        None => fields.size("kv_heads")?.unwrap_or(heads),
    };
    Ok(Attention {
        heads,
        kv_heads,
        head_dim,
        latent,
        rotary: !fields.flag("learned_positions")? && !fields.flag("alibi")?,
        qk_norm: fields.flag("qk_norm")?,
        qkv_bias: fields.flag("qkv_bias")?,
        output_bias: fields.flag("output_bias")?,
        dropout: fields.is_positive("attention_dropout")?,
    })
}

fn experts(fields: &Fields<'_>) -> Read<Option<Experts>> {
    let Some(count) = fields.count("experts")?.filter(|count| *count > 0) else { return Ok(None) };
    let width = fields.needed("expert_width")?;
    let shared_experts = fields.count("shared_experts")?.unwrap_or(0);
    Ok(Some(Experts {
        count,
        top_k: fields.needed("top_k")?,
        width,
        shared_width: fields.count("shared_width")?.unwrap_or(width.saturating_mul(shared_experts)),
        groups: fields.size("groups")?.zip(fields.size("chosen_groups")?).filter(|(groups, chosen)| groups != chosen),
    }))
}

fn layers(fields: &Fields<'_>, has_experts: bool) -> Read<Vec<LayerKind>> {
    let count = fields.needed("layers")?;
    check_layer_count(count)?;
    let kinds = masks(fields, count)?.into_iter().zip(expert_layers(fields, count)?);
    Ok(kinds.map(|(mask, is_sparse)| LayerKind { mask, has_experts: has_experts && is_sparse }).collect())
}

fn masks(fields: &Fields<'_>, layers: u32) -> Read<Vec<Mask>> {
    let local = match (fields.count("window")?.filter(|window| *window > 0), fields.size("chunk")?) {
        (Some(window), _) if fields.flag("use_window")? => Mask::Window(window),
        (_, Some(chunk)) => Mask::Chunk(chunk),
        _ => Mask::Causal,
    };
    if let Some(types) = fields.words_by_layer("layer_types", layers)? {
        let mask = |name: &&str| match *name {
            "full_attention" | "attention" => Ok(Mask::Causal),
            "sliding_attention" | "chunked_attention" => Ok(local),
            other => Err(ArchitectureError(format!("`layer_types` has {other:?}, which cannot be described"))),
        };
        return types[..layers as usize].iter().map(mask).collect();
    }
    let (first, period) = (fields.count("first_window_layer")?.unwrap_or(0), fields.size("full_attention_every")?);
    let is_local = |layer: u32| layer >= first && period.is_none_or(|period| !(layer + 1).is_multiple_of(period));
    Ok((0..layers).map(|layer| if is_local(layer) { local } else { Mask::Causal }).collect())
}

fn expert_layers(fields: &Fields<'_>, layers: u32) -> Read<Vec<bool>> {
    if let Some(types) = fields.words_by_layer("mlp_types", layers)? {
        return Ok(types.iter().map(|name| *name != "dense").collect());
    }
    if let Some(listed) = fields.numbers("expert_layers")? {
        return Ok((0..layers).map(|layer| listed.contains(&layer)).collect());
    }
    let (first, dense) = (fields.count("first_expert_layer")?.unwrap_or(0), fields.numbers("dense_layers")?);
    // Qwen and Llama 4 put the experts last in each period, and DeepSeek puts them first.
    let (last_of, first_of) =
        (fields.size("experts_last_of")?.unwrap_or(1), fields.size("experts_first_of")?.unwrap_or(1));
    let is_in_turn = |layer: u32| (layer + 1).is_multiple_of(last_of) && layer.is_multiple_of(first_of);
    let is_listed_dense = |layer| dense.as_ref().is_some_and(|dense| dense.contains(&layer));
    Ok((0..layers).map(|layer| layer >= first && is_in_turn(layer) && !is_listed_dense(layer)).collect())
}
