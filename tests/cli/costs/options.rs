//! The default rules, layers and layouts, and rescaling.

use debubble_schedules::internal::{CostModel, CostOptions, Layout, Slice};
use debubble_sim::{Action, ActionKind, Bytes, Nanos};

use super::{MS, column, origin, simulate};
use crate::common::debubble;

const TABLE: &str = "--costs examples/gpt3-13b.h200.json";

/// F, B, I and W of a lone stage of one layer.
fn passes(options: &str) -> [u64; 4] {
    let result = simulate(&format!("gpipe -p 1 -m 1 --layers 1 {options}"));
    ["forward_ns", "backward_ns", "backward_input_ns", "backward_weight_ns"]
        .map(|pass| column(&result, "stage_costs", pass)[0])
}

#[test]
fn backward_defaults_follow_from_what_is_given() {
    let cases = [
        ("", [1, 2, 1, 1]),
        ("--forward 3", [3, 6, 3, 3]),
        ("--backward 8", [1, 8, 4, 4]),
        ("--backward 8 --backward-input 5", [1, 8, 5, 3]),
        ("--backward 8 --backward-weight 8", [1, 8, 0, 8]),
        ("--forward 2 --backward-input 5", [2, 7, 5, 2]),
        ("--backward-input 5 --backward-weight 4", [1, 9, 5, 4]),
        ("--backward 8 --backward-input 5 --backward-weight 4", [1, 8, 5, 4]),
    ];
    for (options, expected) in cases {
        assert_eq!(passes(options), expected.map(|time| time * MS), "{options}");
    }
}

#[test]
fn options_override_a_table() {
    assert_eq!(passes(TABLE), [2_409_000, 4_423_700, 2_211_850, 2_211_850]);
    assert_eq!(passes(&format!("{TABLE} --forward 1")), [MS, 4_423_700, 2_211_850, 2_211_850]);
    assert_eq!(passes(&format!("{TABLE} --backward-weight 1")), [2_409_000, 4_423_700, 3_423_700, MS]);
    assert_eq!(passes(&format!("{TABLE} --backward-input 3 --backward-weight 3"))[1], 6 * MS);
}

#[test]
fn every_cost_says_where_it_came_from() {
    let result = simulate(&format!("1f1b {TABLE} --layers 40 --tokens 2048 --update 0 --backward-input 3"));
    let origins = ["forward", "backward-input", "backward-weight", "update", "activation", "transfer-time"];
    assert_eq!(
        origins.map(|cost| origin(&result, cost)),
        ["measured", "given", "given", "given", "assumed", "assumed"]
    );
}

#[test]
fn a_measured_table_gives_the_closed_form() {
    let result = simulate(&format!("1f1b -p 4 -m 8 {TABLE} --layers 40 --tokens 2048"));
    let step = (8 + 4 - 1) * 10 * (2_409_000 + 4_423_700) + 10 * 2_446_800;
    assert_eq!(result["step_time_ns"], step);
    assert_eq!(result["tokens_per_second"].as_f64().unwrap().round(), (8.0 * 2048.0 * 1e9 / f64::from(step)).round());
}

#[test]
fn layers_multiply_times_and_sizes() {
    let result = simulate("gpipe -p 4 -m 1 --layers 10 --forward 1,2,3,4 --activation 100 --weights 1000");
    assert_eq!(column(&result, "stage_costs", "forward_ns"), [3 * MS, 6 * MS, 6 * MS, 8 * MS]);
    assert_eq!(column(&result, "workers", "peak_memory_bytes"), [24_300, 24_300, 16_200, 16_200]);
}

#[test]
fn a_layout_is_a_list_or_a_megatron_string() {
    for layout in ["1,4,4,0", "Et|(t*4|)*2,L"] {
        let result = simulate(&format!("gpipe -p 4 -m 1 --layout {layout}"));
        assert_eq!(column(&result, "workers", "busy_ns"), [3 * MS, 12 * MS, 12 * MS, 0]);
    }
}

#[test]
fn tensor_parallelism_divides_sizes_and_adds_collectives() {
    let result =
        simulate("gpipe -p 1 -m 1 --layers 3 --tensor-parallel 4 --activation 400 --message 1MB --bandwidth 1GB/s");
    // An all-reduce of 1 MB over four GPUs takes 1.5 ms, and a pass of a layer has two.
    assert_eq!(column(&result, "stage_costs", "forward_ns"), [3 * (1 + 3) * MS]);
    assert_eq!(column(&result, "stage_costs", "backward_ns"), [3 * (2 + 3) * MS]);
    assert_eq!(column(&result, "stage_costs", "backward_weight_ns"), [3 * MS]);
    assert_eq!(column(&result, "stage_costs", "activation_bytes"), [300]);
    assert_eq!(result["message_bytes"], 250_000);
}

#[test]
fn contradictions_are_refused() {
    let cases = [
        ("--forward 1,2,3", "one for each of the 4 stages"),
        ("--backward 2 --backward-input 3", "--backward-input is 3 ms and --backward is 2 ms"),
        ("--activation 1MiB --kept-for-weight 1MiB,1MiB,2MiB,0", "on stage 2"),
        ("--layers 3", "3 layers cannot fill 4 stages"),
        ("--layers 9 --layout 2,2,2,2", "--layout holds 8 layers"),
        ("--layout 2,2,2", "--layout has 3 stages"),
        ("--layout 2,2,2,2 --model llama3-8b", "llama3-8b has 32"),
        ("--model llama3-8b --tensor-parallel 3", "cannot share the 32 attention heads"),
        ("--model llama3-7b", "did you mean"),
        ("--tensor-parallel 4 --gpus-per-node 6", "do not fit evenly"),
        ("--inter-node-bandwidth 1GB/s", "needs --gpus-per-node"),
        ("--gpus-per-node 8 --nics-per-node 3", "must divide"),
        ("--bandwidth 50", "with its unit"),
        ("--overlap-slowdown 0.5", "from 1 to 100"),
        ("--layers 4000000000", "limit"),
        ("--layers 4000 --weights 1000TiB", "limit"),
        ("--tokens 4000000000 --microbatch-size 2", "limit"),
        ("--replicas 4000000000 --tensor-parallel 4000000000", "limit"),
    ];
    for (options, words) in cases {
        debubble(&format!("simulate 1f1b {options}")).refuses_with(words);
    }
}

fn model(forward: &[u64], layers: Option<u32>) -> CostModel {
    let mut options = CostOptions::default();
    options.forward = forward.iter().copied().map(Nanos).collect();
    options.activation = vec![Bytes(600)];
    (options.layers, options.tokens, options.message) = (layers, Some(100), Some(Bytes(1000)));
    CostModel::new(options).unwrap()
}

#[test]
fn other_splits_keep_the_model_the_same() {
    let forwards = |resolved: debubble_schedules::internal::ResolvedCosts| {
        resolved.costs.stages.iter().map(|stage| stage.forward.0).collect::<Vec<_>>()
    };
    assert_eq!(forwards(model(&[60, 120], None).resolve(2, 4).unwrap()), [30, 30, 60, 60]);
    assert_eq!(forwards(model(&[60, 120], None).resolve(2, 3).unwrap()), [40, 60, 80]);
    assert_eq!(model(&[], None).resolve(2, 6).unwrap().costs.stages[5].activation, Bytes(200));
    let layered = model(&[10, 20], Some(5));
    assert_eq!(forwards(layered.resolve(2, 4).unwrap()), [20, 10, 20, 20]);
    assert_eq!(forwards(layered.resolve_layout(2, &Layout::new(vec![4, 1])).unwrap()), [40, 20]);
    assert!(layered.resolve_layout(2, &Layout::new(vec![4, 2])).is_err());
}

#[test]
fn slices_take_their_share_in_turn() {
    let slices = [Slice { batch: 1, tokens: 75, context: 0 }, Slice { batch: 1, tokens: 25, context: 75 }];
    let costs = model(&[400], None).slices(2).unwrap().resolve_slices(&slices).unwrap().costs;
    let forwards = [0, 1, 2, 3].map(|microbatch| Action::new(ActionKind::Forward, 1, microbatch));
    assert_eq!(forwards.map(|forward| costs.time(forward).0), [300, 100, 300, 100]);
    assert_eq!(forwards.map(|forward| costs.allocates(forward).0), [450, 150, 450, 150]);
}
