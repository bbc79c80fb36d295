//! `predict`.

use serde_json::Value;

use crate::common::{Folder, debubble};

const SMALL_MOE: &str = "predict --model mixtral-8x7b --layers 4 --tokens 512 --gpus 8 --tensor-parallel 2 --expert-parallel 2 -p 2 --global-batch 8";

fn number(report: &Value, field: &str) -> f64 {
    report.pointer(field).and_then(Value::as_f64).unwrap_or_else(|| panic!("no {field} in {report}"))
}

fn sum(report: &Value, object: &str, is_part: impl Fn(&str) -> bool) -> f64 {
    let parts = report[object].as_object().unwrap().iter().filter(|(name, _)| is_part(name));
    parts.map(|(_, value)| value.as_f64().unwrap()).sum()
}

#[test]
fn the_figures_of_a_job_agree_with_each_other() {
    let run = debubble(
        "predict --model llama3-8b --gpus 16 --tensor-parallel 2 -p 2 -v 2 --global-batch 32 --train-tokens 300B --json",
    );
    let report = run.json();
    let (step, rate) = (number(&report, "/step_time_ns"), number(&report, "/tokens_per_second"));
    assert_eq!((run.status, number(&report, "/job/data_parallel")), (0, 4.0));
    assert!((rate * step / 1e9 / (32.0 * 8192.0) - 1.0).abs() < 1e-9);
    assert!((number(&report, "/days") * 86_400.0 * rate / 300e9 - 1.0).abs() < 1e-9);
    // Six FLOPs for each parameter outside the embedding, and causal attention.
    let flops = 6.0 * (8_030_261_248.0 - 525_336_576.0) + 6.0 * 32.0 * 4096.0 * 8192.0;
    assert!((number(&report, "/mfu") * 16.0 * 989.4e12 / (rate * flops) - 1.0).abs() < 1e-3);
    assert_eq!(sum(&report, "time", |_| true), step);
    let parts = sum(&report, "memory", |name| name.ends_with("_bytes") && name != "limit_bytes");
    assert_eq!([parts, number(&report, "/workers/0/peak_memory_bytes")], [number(&report, "/peak_memory_bytes"); 2]);
}

#[test]
fn a_job_that_does_not_fit_still_gets_its_figures() {
    let run = debubble("predict --model llama3-70b --gpus 8 --json");
    assert_eq!((run.status, run.json()["findings"][0]["kind"].as_str()), (1, Some("out_of_memory")));
    assert!(number(&run.json(), "/step_time_ns") > 0.0);
    assert_eq!(debubble("predict --model llama3-70b --gpus 8 --memory-limit 2TB").status, 0);
}

#[test]
fn an_exported_job_has_every_gpu_and_the_same_step_time() {
    let folder = Folder::new();
    let predicted = folder.run(&format!("{SMALL_MOE} --export job.json -o job.html --json")).json();
    let simulated = folder.run("simulate job.json --one-queue --json").json();
    assert_eq!((&simulated["verdict"], simulated["workers"].as_array().unwrap().len()), (&"safe".into(), 8));
    assert_eq!(folder.run("simulate job.json --json").json()["step_time_ns"], predicted["step_time_ns"]);
    folder.run(&format!("{SMALL_MOE} --expand-layer -o layer.svg"));
    assert!(folder.read("layer.svg").contains("expert parallel"));
}

#[test]
fn a_schedule_from_a_file_gives_the_shape_and_is_checked() {
    let folder = Folder::new();
    folder
        .write("order.csv", "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n")
        .write("hangs.csv", "0F0,0B0,0F1,0B1\n1F1,1B1,1F0,1B0\n");
    let report = folder.run("predict --model llama3.2-1b --schedule order.csv --json").json();
    assert_eq!([number(&report, "/job/gpus"), number(&report, "/job/global_batch")], [2.0, 2.0]);
    let report = folder.run("predict --model llama3.2-1b --schedule hangs.csv --json").json();
    assert_eq!(report["findings"][0]["kind"], "deadlock");
    folder.run("predict --model llama3.2-1b --schedule order.csv -p 4").refuses_with("the schedule's file has 2");
}

#[test]
fn one_measured_run_corrects_its_own_job_and_others() {
    let (folder, job) = (Folder::new(), "predict --model llama3.2-1b --gpus 8 --json");
    let step = |line: &str| number(&folder.run(line).json(), "/step_time_ns");
    let measured = 1.25 * step(job);
    folder.write("runs.csv", format!("gpus,step_time_s\n8,{}\n", measured / 1e9));
    assert!((step(&format!("{job} --calibrate runs.csv")) / measured - 1.0).abs() < 0.005);
    let ratio = step(&format!("{job} --tokens 16384 --calibrate runs.csv")) / step(&format!("{job} --tokens 16384"));
    assert!((1.2..1.4).contains(&ratio), "{ratio}");
    folder
        .write("runs.csv", "gpus,step_time_s\n8,250\n")
        .run(&format!("{job} --calibrate runs.csv"))
        .refuses_with("line 2");
}

#[test]
fn a_gpu_with_assumed_times_claims_no_accuracy() {
    let report = debubble("predict --model llama3.2-1b --gpu b200 --json").json();
    assert_eq!((&report["typical_error"], &report["costs"][0]["origin"]), (&Value::Null, &"assumed".into()));
}

#[test]
fn bad_jobs_are_refused_with_the_option_at_fault() {
    let cases = [
        ("", "--model"),
        ("--model lama3-8b", "did you mean `llama3-8b`"),
        ("--model llama3-8b --gpu h10", "did you mean `h100`"),
        ("--model llama3-8b --gpus 60 --tensor-parallel 8", "--gpus: 60 GPUs"),
        ("--model llama3-8b -p 4 -v 2 --global-batch 6", "--global-batch: Megatron interleaves only if"),
        ("--model llama3-8b -p 2 --layout 10,10", "--layout: it has 20 layers"),
        ("--model llama3-8b --schedule 1f2b", "did you mean `1f1b`"),
        ("--model llama3-8b --recompute ful", "did you mean `full`"),
        ("--model llama3-8b --gpu a100 --precision fp8", "no FP8"),
        ("--model llama3-8b --train-tokens many", "15T"),
        ("--model llama3-8b --global-batch 16000000", "limit"),
    ];
    for (options, reason) in cases {
        debubble(&format!("predict {options}")).refuses_with(reason);
    }
}
