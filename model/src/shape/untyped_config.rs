//! A dense model's sizes from a `config.json` that has no `model_type`, as one written by hand may not.
//! Fields that we do not know are passed over.

use debubble_sim::JsonError;
use debubble_sim::internal::{closest, misspelt_field};
use serde_json::{Map, Value};

use super::{LayerFamily, ModelError, ModelShape};

/// Models accept far longer sequences than most of their training uses.
const LONGEST_DEFAULT_SEQUENCE: u32 = 8192;

impl ModelShape {
    /// Reads a Hugging Face `config.json`. Of a multimodal model it takes the language model.
    pub(super) fn from_untyped_config(name: &str, text: &str) -> Result<Self, ModelError> {
        let file: Map<String, Value> = JsonError::parse(text, text).map_err(|error| ModelError(error.to_string()))?;
        let language_model = ["text_config", "llm_config"].iter().find_map(|name| file.get(*name)?.as_object());
        let config = Config(language_model.unwrap_or(&file));
        config.refuse_other_kinds()?;
        let hidden = config.needed(&["hidden_size", "n_embd", "n_embed", "d_model"])?;
        let heads = config.needed(&["num_attention_heads", "n_head", "n_heads"])?;
        let architecture = config.architecture();
        let longest = config.number(&["max_position_embeddings", "n_positions", "max_seq_len", "seq_length"])?;
        let shape = Self {
            name: name.into(),
            architecture,
            layers: config.needed(&["num_hidden_layers", "n_layer", "n_layers", "num_layers"])?,
            hidden,
            ffn: config
                .number(&["intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"])?
                .unwrap_or(hidden.saturating_mul(4)),
            heads,
            kv_heads: config.key_value_heads(heads)?,
            head_dim: config.number(&["head_dim", "kv_channels"])?.unwrap_or(hidden / heads),
            vocabulary: config.needed(&["vocab_size"])?,
            sequence: longest.unwrap_or(2048).min(LONGEST_DEFAULT_SEQUENCE),
            tied_embeddings: config.flag("tie_word_embeddings")?.unwrap_or(architecture == LayerFamily::Gpt),
            other_layer: None,
        };
        shape.check().map(|()| shape)
    }
}

/// The fields of a `config.json`, each of which goes by several names.
struct Config<'a>(&'a Map<String, Value>);

impl Config<'_> {
    /// The first of `names` that has a value. A misspelt field would otherwise fall back to a default in silence.
    fn find<'n>(&self, names: &[&'n str]) -> Result<Option<(&'n str, &Value)>, ModelError> {
        match names.iter().find_map(|name| Some((*name, self.0.get(*name).filter(|value| !value.is_null())?))) {
            None => misspelt_field(names[0], self.0.keys()).map_or(Ok(None), |slip| Err(ModelError(slip))),
            found => Ok(found),
        }
    }

    fn number(&self, names: &[&str]) -> Result<Option<u32>, ModelError> {
        let Some((name, value)) = self.find(names)? else { return Ok(None) };
        match value.as_u64().map(u32::try_from) {
            Some(Ok(number @ 1..)) => Ok(Some(number)),
            _ => Err(ModelError(format!("`{name}` is {value}, and must be a whole number from 1 up"))),
        }
    }

    fn needed(&self, names: &[&str]) -> Result<u32, ModelError> {
        self.number(names)?.ok_or_else(|| {
            let wanted = names[0];
            ModelError(match closest(wanted, self.0.keys().map(String::as_str).filter(|name| *name != wanted)) {
                Some(found) => format!("`{wanted}` is missing; there is a `{found}`, did you mean `{wanted}`?"),
                None => format!("`{wanted}` is missing; is this a Hugging Face config.json of a language model?"),
            })
        })
    }

    fn flag(&self, name: &str) -> Result<Option<bool>, ModelError> {
        let wrong = |value| ModelError(format!("`{name}` is {value}, and must be true or false"));
        self.find(&[name])?.map(|(_, value)| value.as_bool().ok_or_else(|| wrong(value))).transpose()
    }

    fn key_value_heads(&self, heads: u32) -> Result<u32, ModelError> {
        // Falcon's first models state a count that they do not use.
        if self.flag("multi_query")? == Some(true) && self.flag("new_decoder_architecture")? != Some(true) {
            return Ok(1);
        }
        let names = ["num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv", "multi_query_group_num"];
        Ok(self.number(&names)?.unwrap_or(heads))
    }

    fn architecture(&self) -> LayerFamily {
        let activation = self.0.get("hidden_act").and_then(Value::as_str).map(str::to_lowercase);
        let is_gated = self.0.contains_key("rms_norm_eps") || matches!(activation.as_deref(), Some("silu" | "swiglu"));
        if is_gated { LayerFamily::Llama } else { LayerFamily::Gpt }
    }

    fn refuse_other_kinds(&self) -> Result<(), ModelError> {
        let is_set = |name: &&str| self.0.get(*name).is_some_and(|value| value == true || value.as_u64() > Some(1));
        let marks = [
            "num_local_experts",
            "num_experts",
            "moe_num_experts",
            "n_routed_experts",
            "kv_lora_rank",
            "is_encoder_decoder",
        ];
        marks.into_iter().find(is_set).map_or(Ok(()), |mark| {
            Err(ModelError(format!("it has `{mark}`, and so needs a `model_type` to say what its layers are")))
        })
    }
}
