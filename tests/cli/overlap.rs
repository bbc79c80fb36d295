//! Task graphs, inter-batch overlap and data parallelism, against step times worked out by hand.

use crate::common::{Folder, debubble};
use serde_json::{Value, json};

const MS: u64 = 1_000_000;
const MB: u64 = 1_000_000;

/// Four layers of F 1 ms, B 2 ms and 3 MB. Between two workers at 1 GB/s, a layer's all-reduce
/// takes 3 ms, and its all-gather or reduce-scatter 1.5 ms.
const MODEL: &str = "-p 2 --layers 4 --weights 3MB --optimizer-state 0 --bandwidth 1GB/s";

#[track_caller]
fn simulate(line: &str) -> Value {
    let run = debubble(&format!("simulate {line} --json"));
    assert_eq!((run.status, run.stderr.as_str()), (0, ""), "{line}");
    run.json()
}

#[track_caller]
fn step_ms(line: &str) -> f64 {
    simulate(line)["step_time_ns"].as_f64().unwrap() / MS as f64
}

#[test]
fn inter_batch_hides_the_shorter_of_its_two_halves() {
    let step = |options| step_ms(&format!("inter-batch -m 5 --route-indices 3 --route-result 1 {options}"));
    assert_eq!(step("--transfers blocking"), 5.0 * (3.0 + 1.0));
    assert_eq!(step("--prefetch 0"), 5.0 * (3.0 + 1.0));
    assert_eq!(step(""), 3.0 + 4.0 * 3.0 + 1.0);
    assert_eq!(step("--lookup 4"), 3.0 + 5.0 * (4.0 + 1.0));
    // The first sync waits for three batches' indices, and the last two steps have none to hide.
    assert_eq!(step("--prefetch 2"), 9.0 + 2.0 * 3.0 + 2.0 * 1.0);
}

#[test]
fn ddp_exposes_what_the_backward_cannot_hide() {
    // The link is busy from the end of the first backward, at 6 ms, for four all-reduces.
    let result = simulate(&format!("ddp {MODEL} --bucket-size 3MB"));
    assert_eq!(result["step_time_ns"], (6 + 4 * 3) * MS);
    assert_eq!(result["hidden_communication_ns"], 6 * MS);
    assert_eq!(result["exposed_communication_ns"], 6 * MS);

    let step = |options| step_ms(&format!("ddp {MODEL} {options}"));
    assert_eq!(step("--bucket-size 1GB"), 12.0 + 12.0);
    assert_eq!(step("--bucket-size 6MB"), 8.0 + 2.0 * 6.0);
    assert_eq!(step("--bucket-size 3MB --latency 1ms"), 6.0 + 4.0 * (3.0 + 2.0));
    assert_eq!(step("--bucket-size 3MB -m 3 --update 0.25"), 2.0 * 12.0 + 18.0 + 1.0);
}

#[test]
fn ddp_makes_the_buckets_of_a_real_resnet_50() {
    // The elements of each all-reduce in a trace of PyTorch.
    let seen = [2_049_000, 7_875_584, 6_563_840, 6_637_568, 2_431_040];
    let result = simulate("ddp --layer-file examples/resnet50.layers.json");
    assert_eq!(result["bucket_bytes"], json!(seen.map(|elements| 4 * elements)));
}

#[test]
fn fsdp_trades_memory_for_gathers() {
    let run = |options| {
        let result = simulate(&format!("fsdp {MODEL} {options}"));
        let beyond_shards = result["workers"][0]["peak_memory_bytes"].as_u64().unwrap() / MB - 12;
        (result["step_time_ns"].as_f64().unwrap() / MS as f64, beyond_shards)
    };
    // Nothing overlaps, and the link carries twelve collectives. One layer's weights and gradients are whole.
    assert_eq!(run("--prefetch 0"), (12.0 + 12.0 * 1.5, 6));
    // The forward follows the link. In the backward the link idles only before the first scatter and the last.
    assert_eq!(run(""), ((4.0 * 1.5 + 1.0) + (8.0 * 1.5 + 2.0 * 0.5), 9));
    // No second gather, so the backward computes without a gap, and only the last scatter shows.
    assert_eq!(run("--no-reshard"), (7.0 + 8.0 + 1.5, 15));
    assert_eq!(run("--no-reshard --update 1").0, 16.5 + 4.0 / 2.0);
}

#[test]
fn fsdp_gathers_one_layer_ahead_of_each_scatter() {
    let program = debubble(&format!("export fsdp {MODEL} --to program")).json();
    let collectives = program["workers"][0].as_array().unwrap().iter().filter(|op| op["bytes"] == 3 * MB);
    let spell = |op: &Value| {
        format!("{}{}", if op["op"] == "all_gather" { 'g' } else { 's' }, &op["name"].as_str().unwrap()[6..7])
    };
    assert_eq!(collectives.map(spell).collect::<Vec<_>>().join(" "), "g0 g1 g2 g3 g3 g2 s3 g1 s2 g0 s1 s0");
}

#[test]
fn one_host_thread_can_be_the_bottleneck() {
    // A broadcast, a scatter, eight passes and eight collectives make 18 launches on each of four devices.
    let run = |options| simulate(&format!("single-process-dp -p 4 --layers 4 {options}"));
    let in_turn = run("--launch-time 1ms");
    assert_eq!((&in_turn["step_time_ns"], &in_turn["host_is_bottleneck"]), (&json!(18 * 4 * MS), &json!(true)));
    // With a pool the first forward is the third launch, and the devices never wait again.
    let pooled = run("--launch-time 0.5ms --thread-pool");
    assert_eq!(pooled["step_time_ns"], 3 * MS / 2 + 12 * MS);
    assert_eq!((&pooled["host_is_bottleneck"], &pooled["waiting_for_host_ns"]), (&json!(false), &json!(3 * MS / 2)));
}

#[test]
fn single_process_moves_the_parameters_the_batch_and_each_gradient() {
    let step = step_ms(&format!("single-process-dp {MODEL} --launch-time 0 --batch-bytes 10MB"));
    assert_eq!(step, 12.0 + 5.0 + 12.0 + 4.0 * (3.0 + 3.0));
}

#[test]
fn a_pipeline_keeps_its_step_time_as_a_task_graph() {
    let folder = Folder::new();
    for pipeline in ["gpipe", "1f1b", "interleaved", "interleaved-zb", "zb-v", "dualpipe-v"] {
        assert_eq!(folder.run(&format!("export {pipeline} -p 3 -m 6 --to graph -o graph.json")).status, 0);
        for transfers in ["blocking", "overlap"] {
            assert_eq!(folder.run(&format!("check graph.json --transfers {transfers}")).status, 0, "{pipeline}");
        }
    }
    folder.run("export gpipe -p 3 -m 6 --forward 2 --update 5 --to graph -o graph.json");
    assert_eq!(folder.run("simulate graph.json --json").json()["step_time_ns"], ((6 + 2) * 6 + 5) * MS);
}

#[test]
fn overlap_speeds_up_the_example_graph() {
    let step = |transfers| step_ms(&format!("examples/fan-out.graph.json --bandwidth 8GB/s --transfers {transfers}"));
    assert!(step("overlap") < step("blocking"));
}

#[test]
fn an_order_lists_tasks_by_their_position() {
    let folder = Folder::new();
    folder.write("graph.json", GRAPH);
    let order = folder.run("export graph.json --to order").json();
    assert_eq!(order["b"], json!([[0, "READ"], [0, "COMPUTE"], [0, "WRITE"]]));
    debubble("export ddp --to order").refuses_with("only a pipeline or a task graph");
}

const GRAPH: &str = r#"{"version": 1, "actors": ["a", "b"], "outputs": ["y"], "tasks": [
{"name": "x", "actor": "a", "inputs": ["input"], "transport": "nccl"},
{"name": "y", "actor": "b", "inputs": ["x"], "transport": "host"}]}"#;

#[test]
fn a_faulty_graph_is_refused_with_its_place() {
    let folder = Folder::new();
    for (from, to, words) in [
        (r#"["y"]"#, "[]", "line 3, column 1: nothing uses task `y`"),
        (r#"["y"]"#, r#"["x", "y"]"#, "output `x` travels by NCCL"),
        (r#"["x"]"#, r#"["y"]"#, "reads `y`, which no earlier task is called"),
        (r#"["input"]"#, r#"["inptu"]"#, "did you mean `input`?"),
        (r#"["input"]"#, "[]", "has no inputs"),
        (r#""name": "y""#, r#""name": "x""#, "two tasks are called `x`"),
        (r#""actor": "b""#, r#""actor": "bob""#, "not in `actors`"),
        (r#"["a", "b"]"#, r#"["a", "b", "a"]"#, "listed twice"),
        (r#""host""#, r#""host", "tmie": 1"#, "did you mean `time`?"),
        (r#""version": 1"#, r#""version": 2"#, "version 2 is unknown"),
        ("}]}", "", "cut off"),
    ] {
        folder.write("graph.json", GRAPH.replace(from, to)).run("check graph.json").refuses_with(words);
    }
    folder.write("graph.json", GRAPH).run("check graph.json --transfers tuned").refuses_with("`blocking` or `overlap`");
}

#[test]
fn null_means_absent_in_a_graph_and_in_a_layer_file() {
    let folder = Folder::new();
    let nulls = r#""transport": null, "collective": null, "time": null, "bytes": null, "actions": null"#;
    folder.write("graph.json", GRAPH.replace(r#""transport": "host""#, nulls).replacen('{', r#"{"format": null, "#, 1));
    assert_eq!(folder.run("simulate graph.json --json").json()["step_time_ns"], 2 * MS);
    let layer = json!({"name": "a", "parameters": [], "forward": 1, "backward": 2,
                       "update": null, "activation": null, "optimizer_state": null, "repeat": null});
    folder.write(
        "layers.json",
        json!({"format": "debubble-layers", "version": 1, "note": null, "layers": [layer]}).to_string(),
    );
    assert_eq!(folder.run("simulate ddp --layer-file layers.json --json").json()["step_time_ns"], 3 * MS);
}

#[test]
fn a_faulty_or_huge_model_is_refused() {
    let folder = Folder::new();
    let run = |layer: &str| {
        let file = format!(r#"{{"format": "debubble-layers", "version": 1, "layers": [{layer}]}}"#);
        folder.write("layers.json", file).run("simulate ddp --layer-file layers.json")
    };
    run("").refuses_with("no layers");
    run(r#"{"name": "a", "parameters": [], "forward": 1}"#).refuses_with("missing field `backward`");
    run(r#"{"name": "a", "parameters": ["4M"], "forward": 1, "backward": 1}"#).refuses_with("`4M` is not a size");
    run(r#"{"name": "a", "parameters": [], "forward": 1, "backward": 1, "repeat": 4000000000}"#).refuses_with("limit");
    for schedule in
        ["ddp -m 4000000000", "fsdp -p 2000000", "single-process-dp -p 1000000", "inter-batch -m 4000000000"]
    {
        debubble(&format!("check {schedule}")).refuses_with("limit");
    }
}

#[test]
fn a_file_that_is_no_schedule_gets_advice() {
    debubble("simulate examples/resnet50.layers.json").refuses_with("--layer-file");
    debubble("simulate examples").refuses_with("this is a folder");
    debubble("simulate fdsp").refuses_with("did you mean `fsdp`?");
    let folder = Folder::new();
    folder.write("a", r#"{"schemaVersion": 1, "traceEvents": ["#).run("check a").refuses_with("debubble import");
    folder.write("a", r#"{"1_8_0": {}}"#).run("check a").refuses_with("--costs");
}

#[test]
fn an_option_with_no_effect_draws_a_warning() {
    for (line, option) in [
        ("1f1b --bucket-size 1MB", "--bucket-size"),
        ("ddp --prefetch 2", "--prefetch"),
        ("fsdp --layer-file examples/transformer.layers.json --forward 2", "--forward"),
        ("single-process-dp -m 2", "--microbatches"),
        ("inter-batch --transfers blocking --prefetch 2", "--prefetch"),
        ("examples/fan-out.graph.json -p 2", "--workers"),
    ] {
        let run = debubble(&format!("check {line} --json"));
        assert!(run.status == 0 && run.stderr.contains(&format!("{option} has no effect")), "{run:?}");
        assert_eq!(run.json()["warnings"][0]["kind"], "ignored_option");
    }
}
