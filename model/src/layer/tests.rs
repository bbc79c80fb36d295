use debubble_sim::Collective;
use debubble_sim::internal::LinkOp;
use serde_json::{Value, json};

use super::*;
use crate::hardware::{Hardware, Operator};

fn part(kind: PartKind, model: &Architecture, options: Value) -> Part {
    let job = Job::new(model, &serde_json::from_value(options).unwrap()).unwrap();
    let hardware = Hardware::preset("h100").unwrap();
    let cluster = hardware.cluster();
    Part::new(
        kind,
        model,
        &job,
        &Timer::new(&hardware, &cluster, &job, Constants::of(job.framework), Calibration::default()),
    )
}

/// The model's last layer.
fn layer(model: &str, options: Value) -> Part {
    let model = Architecture::preset(model).unwrap();
    let kind =
        PartKind::Layer { kind: model.layers[model.layers.len() - 1], is_recomputed: options["recompute"] == "full" };
    part(kind, &model, options)
}

fn flops(steps: &[Step]) -> f64 {
    let mut sum = 0.0;
    for step in steps {
        step.walk(&mut |step| {
            if let Step::Kernel(kernel @ Kernel { operator: Operator::Product(..), .. }) = step {
                sum += kernel.repeats * kernel.operator.flops();
            }
        });
    }
    sum
}

fn count(steps: &[Step], collective: Collective) -> usize {
    steps
        .iter()
        .filter(
            |step| matches!(step, Step::Transfer(transfer, _) if transfer.operation == LinkOp::Collective(collective)),
        )
        .count()
}

#[test]
fn the_parts_of_every_preset_hold_its_parameters() {
    for name in Architecture::preset_names() {
        let model = Architecture::preset(name).unwrap();
        let layers =
            model.kinds().into_iter().map(|(kind, count)| (PartKind::Layer { kind, is_recomputed: false }, count));
        let parts = layers.chain([(PartKind::Embedding, 1), (PartKind::Head, 1)]);
        let held: u64 =
            parts.map(|(kind, count)| part(kind, &model, json!({})).parameters.total() * u64::from(count)).sum();
        assert!((held as f64 / model.parameters() as f64 - 1.0).abs() < 1e-3, "{name}");
    }
}

#[test]
fn parallelism_divides_the_products_and_adds_none() {
    let whole = flops(&layer("qwen3-235b", json!({})).backward);
    let cases = [
        (json!({"tensor_parallel": 4}), 4.0),
        (json!({"tensor_parallel": 4, "tp_overlap": true, "expert_tensor_parallel": 1, "expert_parallel": 32}), 4.0),
        (json!({"context_parallel": 2, "expert_parallel": 8, "framework": "torchtitan"}), 2.0),
    ];
    for (options, ranks) in cases {
        assert_eq!(flops(&layer("qwen3-235b", options).backward) * ranks, whole);
    }
}

#[test]
fn tensor_parallelism_has_megatrons_collectives() {
    use Collective::{AllGather, AllReduce, ReduceScatter};
    let counts = |options| {
        let layer = layer("llama3-70b", options);
        [layer.forward, layer.backward]
            .map(|steps| [AllGather, ReduceScatter, AllReduce].map(|kind| count(&steps, kind)))
    };
    assert_eq!(counts(json!({"tensor_parallel": 4})), [[2, 2, 0], [4, 2, 0]]);
    assert_eq!(counts(json!({"tensor_parallel": 4, "recompute": "full"})), [[2, 2, 0], [6, 4, 0]]);
    assert_eq!(counts(json!({"tensor_parallel": 4, "sequence_parallel": false})), [[0, 0, 2], [0, 0, 2]]);
}

#[test]
fn recomputation_keeps_what_its_framework_keeps() {
    let (h, kv, f) = (8192, 1024, 28672);
    // Attention also keeps 4 bytes for each head.
    let cases = [
        (json!({}), 12 * h + 4 * kv + 6 * f + 256),
        (json!({"recompute": "selective"}), 12 * h + 4 * kv + 6 * f + 256),
        (json!({"recompute": "selective", "recompute_modules": ["mlp", "layernorm"]}), 8 * h + 4 * kv + 256),
        (json!({"recompute": "full"}), 2 * h),
        (json!({"precision": "fp8"}), 10 * h + 4 * kv + 5 * f + 256),
        (json!({"framework": "torchtitan", "compile": false}), 12 * h + 4 * kv + 8 * f + 256),
        (json!({"framework": "torchtitan", "recompute": "selective"}), 6 * h + 2 * kv + 2 * f + 256),
    ];
    for (options, bytes_a_token) in cases {
        assert_eq!(layer("llama3-70b", options.clone()).memory.kept, Bytes(8192 * bytes_a_token), "{options}");
    }
}
