use debubble_model::layer::Activity;
use debubble_sim::{Assumptions, Bytes, Graph, OpKind, Program, check};
use serde_json::{Value, json};

use super::*;

fn predictor(model: &str, layers: u32) -> Predictor {
    let hardware = Hardware::preset("h100").unwrap();
    Predictor::new(
        Architecture::preset(model).unwrap().with_layers(layers).unwrap(),
        hardware.clone(),
        hardware.cluster(),
    )
}

fn options(fields: Value) -> JobOptions {
    serde_json::from_value(fields).unwrap()
}

/// The step time of a program that must be safe.
fn safe_step_time(program: &Program) -> Nanos {
    let graph = Graph::new(program, Assumptions::default());
    let timeline = graph.simulate();
    assert!(check(&timeline, None).is_safe());
    timeline.step_time()
}

/// Small jobs that use every kind of parallelism between them.
fn jobs() -> Vec<(Predictor, JobOptions)> {
    let cases = [
        ("llama3-8b", 4, json!({"gpus": 4, "global_batch": 8, "sharding": "none"})),
        (
            "llama3-8b",
            4,
            json!({"gpus": 8, "global_batch": 4, "tensor_parallel": 2, "context_parallel": 2, "tp_overlap": true, "precision": "fp8"}),
        ),
        (
            "llama3-8b",
            6,
            json!({"gpus": 8, "global_batch": 8, "tensor_parallel": 2, "pipeline_parallel": 2, "chunks": 2}),
        ),
        (
            "llama3-8b",
            8,
            json!({"gpus": 8, "global_batch": 16, "pipeline_parallel": 4, "schedule": "zb-v", "recompute": "full"}),
        ),
        ("llama3-8b", 8, json!({"gpus": 8, "global_batch": 16, "pipeline_parallel": 4, "schedule": "dualpipe"})),
        (
            "gpt3-13b",
            8,
            json!({"gpus": 8, "global_batch": 4, "tensor_parallel": 2, "pipeline_parallel": 2, "sequence_parallel": false, "overlap_grad_reduce": false}),
        ),
        ("gemma2-9b", 4, json!({"gpus": 4, "context_parallel": 2, "sharding": "full", "recompute": "selective"})),
        (
            "mixtral-8x7b",
            4,
            json!({"gpus": 8, "global_batch": 8, "tensor_parallel": 2, "pipeline_parallel": 2, "expert_parallel": 2}),
        ),
        (
            "deepseek-v3",
            5,
            json!({"gpus": 32, "global_batch": 64, "pipeline_parallel": 2, "chunks": 2, "expert_parallel": 16, "ep_overlap": true}),
        ),
        (
            "llama3-8b",
            4,
            json!({"framework": "torchtitan", "gpus": 8, "tensor_parallel": 2, "replicate": 2, "recompute": "selective"}),
        ),
        (
            "qwen3-30b",
            6,
            json!({"framework": "torchtitan", "gpus": 8, "global_batch": 16, "pipeline_parallel": 2, "chunks": 2, "expert_parallel": 2}),
        ),
    ];
    cases.into_iter().map(|(model, layers, fields)| (predictor(model, layers), options(fields))).collect()
}

#[test]
fn every_form_of_a_job_is_safe_and_takes_the_same_time() {
    for (predictor, options) in jobs() {
        let job = predictor.prepare(&options).unwrap();
        let step_time = job.step_time().unwrap();
        let [folded, whole] = [WrittenRanks::OneOfEach, WrittenRanks::All].map(|ranks| job.program(ranks).unwrap());
        assert_eq!(whole.worker_count(), job.job().gpus as usize);
        assert_eq!([safe_step_time(&folded), safe_step_time(&whole)], [step_time; 2], "{options:?}");
        assert!(job.lower_bound() <= step_time && step_time < job.lower_bound() * 2, "{options:?}");
        assert!(job.mfu(step_time) < 0.8, "{options:?}");
        let layer = job.typical_layer();
        assert_eq!(
            safe_step_time(&job.layer_program().unwrap()),
            layer.forward.total + layer.backward.total,
            "{options:?}"
        );
    }
}

#[test]
fn tensor_and_expert_parallelism_are_collectives_of_their_own_ranks() {
    let (predictor, options) = jobs().swap_remove(7);
    let program = predictor.prepare(&options).unwrap().program(WrittenRanks::All).unwrap();
    let members = |name: &str| -> Vec<u32> {
        let mut collectives = program.ops().filter(|op| matches!(op.kind(), OpKind::Collective(_)));
        let op = collectives.find(|op| program.comm_name(op.comm()).starts_with(name)).unwrap();
        program.comm_members(op.comm()).iter().map(|worker| worker.0).collect()
    };
    assert_eq!([members("tensor parallel"), members("expert parallel"), members("replicas")], [[0, 1], [0, 2], [0, 2]]);
}

#[test]
fn remembered_layers_change_no_result() {
    let shared = predictor("mixtral-8x7b", 8);
    for (sharding, ranks, batch) in [
        ("optimizer", 1, 16),
        ("optimizer", 2, 32),
        ("optimizer", 4, 16),
        ("full", 1, 16),
        ("full", 1, 32),
        ("full", 2, 16),
        ("full", 4, 16),
    ] {
        let options = options(
            json!({"gpus": 16, "expert_parallel": 2, "sharding": sharding, "pipeline_parallel": ranks, "global_batch": batch}),
        );
        let figures = |predictor: &Predictor| predictor.prepare(&options).map(|job| (job.step_time(), job.memory()));
        assert_eq!(figures(&shared), figures(&predictor("mixtral-8x7b", 8)));
    }
}

#[test]
fn a_rank_holds_the_microbatches_that_megatron_keeps_in_flight() {
    let predictor = predictor("llama3-70b", 16);
    let job = predictor.prepare(&options(json!({"pipeline_parallel": 4, "chunks": 2, "global_batch": 64}))).unwrap();
    let chunk = job.typical_layer().memory.kept * 2;
    // 2(p − r − 1) + (v − 1)p + 1 chunks on rank r.
    let in_flight: Vec<Bytes> = job.memory()[..3].iter().map(|memory| memory.held.activations).collect();
    assert_eq!(in_flight, [chunk * 11, chunk * 9, chunk * 7]);
}

#[test]
fn layers_that_do_not_divide_spare_the_embedding_and_the_head() {
    let predictor = predictor("llama3-405b", 14);
    for framework in ["megatron", "torchtitan"] {
        let options = options(json!({"framework": framework, "pipeline_parallel": 4, "chunks": 2, "global_batch": 8}));
        assert_eq!(predictor.prepare(&options).unwrap().layout().layers(), [1, 2, 2, 2, 2, 2, 2, 1]);
    }
}

#[test]
fn overlap_hides_transfers_and_uneven_routing_costs_time() {
    let predictor = predictor("qwen3-235b", 4);
    let waits = |more: Value, activity| {
        let base = json!({"gpus": 32, "global_batch": 256, "microbatch_size": 4, "tensor_parallel": 4, "expert_parallel": 32, "expert_tensor_parallel": 1});
        predictor.prepare(&options(more).or(options(base))).unwrap().typical_layer().backward.of(activity)
    };
    let [tensor, expert] = [Activity::TensorParallel, Activity::ExpertParallel];
    assert!(waits(json!({"tp_overlap": true}), tensor) < waits(json!({}), tensor));
    assert!(waits(json!({"ep_overlap": true}), expert) < waits(json!({}), expert));
    assert!(waits(json!({"dispatcher": "alltoall"}), expert) > waits(json!({}), expert));
    assert!(waits(json!({"routing_imbalance": 1.5}), expert) > waits(json!({}), expert));
}

#[test]
fn calibration_recovers_slower_gpus_and_slower_links() {
    let slow = Calibration::from([1.1, 1.8, 1.0, 1.0, 2.0]);
    let run = |fields| {
        let (predictor, options) = (predictor("llama3-70b", 4), options(fields));
        let measured = predictor.calibrated(slow).prepare(&options).unwrap().step_time().unwrap();
        (predictor, options, measured)
    };
    let found = calibrate(&[
        run(json!({})),
        run(json!({"tokens": 65536})),
        run(json!({"tensor_parallel": 16, "microbatch_size": 4})),
    ])
    .unwrap();
    assert!(
        [found.products / 1.1, found.attention / 1.8, found.links / 2.0].iter().all(|ratio| (ratio - 1.0).abs() < 0.08),
        "{found:?}"
    );
}

#[test]
fn runs_are_read_or_refused_with_their_place() {
    let runs = MeasuredRun::read_all(
        "Our runs, May\nModel;Tensor parallel;tp-overlap;step_time_s;Notes\nllama3-8b;2.0;ON;1.5;warm\n;;;\n",
    )
    .unwrap();
    assert_eq!(runs[0].options, options(json!({"tensor_parallel": 2, "tp_overlap": true})));
    assert_eq!((runs.len(), runs[0].step_time), (1, Nanos::from_millis(1500)));
    let cases = [
        ("gpus\n8", "no column `step_time_s`"),
        ("gpsu,step_time_s\n8,1", "did you mean `gpus`"),
        ("title\ngpus,step_time_s\n8,1,5", "line 3: it has a cell under no column"),
        ("gpus;step_time_s\n8;1,5", "a point for decimals"),
        ("gpus,step_time_s\n8,", "is empty"),
        ("recompute,step_time_s\nfull,1\nsome,1", "line 3: `recompute`"),
    ];
    for (text, reason) in cases {
        let error = MeasuredRun::read_all(text).unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}
