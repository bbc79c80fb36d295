use serde_json::{Value, json};

use super::*;

fn job(model: &str, options: Value) -> Result<Job, JobError> {
    Job::new(&Architecture::preset(model).unwrap(), &serde_json::from_value(options).unwrap())
}

#[test]
fn data_parallelism_takes_the_gpus_that_are_left() {
    let options = json!({"gpus": 512, "tensor_parallel": 2, "pipeline_parallel": 8, "expert_parallel": 32,
                         "expert_tensor_parallel": 1, "global_batch": 2048});
    let job = job("qwen3-235b", options).unwrap();
    assert_eq!((job.data_parallel, job.microbatches, job.dispatcher), (32, 64, Dispatcher::DeepEp));
    assert_eq!(job.expert_replicas(), Ranks { size: 2, stride: 32 });
}

#[test]
fn with_no_count_of_gpus_the_job_has_the_fewest_that_hold_its_experts() {
    let job =
        job("mixtral-8x7b", json!({"expert_parallel": 8, "context_parallel": 2, "pipeline_parallel": 2})).unwrap();
    assert_eq!((job.gpus, job.data_parallel, job.global_batch), (16, 4, 4));
}

#[test]
fn each_refusal_names_its_field_and_rule() {
    let cases = [
        ("llama3-8b", json!({"gpus": 60, "tensor_parallel": 8}), "gpus", "60 GPUs"),
        ("llama3-8b", json!({"gpus": 8, "global_batch": 20}), "global_batch", "1 × 8"),
        ("llama3-8b", json!({"tensor_parallel": 3}), "tensor_parallel", "32 attention heads"),
        ("llama3-8b", json!({"tensor_parallel": 16, "framework": "torchtitan"}), "tensor_parallel", "key-value"),
        ("llama3-8b", json!({"expert_parallel": 2}), "expert_parallel", "no experts"),
        ("llama3-8b", json!({"context_parallel": 4, "tokens": 1028}), "tokens", "twice"),
        ("llama3-8b", json!({"context_parallel": 16, "context_exchange": "a2a"}), "context_exchange", "8 key-value"),
        ("llama3-8b", json!({"pipeline_parallel": 8, "chunks": 5}), "pipeline_parallel", "40 stages"),
        ("llama3-8b", json!({"tokens": 0}), "tokens", "between 1"),
        ("llama3-8b", json!({"framework": "torchtitan", "sharding": "optimizer"}), "sharding", "torchtitan"),
        ("gemma2-9b", json!({"context_parallel": 2, "context_exchange": "p2p"}), "context_exchange", "sliding"),
        ("mixtral-8x7b", json!({"expert_parallel": 3}), "expert_parallel", "8 experts"),
        (
            "mixtral-8x7b",
            json!({"expert_parallel": 2, "pipeline_parallel": 2, "ep_overlap": true}),
            "ep_overlap",
            "chunks",
        ),
    ];
    for (model, options, field, rule) in cases {
        let error = job(model, options).unwrap_err();
        assert!(error.field == field && error.message.contains(rule), "{error:?}");
    }
}
