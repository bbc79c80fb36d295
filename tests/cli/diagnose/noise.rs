//! `--slow-worker` and `--jitter`.

use serde_json::Value;

use crate::common::debubble;

fn json(line: &str) -> Value {
    debubble(&format!("{line} --json")).json()
}

#[test]
fn a_slow_worker_stretches_its_own_compute() {
    // In GPipe the slowest stage takes all 8 microbatches, and each other stage adds one.
    let result = json("simulate gpipe --slow-worker 2=1.5");
    assert_eq!(result["step_time_ns"], (8 * 4500 + 3 * 3000) * 1000);
    assert_eq!(result["step_time_without_noise_ns"], 33_000_000);
    let replicated = json("simulate gpipe --replicas 100 --slow-worker 257=1.5");
    assert_eq!(replicated["step_time_ns"], result["step_time_ns"]);
    assert_eq!(
        [256, 257].map(|rank| replicated["workers"][rank]["busy_ns"].as_u64()),
        [Some(24_000_000), Some(36_000_000)]
    );
}

#[test]
fn jitter_has_the_stated_spread_and_follows_its_seed() {
    // One forward of 1 ms.
    let alone = json("simulate gpipe -p 1 -m 1 --forward-only --jitter 10% --draws 2000");
    let share = |field: &str| alone["jitter"][field].as_f64().unwrap() / 1e6;
    assert!((share("mean_step_time_ns") - 1.0).abs() < 0.01 && (share("spread_ns") - 0.1).abs() < 0.01, "{alone}");

    let mean = |options: &str| {
        json(&format!("simulate 1f1b --jitter 5% {options}"))["jitter"]["mean_step_time_ns"].as_u64().unwrap()
    };
    assert_eq!(mean("--seed 1"), mean("--seed 1"));
    assert_ne!(mean("--seed 1"), mean("--seed 2"));
    assert!(33_000_000 < mean("") && mean("") < mean("--replicas 16"));
}

#[test]
fn compare_and_simulate_agree() {
    let options = "-p 4 -m 8 --jitter 5% --slow-worker 1=1.2 --draws 4";
    let (rows, one) = (json(&format!("compare -v 1 {options}")), json(&format!("simulate zb-h1 {options}")));
    let row = rows["schedules"].as_array().unwrap().iter().find(|row| row["name"] == "zb-h1").unwrap();
    assert_eq!((&row["step_time_ns"], &row["jitter"]), (&one["step_time_ns"], &one["jitter"]));
}

#[test]
fn predict_numbers_all_gpus() {
    let step = |options: &str| {
        let job = "predict --model llama3-8b --gpus 8 --tensor-parallel 2 -p 2 --global-batch 8";
        json(&format!("{job} {options}"))["step_time_ns"].as_f64().unwrap()
    };
    // One slow GPU is simulated on one GPU for each stage, and two in different replicas on all.
    let (healthy, one, two) = (step(""), step("--slow-worker 6=1.5"), step("--slow-worker 6=1.5 --slow-worker 0=1"));
    assert!(one > 1.25 * healthy && (two / one - 1.0).abs() < 0.005, "{healthy} {one} {two}");
    assert!(step("--jitter 5% --draws 4") > healthy);
}

#[test]
fn bad_stragglers_are_refused() {
    for (line, words) in [
        ("simulate 1f1b --slow-worker 4=2", "no rank 4; the last is 3"),
        ("compare --slow-worker 4=2", "no rank 4"),
        ("predict --model llama3-8b --gpus 8 --slow-worker 8=2", "no rank 8"),
        ("simulate 1f1b --slow-worker 1.3", "such as 3=1.3"),
        ("simulate 1f1b --slow-worker 1=nan", "not from 0.01"),
        ("simulate 1f1b --slow-worker 1=2 --slow-worker 1=3", "given twice"),
        ("simulate 1f1b --jitter 2", "as in 2%"),
        ("simulate 1f1b --jitter 200%", "from 0% to 100%"),
    ] {
        debubble(line).refuses_with(words);
    }
    assert!(debubble("simulate 1f1b --seed 3").stderr.contains("--seed has no effect without --jitter"));
}
