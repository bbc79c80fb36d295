//! torchtitan names a model by a name and a flavor, and never by its shapes.

use debubble_model::architecture::{Architecture, Mask};

use crate::arguments::Arguments;
use crate::write::is_same_model;

/// Each name and flavor, with the preset that it is or that it changes.
const FLAVORS: [(&str, &str, &str); 21] = [
    ("llama3", "debugmodel", "llama3-8b"),
    ("llama3", "8B", "llama3-8b"),
    ("llama3", "70B", "llama3-70b"),
    ("llama3", "405B", "llama3-405b"),
    ("llama4", "17bx16e", "llama4-scout"),
    ("llama4", "17bx128e", "llama4-maverick"),
    ("llama4", "17bx16e_irope", "llama4-scout"),
    ("llama4", "17bx128e_irope", "llama4-maverick"),
    ("qwen3", "0.6B", "qwen3-8b"),
    ("qwen3", "1.7B", "qwen3-8b"),
    ("qwen3", "4B", "qwen3-8b"),
    ("qwen3", "8B", "qwen3-8b"),
    ("qwen3", "14B", "qwen3-8b"),
    ("qwen3", "32B", "qwen3-32b"),
    ("qwen3", "30B-A3B", "qwen3-30b-a3b"),
    ("qwen3", "235B-A22B", "qwen3-235b-a22b"),
    ("deepseek_v3", "16B", "deepseek-v2-lite"),
    ("deepseek_v3", "671B", "deepseek-v3"),
    ("gpt_oss", "20b", "gpt-oss-20b"),
    ("gpt_oss", "120b", "gpt-oss-120b"),
    ("deepseek_v3", "236B", "deepseek-v3"),
];

pub(super) fn read(settings: &Arguments<'_>) -> Option<Architecture> {
    let name = settings.text("model.name", "model").unwrap_or("llama3");
    let Some(flavor) = settings.text("model.flavor", "model") else {
        settings.fault("model", "model.flavor is not given");
        return None;
    };
    let plain = ["_flex", "_varlen"].iter().find_map(|kernel| flavor.strip_suffix(kernel));
    if plain.is_some() {
        settings.warn(format_args!("the flavor {flavor} masks attention by document, which is not modelled"));
    }
    let found = FLAVORS.iter().find(|known| (known.0, known.1) == (name, plain.unwrap_or(flavor)));
    if found.is_none() {
        settings
            .fault("model", format_args!("the shapes of the model {name:?} in the flavor {flavor:?} are not known"));
    }
    found.map(|known| architecture(*known))
}

/// The name and flavor that have this model's shapes. torchtitan builds no multi-token heads.
pub(super) fn find(model: &Architecture) -> Option<(&'static str, &'static str)> {
    let model = Architecture { multi_token_heads: 0, ..model.clone() };
    FLAVORS.iter().find(|known| is_same_model(&architecture(**known), &model)).map(|known| (known.0, known.1))
}

fn architecture((name, flavor, preset): (&str, &str, &str)) -> Architecture {
    let mut model = Architecture::preset(preset).expect("a test builds every flavor");
    (model.name, model.multi_token_heads) = (format!("{name} {flavor}"), 0);
    let mut resize = |layers: usize, hidden, width, heads, tied| {
        model.layers.resize(layers, model.layers[model.layers.len() - 1]);
        (model.hidden, model.mlp.width, model.attention.heads, model.tied_embeddings) = (hidden, width, heads, tied);
    };
    match (name, flavor) {
        ("qwen3", "0.6B") => resize(28, 1024, 3072, 16, true),
        ("qwen3", "1.7B") => resize(28, 2048, 6144, 16, true),
        ("qwen3", "4B") => resize(36, 2560, 9728, 32, true),
        ("qwen3", "14B") => resize(40, 5120, 17408, 40, false),
        ("llama3", "debugmodel") => {
            resize(6, 256, 768, 16, false);
            (model.attention.kv_heads, model.attention.head_dim, model.vocabulary) = (16, 16, 2048);
        }
        ("deepseek_v3", "236B") => {
            resize(60, 5120, 12288, 128, false);
            model.vocabulary = 102_400;
            model.layers.iter_mut().skip(1).for_each(|layer| layer.has_experts = true);
            if let Some(experts) = &mut model.experts {
                (experts.count, experts.top_k, experts.groups) = (160, 6, Some((8, 3)));
                (experts.width, experts.shared_width) = (1536, 3072);
            }
        }
        ("llama4", "17bx16e" | "17bx128e") => model.layers.iter_mut().for_each(|layer| layer.mask = Mask::Causal),
        _ => {}
    }
    model
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flavor_has_about_the_parameters_of_its_name() {
        for known in FLAVORS {
            let model = architecture(known);
            model.check().unwrap();
            let billions = known.1.to_uppercase().split_once('B').and_then(|(size, _)| size.parse::<f64>().ok());
            let own = if known.0 == "llama4" { model.active_parameters() } else { model.parameters() };
            assert!(billions.is_none_or(|size| (own as f64 / 1e9 / size - 1.0).abs() < 0.06), "{known:?}: {own}");
        }
    }
}
