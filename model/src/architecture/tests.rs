use super::fields::model_types;
use super::*;

fn read(fields: &str) -> Result<Architecture, ArchitectureError> {
    let sizes = r#""hidden_size": 1024, "num_hidden_layers": 6, "num_attention_heads": 32"#;
    Architecture::from_config("test", &format!("{{{sizes}, {fields}}}"))
}

#[test]
fn presets_have_their_published_sizes() {
    let billions = [
        ("gpt3-175b", 174.6, 174.6),
        ("llama2-70b", 69.0, 69.0),
        ("llama3.2-3b", 3.2, 3.2),
        ("Llama-3.1-405B", 405.9, 405.9),
        ("llama4-maverick", 400.7, 17.2),
        ("mixtral-8x22b", 140.6, 39.2),
        ("nemotron4-340b", 341.0, 341.0),
        ("qwen3-30b", 30.5, 3.4),
        ("qwen3-235b", 235.1, 22.2),
        ("deepseek-v2-lite", 15.7, 2.7),
        ("deepseek-v3", 671.0, 37.6),
        ("kimi-k2", 1026.4, 32.9),
        ("gpt-oss-120b", 116.8, 5.7),
    ];
    for (name, total, active) in billions {
        let model = Architecture::preset(name).unwrap();
        let rounded = |count: u64| (count as f64 / 1e8).round() / 10.0;
        assert_eq!((rounded(model.parameters()), rounded(model.active_parameters())), (total, active), "{name}");
    }
    assert_eq!(Architecture::preset("llama3-8b").unwrap().parameters(), 8_030_261_248);
    Architecture::preset_names().for_each(|name| assert_eq!(Architecture::preset(name).unwrap().name, name));
}

#[test]
fn every_family_reads_a_nested_config_that_leaves_all_to_defaults() {
    for model_type in model_types() {
        let config = format!(r#"{{"text_config": {{"model_type": "{model_type}", "num_experts_per_tok": 2}}}}"#);
        assert!(Architecture::from_config("test", &config).unwrap().parameters() > 10_000_000, "{model_type}");
    }
}

#[test]
fn layers_follow_their_familys_pattern() {
    let pattern = |model: Architecture| -> String {
        let letter = |layer: &LayerKind| match (layer.mask, layer.has_experts) {
            (Mask::Causal, false) => 'd',
            (Mask::Causal, true) => 'e',
            (_, false) => 'w',
            (_, true) => 'W',
        };
        model.layers.iter().map(letter).collect()
    };
    let cases = [
        (r#""model_type": "gemma3_text""#, "wwwwwd"),
        (r#""model_type": "gpt_oss""#, "WeWeWe"),
        (r#""model_type": "mistral", "sliding_window": null"#, "dddddd"),
        (r#""model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 4"#, "ddddww"),
        (r#""model_type": "qwen3_moe", "decoder_sparse_step": 2, "mlp_only_layers": [3]"#, "deddde"),
        (r#""model_type": "deepseek_v3", "first_k_dense_replace": 2"#, "ddeeee"),
        (r#""model_type": "llama4_text", "interleave_moe_layer_step": 2"#, "wWwewW"),
    ];
    for (fields, expected) in cases {
        assert_eq!(pattern(read(fields).unwrap()), expected, "{fields}");
    }
    assert_eq!(pattern(read(cases[1].0).unwrap().with_layers(9).unwrap()), "WeWeWeWeW");
    assert_eq!(pattern(read(cases[5].0).unwrap().with_layers(8).unwrap()), "ddeeeeee");
}

#[test]
fn what_cannot_be_described_is_refused_by_name() {
    let cases = [
        (r#""model_type": "mamba2""#, "mamba2"),
        (r#""vocab_size": 100"#, "`model_type` is missing"),
        (r#""model_type": "llama", "num_key_value_head": 8"#, "did you mean `num_key_value_heads`"),
        (r#""model_type": "llama", "num_key_value_heads": 5"#, "do not divide"),
        (r#""model_type": "llama", "vocab_size": "big""#, "`vocab_size` is \"big\""),
        (r#""model_type": "mixtral", "num_experts_per_tok": 9"#, "9 of 8 experts"),
        (r#""model_type": "gpt2", "add_cross_attention": true"#, "add_cross_attention"),
        (r#""model_type": "qwen3", "layer_types": ["a", "a", "a", "a", "a", "a"]"#, "\"a\""),
    ];
    for (fields, reason) in cases {
        let error = read(fields).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
