//! Launch files, and the files that describe hardware.

use crate::common::Folder;

const MODEL: &str = "--num-layers 8 --hidden-size 1024 --num-attention-heads 8 --position-embedding-type rope \
    --seq-length 1024 --micro-batch-size 1 --global-batch-size 8 --bf16";

fn examples() -> Folder {
    let folder = Folder::new();
    folder.copy("examples/launch", "jobs");
    folder
}

#[test]
fn a_script_gives_what_its_options_give() {
    let options = "--model llama3-70b --gpus 128 --tensor-parallel 4 --context-parallel 2 -p 4 -v 5 --global-batch 256 \
        --tp-overlap on";
    let [script, options] =
        ["jobs/llama3-70b.sbatch", options].map(|job| examples().run(&format!("predict {job} --json")).json());
    for field in ["job", "step_time_ns", "peak_memory_bytes", "parameters"] {
        assert_eq!(script[field], options[field], "{field}");
    }
}

#[test]
fn options_override_the_file_and_fill_its_gaps() {
    let folder = Folder::new();
    folder.write(
        "args.txt",
        format!("{MODEL} --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2"),
    );
    folder
        .run("predict args.txt --gpus 4")
        .refuses_with("args.txt: the size of the vocabulary is only in the tokenizer");
    let job = &folder.run("predict args.txt --gpus 4 --vocab-size 1000 --layers 12 --tokens 512 --json").json()["job"];
    assert_eq!([&job["data_parallel"], &job["chunks"], &job["tokens"]], [2, 3, 512]);
}

#[test]
fn a_script_is_never_run_and_finds_its_toml_beside_it() {
    let folder = examples();
    folder.write(
        "jobs/go.sh",
        "touch ran\nX=$(touch ran)\nNGPU=4 CONFIG_FILE=llama3-8b.toml ./run_train.sh --optimizer.name SGD",
    );
    let report = folder.run("predict jobs/go.sh --json").json();
    assert_eq!([&report["job"]["gpus"], &report["job"]["global_batch"]], [4, 8]);
    assert!(report["warnings"].to_string().contains("--optimizer.name SGD would change the answer"), "{report}");
    assert!(!folder.path("ran").exists() && !folder.path("jobs/ran").exists());
}

#[test]
fn a_described_gpu_changes_the_time_and_is_labelled() {
    let folder = Folder::new();
    folder.write("slow.json", r#"{"version": 1, "base": "h100", "name": "capped", "bf16_tflops": 500}"#);
    let [usual, slow] =
        ["h100", "slow.json"].map(|gpu| folder.run(&format!("predict --model llama3.2-1b --gpu {gpu} --json")).json());
    assert!(slow["step_time_ns"].as_f64().unwrap() > 1.5 * usual["step_time_ns"].as_f64().unwrap());
    assert!(slow.to_string().contains("scaled to the capped") && !usual.to_string().contains("scaled to"), "{slow}");
}

#[test]
fn a_finished_operator_table_is_summed_up_and_used_without_a_gpu() {
    let folder = Folder::new();
    folder.write("t.json", include_str!("../../model/tables/h200.json"));
    let run = folder.run("profile -o t.json");
    assert!(
        run.stderr.contains("already has 570 of the 570 points") && run.stdout.contains("FP8 grouped products"),
        "{run:?}"
    );
    assert_eq!(folder.run("profile -o t.json --json").json()["format"], "debubble-operators");
    folder.run("profile -o t.json --tokens 64").refuses_with("--tokens needs --model");

    let job = "predict --model llama3.2-1b --json --gpu h200";
    let [shipped, own] = [job.into(), format!("{job} --costs t.json")].map(|line| folder.run(&line).json());
    assert_eq!(shipped["step_time_ns"], own["step_time_ns"]);
    assert!(own.to_string().contains("t.json"), "{own}");
}
