//! Written flags read back to the same job.

use debubble_model::architecture::Architecture;
use debubble_model::job::{Job, JobOptions};
use debubble_schedules::internal::Layout;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::read_with;
use crate::write::is_same_model;
use crate::{torchtitan_layers, write_launch};

const MEGATRON_MODELS: &[&str] = &[
    "gpt3-13b",
    "llama3-70b",
    "qwen2.5-72b",
    "nemotron4-15b",
    "mixtral-8x7b",
    "qwen3-235b-a22b",
    "deepseek-v3",
    "gpt-oss-20b",
];
const TORCHTITAN_MODELS: &[&str] = &["llama3-8b", "llama3-405b", "qwen3-32b", "qwen3-30b-a3b", "deepseek-v2-lite"];

/// A job that its framework has flags for, with its schedule and the layers of its stages.
type Case = (Architecture, Job, &'static str, Vec<u32>);

fn case(is_megatron: bool, model: &str, picks: &[Index]) -> Option<Case> {
    let (model, mut picks) = (Architecture::preset(model).unwrap(), picks.iter());
    let mut pick = |values: Value| picks.next().unwrap().get(values.as_array().unwrap()).clone();
    let (on_off, pipeline) = (json!(["on", "off"]), pick(json!([[1, 1], [2, 1], [4, 1], [4, 2], [2, 3]])));
    let mut options = json!({
        "gpus": 256, "global_batch": 4096, "microbatch_size": pick(json!([1, 2])), "tokens": pick(json!([1024, 2048])),
        "tensor_parallel": pick(json!([1, 2, 4])), "context_parallel": pick(json!([1, 1, 2])),
        "pipeline_parallel": pipeline[0], "chunks": pipeline[1], "precision": pick(json!(["bf16", "fp8"])),
        "recompute": pick(json!(["none", "selective", "full"])), "tp_overlap": pick(on_off.clone()),
        "framework": if is_megatron { "megatron" } else { "torchtitan" },
    });
    if model.has_experts() {
        options["expert_parallel"] = pick(json!([2, 8]));
        options["expert_tensor_parallel"] = if model.mlp.bias { json!(1) } else { pick(json!([1, null])) };
        options["dispatcher"] = pick(json!(["alltoall", "deepep"]));
    }
    if is_megatron {
        options["sharding"] = pick(json!(["none", "optimizer", "optimizer", "full"]));
        options["gradient_precision"] = pick(json!(["fp32", "bf16"]));
        options["fp8_param_gather"] = if options["sharding"] == "none" { json!("off") } else { pick(on_off.clone()) };
        options["ep_overlap"] = if model.has_experts() { pick(on_off) } else { Value::Null };
        options["recompute_layers"] = pick(json!([null, 2]));
    } else {
        options["replicate"] = pick(json!([1, 2]));
        options["compile"] = if options["tp_overlap"] == "on" { json!("on") } else { pick(on_off) };
    }
    let job = Job::new(&model, &serde_json::from_value::<JobOptions>(options).unwrap()).ok()?;
    let ends = [pick(json!([0, 1])), pick(json!([0, 1, 2]))].map(|count| count.as_u64().unwrap() as u32);
    let layers = torchtitan_layers(model.layers.len() as u32, job.stages(), ends)?;
    // torchtitan takes its stages from a count of layers for each.
    let counted = model.layers.len() as u32 + ends[0] + ends[1];
    let has_stages = is_megatron || counted.div_ceil(counted.div_ceil(job.stages())) == job.stages();
    has_stages.then(|| (model, job.clone(), if job.chunks > 1 { "interleaved" } else { "1f1b" }, layers))
}

fn cases() -> impl Strategy<Value = Case> {
    let models = prop_oneof![(Just(true), select(MEGATRON_MODELS)), (Just(false), select(TORCHTITAN_MODELS))];
    (models, any::<[Index; 24]>())
        .prop_filter_map("invalid", |((is_megatron, model), picks)| case(is_megatron, model, &picks))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

    #[test]
    fn the_command_and_the_flags_alone_read_back((model, job, schedule, layers) in cases()) {
        let launch = write_launch(&model, &job, schedule, &layers, 8).unwrap();
        for read in [read_with(&launch.to_string(), json!({})), read_with(&launch.flags, json!({"gpus": job.gpus}))] {
            let read = read.unwrap();
            prop_assert!(launch.has_model && is_same_model(&read.model, &model), "{:?}", read.model);
            prop_assert_eq!(&Job::new(&read.model, &read.options).unwrap(), &job);
            let even = Layout::even(model.layers.len() as u32, job.stages());
            let layout = read.options.layout.map_or(even, |text| text.parse().unwrap());
            prop_assert_eq!(layout.layers(), &layers);
            prop_assert_eq!(read.warnings, Vec::<String>::new());
        }
    }
}

#[test]
fn what_a_framework_has_no_flags_for_is_named() {
    let model = Architecture::preset("llama3-8b").unwrap();
    for (options, schedule, layers, expected) in [
        (json!({}), "zb-h1", [8, 8, 8, 8], "Megatron has no zb-h1 schedule"),
        (json!({"recompute": "full", "recompute_every": 2}), "1f1b", [8, 8, 8, 8], "no flags for recompute_every = 2"),
        (json!({"framework": "torchtitan"}), "1f1b", [8, 6, 10, 8], "no flags for the layout 8,6,10,8"),
    ] {
        let mut options: JobOptions = serde_json::from_value(options).unwrap();
        options.pipeline_parallel = Some(4);
        let error = write_launch(&model, &Job::new(&model, &options).unwrap(), schedule, &layers, 8).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
