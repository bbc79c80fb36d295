//! The model that Megatron's arguments describe.

use debubble_model::architecture::{
    Architecture, Attention, Experts, LatentAttention, LayerKind, MOST_LAYERS, Mask, Mlp,
};

use super::pattern;
use crate::arguments::{Arguments, Override};

const MODEL: Override = "model";

/// What cannot be read is a fault of `arguments`, and gets a stand-in.
pub(super) fn read(name: &str, arguments: &Arguments<'_>, vocabulary: Option<u32>) -> Architecture {
    let (is_on, number) = (|name| arguments.switch(name, MODEL), |name| arguments.number(name, MODEL));
    let [layers, hidden, heads] =
        ["num-layers", "hidden-size", "num-attention-heads"].map(|name| arguments.needed(name, MODEL).unwrap_or(1));
    let (is_swiglu, bias) = (is_on("swiglu"), !is_on("disable-bias-linear"));
    let usual_width = if is_swiglu { hidden.saturating_mul(8) / 3 / 64 * 64 } else { hidden.saturating_mul(4) };
    let mlp =
        Mlp { width: number("ffn-hidden-size").unwrap_or(usual_width), gated: is_swiglu || is_on("quick-geglu"), bias };
    let positions = match arguments.text("position-embedding-type", MODEL) {
        _ if is_on("use-rotary-position-embeddings") => "rope",
        _ if is_on("no-position-embedding") => "none",
        named => named.unwrap_or("learned_absolute"),
    };
    let is_learned = positions == "learned_absolute";
    let experts = experts(arguments, mlp.width);
    Architecture {
        name: name.rsplit(['/', '\\']).next().unwrap_or(name).into(),
        hidden,
        vocabulary: vocabulary.or_else(|| own_vocabulary(arguments)).unwrap_or(1),
        tokens: arguments.number("seq-length", "tokens").unwrap_or(1),
        learned_positions: if is_learned { arguments.needed("max-position-embeddings", MODEL).unwrap_or(0) } else { 0 },
        tied_embeddings: !is_on("untie-embeddings-and-output-weights"),
        norm_bias: arguments.text("normalization", MODEL) != Some("RMSNorm"),
        norms_per_layer: 2,
        hidden_dropout: has_dropout(arguments, "hidden-dropout"),
        attention: attention(arguments, [hidden, heads], ["rope", "yarn", "mrope"].contains(&positions), bias),
        mlp,
        experts,
        layers: kinds(arguments, layers, experts.is_some()),
        multi_token_heads: arguments.count("mtp-num-layers", MODEL).unwrap_or(0),
    }
}

fn has_dropout(arguments: &Arguments<'_>, name: &'static str) -> bool {
    arguments.parsed(name, MODEL, "a number").unwrap_or(0.1) > 0.0
}

fn own_vocabulary(arguments: &Arguments<'_>) -> Option<u32> {
    if let Some(name) = ["vocab-size", "padded-vocab-size"].into_iter().find(|name| arguments.has(name)) {
        return arguments.number(name, MODEL);
    }
    let is_gpt2 =
        arguments.peek("tokenizer-type").map_or(arguments.has("merge-file"), |kind| kind == "GPT2BPETokenizer");
    if !is_gpt2 {
        arguments.fault(MODEL, "the size of the vocabulary is only in the tokenizer, so --vocab-size is needed");
    }
    is_gpt2.then_some(50_257)
}

fn attention(arguments: &Arguments<'_>, [hidden, heads]: [u32; 2], rotary: bool, bias: bool) -> Attention {
    let (is_on, number) = (|name| arguments.switch(name, MODEL), |name| arguments.number(name, MODEL));
    let latent = is_on("multi-latent-attention").then(|| LatentAttention {
        query_rank: number("q-lora-rank"),
        kv_rank: number("kv-lora-rank").unwrap_or(32),
        rotary_dim: number("qk-pos-emb-head-dim").unwrap_or(64),
        value_dim: number("v-head-dim").unwrap_or(128),
    });
    let is_grouped = is_on("group-query-attention") && latent.is_none();
    if !is_grouped
        && arguments.peek("num-query-groups").is_some_and(|groups| groups != "1" && groups != heads.to_string())
    {
        arguments
            .warn("Megatron ignores --num-query-groups without --group-query-attention, and so does the prediction");
    }
    Attention {
        heads,
        kv_heads: if is_grouped { number("num-query-groups").unwrap_or(1) } else { heads },
        head_dim: match latent {
            Some(latent) => number("qk-head-dim").unwrap_or(128).saturating_add(latent.rotary_dim),
            None => number("kv-channels").unwrap_or(hidden / heads),
        },
        latent,
        rotary: rotary || latent.is_some(),
        // Latent attention always has its norms.
        qk_norm: (is_on("qk-layernorm") || is_on("qk-l2-norm")) && latent.is_none(),
        qkv_bias: (bias || is_on("add-qkv-bias")) && latent.is_none(),
        output_bias: bias,
        dropout: has_dropout(arguments, "attention-dropout"),
    }
}

fn experts(arguments: &Arguments<'_>, dense_width: u32) -> Option<Experts> {
    let number = |name| arguments.number(name, MODEL);
    Some(Experts {
        count: arguments.count("num-experts", MODEL).filter(|count| *count > 0)?,
        top_k: number("moe-router-topk").unwrap_or(2),
        width: number("moe-ffn-hidden-size").unwrap_or(dense_width),
        shared_width: arguments.count("moe-shared-expert-intermediate-size", MODEL).unwrap_or(0),
        groups: number("moe-router-num-groups").zip(number("moe-router-group-topk")),
    })
}

fn kinds(arguments: &Arguments<'_>, layers: u32, has_experts: bool) -> Vec<LayerKind> {
    // One more than the limit is enough for the model's own check to refuse it.
    let layers = layers.min(MOST_LAYERS + 1) as usize;
    let chosen = |name, every: fn(usize, usize) -> bool| {
        let text = arguments.text(name, MODEL)?;
        let read = pattern::layers(text, layers, every);
        read.map_err(|cause| arguments.fault(MODEL, format_args!("--{name} {text}: {cause}"))).ok()
    };
    let with_experts = has_experts.then(|| chosen("moe-layer-freq", |layer, period| layer % period == 0)).flatten();
    let window = window(arguments);
    let with_window = window.and_then(|_| chosen("window-attn-skip-freq", |layer, period| (layer + 1) % period != 0));
    let is_in = |chosen: &Option<Vec<bool>>, layer: usize| chosen.as_ref().is_none_or(|chosen| chosen[layer]);
    let kind = |layer| LayerKind {
        mask: window.filter(|_| is_in(&with_window, layer)).map_or(Mask::Causal, Mask::Window),
        has_experts: has_experts && is_in(&with_experts, layer),
    };
    (0..layers).map(kind).collect()
}

/// Megatron gives the keys before and after the query's own.
fn window(arguments: &Arguments<'_>) -> Option<u32> {
    let sides = arguments.list("window-size", MODEL)?;
    match sides.first().map(|before| before.parse::<i32>()) {
        Some(Ok(before)) if sides.len() == 2 => u32::try_from(before).ok().map(|before| before + 1),
        _ => {
            arguments.fault(MODEL, "--window-size must be two whole numbers, such as 127,0");
            None
        }
    }
}
