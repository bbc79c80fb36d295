use debubble_sim::internal::Origin;
use debubble_sim::{Bytes, Nanos};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn forward(tokens: u64, inputs: u64, outputs: u64) -> Operator {
    Operator::Product(Product::dense(tokens, inputs, outputs), ProductPass::Forward)
}

fn h100() -> Hardware {
    Hardware::preset("H100").unwrap()
}

/// Dense products at `sizes` tokens, each `slowdown` times the roofline.
fn table(sizes: &[(u64, f64)]) -> OperatorTable {
    let point = |&(tokens, slowdown): &(u64, f64)| {
        let shape = Shape::Product(Product::dense(tokens, 4096, 4096));
        let time = |operator: &Operator| Nanos::from_seconds(h100().gpu.roofline(operator) * slowdown);
        (shape, shape.operators().iter().map(time).collect())
    };
    OperatorTable { points: sizes.iter().map(point).collect(), ..OperatorTable::default() }
}

fn json(table: &OperatorTable) -> String {
    let mut text = Vec::new();
    table.write_json(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn masks_count_the_scores_that_are_seen() {
    let causal = Attention::causal(1, 1000, 1, 1, 1);
    let scores = |attention: Attention| attention.flops() / 4.0;
    assert_eq!(scores(causal), 500_000.0);
    assert_eq!(scores(Attention { mask: Mask::Full, ..causal }), 1_000_000.0);
    assert_eq!(scores(Attention { mask: Mask::Window(100), ..causal }), 5_000.0 + 900.0 * 100.0);
    assert_eq!(scores(Attention { mask: Mask::Window(5000), ..causal }), 500_000.0);
    assert_eq!(scores(Attention { queries: 100, ..causal }), 100.0 * 950.0);
}

#[test]
fn a_table_gives_its_points_and_interpolates_between_them() {
    let mut hardware = h100();
    hardware.add_table("mine.json", &table(&[(1024, 4.0), (4096, 1.0)])).unwrap();
    for (tokens, slowdown) in [(64, 4.0), (1024, 4.0), (2048, 2.0), (4096, 1.0), (1 << 20, 1.0)] {
        let operator = forward(tokens, 4096, 4096);
        let found = hardware.time(&operator).as_seconds() / hardware.gpu.roofline(&operator);
        assert!((found / slowdown - 1.0).abs() < 1e-3, "{tokens}: {found}");
    }
    let note = hardware.describe("layer", [&forward(1, 1, 1)]);
    assert_eq!((note.origin, note.detail.as_str()), (Origin::Measured, "mine.json"));
}

#[test]
fn a_table_that_beats_the_peak_is_another_gpus() {
    let error = h100().add_table("mine.json", &table(&[(4096, 0.3)])).unwrap_err();
    assert!(error.contains("the peak of the h100 is 989"), "{error}");
}

#[test]
fn a_table_reads_back_and_its_faults_are_placed() {
    let table = table(&[(1024, 4.0), (4096, 1.0)]);
    let text = json(&table);
    assert_eq!(OperatorTable::parse(&text), Ok(table));
    for (from, to, expected) in [
        ("\"tokens\":4096", "\"tokens\":1024", "line 5, column 1: an earlier point has the same shape"),
        ("\"tokens\":4096", "\"tokens\":0", "line 5, column 1: sizes and times must be above zero"),
        ("\"times_ns\":[", "\"times_ns\":[1,", "line 4, column 1: this shape needs 4 times, and has 5"),
        ("\"version\": 1", "\"version\": 2", "version 2 is unknown"),
        ("\"inputs\"", "\"input\"", "line 4"),
    ] {
        let error = OperatorTable::parse(&text.replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_description_changes_only_what_it_names() {
    let text =
        r#"{"version": 1, "base": "h200", "memory": "96GiB", "gpus_per_node": 4, "inter_node_bandwidth": "200Gb/s"}"#;
    let (hardware, base) = (Hardware::parse(text).unwrap(), Hardware::preset("h200").unwrap());
    assert_eq!((hardware.gpu.memory, hardware.gpus_per_node), (Bytes(96 << 30), 4));
    assert_eq!((hardware.links.inside_node, hardware.links.between_nodes.0), (base.links.inside_node, 25_000_000_000));
    let operator = forward(4096, 4096, 4096);
    assert_eq!(hardware.time(&operator), base.time(&operator));
    assert_eq!(hardware.describe("layer", [&operator]), base.describe("layer", [&operator]));
}

#[test]
fn another_data_sheet_scales_the_times_and_is_assumed() {
    let slow = Hardware::parse(r#"{"version": 1, "base": "h100", "bf16_tflops": 494.7}"#).unwrap();
    let operator = forward(16384, 16384, 16384);
    let slowdown = slow.time(&operator).as_seconds() / h100().time(&operator).as_seconds();
    assert!((slowdown - 2.0).abs() < 0.01, "{slowdown}");
    for hardware in [slow, Hardware::preset("a100").unwrap(), Hardware::preset("b200").unwrap()] {
        assert_eq!(hardware.describe("layer", [&operator]).origin, Origin::Assumed);
    }
}

#[test]
fn faults_in_a_description_are_named() {
    for (fields, expected) in [
        (r#""name": "l40s", "memory": "48GB""#, "or else these too: bf16_tflops, memory_bandwidth, bandwidth"),
        (r#""base": "h10""#, "is not one of h100, h200, a100, b200"),
        (r#""base": "h100", "memory": 80"#, "column 42: give a size of at least 1GiB with its unit"),
        (r#""base": "h100", "bf16_tflops": 9.9e14"#, "give TFLOP/s from 1 to 1000000"),
        (r#""base": "h100", "bandwidth": 450"#, "`450` is not a bandwidth"),
        (r#""base": "h100", "gpus_per_node": 0"#, "give a count from 1 to 1024"),
        (r#""base": "h100", "memroy": "80GB""#, "memory"),
    ] {
        let error = Hardware::parse(&format!("{{\"version\": 1, {fields}}}")).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

fn operators() -> impl Strategy<Value = Operator> {
    let size = |most: f64| (0.0..most).prop_map(|power| power.exp2() as u64);
    let products = (any::<bool>(), size(8.0), size(20.0), size(18.0), size(18.0), 0..4usize).prop_map(
        |(is_fp8, experts, tokens, inputs, outputs, pass)| {
            let precision = if is_fp8 { Precision::Fp8 } else { Precision::Bf16 };
            Operator::Product(Product { precision, experts, tokens, inputs, outputs }, ProductPass::ALL[pass])
        },
    );
    let masks = prop_oneof![Just(Mask::Causal), Just(Mask::Full), size(16.0).prop_map(Mask::Window)];
    let directions = prop_oneof![Just(Direction::Forward), Just(Direction::Backward)];
    let attention =
        (size(20.0), size(8.0), size(10.0), masks, directions).prop_map(|(tokens, heads, head, mask, way)| {
            Operator::Attention(Attention { mask, ..Attention::causal(1, tokens, heads, 1, head) }, way)
        });
    let passes = size(40.0).prop_map(|bytes| Operator::Memory { access: Access::Gather, bytes });
    prop_oneof![products, attention, passes, size(36.0).prop_map(|parameters| Operator::Optimizer { parameters })]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_time_beats_the_peak_or_strays_far_from_the_roofline(operator in operators(), gpu in 0..GPU_NAMES.len()) {
        let hardware = Hardware::preset(GPU_NAMES[gpu]).unwrap();
        let seconds = hardware.time(&operator).as_seconds();
        prop_assert!(operator.flops() / seconds <= hardware.gpu.peak(operator.precision()));
        prop_assert!(operator.bytes() / seconds <= hardware.gpu.memory_bandwidth);
        // A head of 1 is padded to 64.
        prop_assert!(seconds < 1000.0 * hardware.gpu.roofline(&operator));
    }
}

#[test]
fn the_shipped_tables_time_every_kind_of_operator() {
    let table = OperatorTable::parse(include_str!("../../tables/h100.json")).unwrap();
    let operators: Vec<Operator> = table.measurements().map(|(operator, _)| operator).collect();
    for name in ["h100", "h200"] {
        let note = Hardware::preset(name).unwrap().describe("layer", &operators);
        assert_eq!((note.origin, note.detail), (Origin::Measured, format!("the shipped {name} table")));
    }
}

#[test]
fn points_left_out_of_the_h100s_table_are_interpolated_well() {
    let whole = OperatorTable::parse(include_str!("../../tables/h100.json")).unwrap();
    let is_left_out = |shape: &Shape| matches!(shape, Shape::Product(own) if own.inputs == 4096 || own.outputs == 4096);
    let (left_out, kept) = whole.points.into_iter().partition(|(shape, _)| is_left_out(shape));
    let [left_out, kept] = [left_out, kept].map(|points| OperatorTable { points, ..OperatorTable::default() });
    let mut hardware = h100();
    hardware.add_table("kept", &kept).unwrap();
    let error =
        |(operator, time): (Operator, Nanos)| (hardware.time(&operator).as_seconds() / time.as_seconds() - 1.0).abs();
    let mean = left_out.measurements().map(error).sum::<f64>() / left_out.measurements().count() as f64;
    assert!(mean < 0.04, "{mean}");
}
