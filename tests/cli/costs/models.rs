//! Presets, `config.json`, and what a model adds to the stages.

use debubble_model::{LayerFamily, ModelPart, ModelShape};

use super::{MS, column, origin, result, simulate};
use crate::common::{Folder, debubble};

const SMALL: &str = "--model examples/small-model.config.json";

fn parameters(shape: &ModelShape) -> u64 {
    let ends = shape.parameters(ModelPart::Embedding) + shape.parameters(ModelPart::Head);
    let tied = if shape.tied_embeddings { shape.parameters(ModelPart::Embedding) } else { 0 };
    u64::from(shape.layers) * shape.parameters(ModelPart::Layer) + ends - tied
}

#[test]
fn presets_have_the_size_in_their_name() {
    let count = |name| parameters(&ModelShape::preset(name).unwrap());
    assert_eq!([count("llama3-8b"), count("Llama-3-70B")], [8_030_261_248, 70_553_706_496]);
}

#[test]
fn configs_of_both_families_are_read() {
    let gpt2 =
        r#"{"n_embd": 768, "n_head": 12, "n_layer": 12, "n_inner": null, "n_positions": 1024, "vocab_size": 50257}"#;
    let shape = ModelShape::from_config("gpt2", gpt2).unwrap();
    assert_eq!((shape.architecture, shape.ffn, shape.kv_heads, shape.sequence), (LayerFamily::Gpt, 3072, 12, 1024));
    // The published count has 1,024 learnt positions besides.
    assert_eq!(parameters(&shape) + 1024 * 768, 124_439_808);

    let nested = format!(r#"{{"text_config": {}}}"#, include_str!("../../../examples/small-model.config.json"));
    let shape = ModelShape::from_config("small", &nested).unwrap();
    assert_eq!((shape.architecture, shape.kv_heads, shape.head_dim), (LayerFamily::Llama, 4, 64));
}

#[test]
fn configs_that_would_be_misread_are_refused() {
    let good = include_str!("../../../examples/small-model.config.json");
    let cases = [
        (good.replace("llama", "mamba"), "mamba"),
        (good.replace("\"model_type\": \"llama\"", "\"num_local_experts\": 8"), "num_local_experts"),
        (good.replace("hidden_size", "width"), "`hidden_size` is missing"),
        (good.replace("1024", "\"wide\""), "whole number"),
        (good.replace("1024", "4000000000"), "limit"),
        (good.replace("heads\": 4", "heads\": 5"), "do not divide"),
        (good[..99].into(), "cut off"),
    ];
    for (text, words) in cases {
        Folder::new().write("config.json", text).run("simulate 1f1b --model .").refuses_with(words);
    }
}

#[test]
fn a_model_gives_layers_messages_memory_and_both_ends() {
    let result = simulate(&format!("gpipe -p 3 -m 1 {SMALL} --tokens 512 --forward 1 --activation 0"));
    assert_eq!(result["message_bytes"], 512 * 1024 * 2);
    let layer: u64 = 2 * 1024 * (1024 + 256) + 3 * 1024 * 4096 + 2 * 1024;
    let (embedding, head) = (32_000 * 1024, 32_001 * 1024);
    let forwards = column(&result, "stage_costs", "forward_ns");
    assert_eq!(forwards[..2], [4 * MS, 4 * MS]);
    assert!(forwards[2].abs_diff(4 * MS + MS * head / layer) <= 1);
    // 2 bytes of weight, 4 of gradient and 12 of optimizer state, and one message that has arrived.
    let peaks = column(&result, "workers", "peak_memory_bytes");
    assert_eq!(peaks[..2], [18 * (4 * layer + embedding) + (1 << 20), 18 * 4 * layer + (1 << 20)]);
    assert_eq!([origin(&result, "head"), origin(&result, "transfer-time")], ["assumed", "measured"]);
}

#[test]
fn measured_ends_go_on_the_end_stages() {
    let point = |part: &str, time: u64| {
        format!(
            r#"{{"key": {{"part": "{part}", "batch": 1, "tokens": 8}}, "costs": {{"forward": {{"mean_ns": {time}}}}}}}"#
        )
    };
    let points = [point("layer", 100), point("embedding", 1), point("head", 20)].join(",");
    let folder = Folder::new();
    folder.write("t.json", format!(r#"{{"format": "debubble-table", "version": 1, "points": [{points}]}}"#));
    let forwards = |options: &str| {
        let run = folder.run(&format!("simulate gpipe -p 3 --costs t.json --tokens 8 {options} --json"));
        column(&result(run), "stage_costs", "forward_ns")
    };
    assert_eq!(forwards("--model gpt3-1b"), [801, 800, 820]);
    assert_eq!(forwards("--model gpt3-1b --layout E|t*24|mL"), [1, 2400, 140]);
    assert_eq!(forwards("--layers 24"), [800, 800, 800]);
}

#[test]
fn operators_time_every_kind_of_model() {
    for model in ["gpt3-13b", "llama3-70b", "deepseek-v3"] {
        let forward = |gpus: u32| {
            let result =
                simulate(&format!("1f1b --model {model} --tensor-parallel {gpus} --microbatch-size 2 --one-queue"));
            assert_eq!(result["warnings"], serde_json::json!([]), "{model} on {gpus}");
            for cost in ["forward", "backward-weight", "update", "activation", "embedding", "head"] {
                assert_eq!(origin(&result, cost), "measured", "{cost} of {model} on {gpus}");
            }
            column(&result, "stage_costs", "forward_ns")[1]
        };
        assert!([8, 4, 2, 1].map(forward).is_sorted(), "{model}");
    }
}

#[test]
fn llama_70b_on_128_gpus_needs_no_file() {
    let line =
        "simulate 1f1b -p 4 -m 32 --tensor-parallel 8 --replicas 4 --gpus-per-node 8 --model llama3-70b --tokens 8192";
    let folder = Folder::new();
    assert!(folder.run(line).stdout.contains("h100"));
    let result = result(folder.run(&format!("{line} --json")));
    assert_eq!((&result["gpus"], &result["message_bytes"]), (&128.into(), &(8192 * 8192 * 2 / 8).into()));
    let tokens = result["tokens_per_second"].as_f64().unwrap() * result["step_time_ns"].as_f64().unwrap() / 1e9;
    assert_eq!(tokens.round(), 4.0 * 32.0 * 8192.0);
    for link in ["transfer-time between nodes", "tensor-parallel all-reduce", "data-parallel collectives"] {
        assert_eq!(origin(&result, link), "measured");
    }
}

#[test]
fn a_layer_takes_as_long_as_in_a_whole_job() {
    for options in ["--model llama3-8b --tokens 131072", "--model mixtral-8x7b --microbatch-size 3 --tokens 1000"] {
        let stage = column(&simulate(&format!("gpipe -p 3 --layers 3 {options}")), "stage_costs", "forward_ns")[1];
        assert_eq!(debubble(&format!("predict {options} --json")).json()["layer"]["forward_ns"], stage);
    }
}

#[test]
fn the_gpu_runs_only_dense_layers_whole() {
    Folder::new().run("profile --model mixtral-8x7b -o table.json").refuses_with("has experts");
}
