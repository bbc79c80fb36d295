//! Three real jobs of ByteDance's StragglerAnalysis, whose forwards and backwards are written here as traces.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::common::Folder;

fn traces(actions: &str) -> Folder {
    let mut ranks: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for (number, line) in actions.lines().enumerate().skip(1) {
        let [rank, stage, step, kind, microbatch, start, length] = Vec::from_iter(line.split(','))[..] else {
            panic!("{line}")
        };
        let micros = |seconds: &str| 1e6 * seconds.parse::<f64>().unwrap();
        // A step's times count from its own start.
        let (start, args) = (100.0 * micros(step) + micros(start), json!({"correlation": number}));
        ranks.entry(rank).or_default().extend([
            json!({"ph": "X", "name": format!("PP:{stage}{kind}{microbatch}"), "ts": start - 30.0, "dur": 20}),
            json!({"ph": "X", "cat": "cuda_runtime", "ts": start - 25.0, "dur": 5, "args": args}),
            json!({"ph": "X", "cat": "kernel", "ts": start, "dur": micros(length), "args": args}),
        ]);
    }
    let folder = Folder::new();
    for (rank, events) in ranks {
        let trace = json!({"distributedInfo": {"rank": rank.parse::<u32>().unwrap()}, "traceEvents": events});
        folder.write(&format!("{rank}.json"), trace.to_string());
    }
    folder
}

/// The slowdowns are those of the authors' own analysis, which also has the jobs' communication.
#[test]
#[ignore = "needs the folder that DEBUBBLE_BYTEDANCE names"]
fn real_jobs_get_their_step_time_slowdown_and_cause() {
    let data = PathBuf::from(std::env::var_os("DEBUBBLE_BYTEDANCE").expect("DEBUBBLE_BYTEDANCE is set"));
    for (job, seconds, slowdown, cause) in [
        ("ST", 2.009, 1.173, "uneven_stages"),
        ("AR", 45.40, 1.970, "slow_worker"),
        ("SE", 9.131, 1.578, "uneven_microbatches"),
    ] {
        let (file, mut actions) =
            (std::fs::File::open(data.join(format!("actions_{job}.csv.gz"))).unwrap(), String::new());
        flate2::read::GzDecoder::new(file).read_to_string(&mut actions).unwrap();
        let result = traces(&actions).run("diagnose . --json").json();
        let [step, even] = ["step_time_ns", "even_step_time_ns"].map(|field| result[field].as_f64().unwrap() / 1e9);
        assert!(
            (step / seconds - 1.0).abs() < 0.02 && (step / even / slowdown - 1.0).abs() < 0.03,
            "{job}: {step} {even}"
        );
        assert_eq!(result["causes"][0]["kind"], cause);
        assert!(job != "AR" || result["causes"][0]["ranks"] == json!([0]));
    }
}
