//! `debubble diagnose`, on made-up jobs with one known fault.

mod job;
mod noise;
mod real;

use serde_json::{Value, json};

use crate::common::Folder;
use job::{At, Job, Style};

const STYLES: [Style; 2] = [Style::Annotated, Style::Plain];

fn diagnose(folder: &Folder) -> Value {
    folder.run("diagnose . --json").json()
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, share: f64, result: &Value) {
    let found = found.as_f64().unwrap_or(f64::NAN);
    assert!((found / expected - 1.0).abs() < share, "{found} is not {expected}: {:#}", result["causes"]);
}

/// Expects one cause, whose cost is what the job gains by running as `cured`. Gives it.
#[track_caller]
fn finds(kind: &str, faulty: Job, cured: Job) -> Value {
    let (step, folder) = faulty.run();
    let result = diagnose(&folder);
    let kinds: Vec<&Value> = result["causes"].as_array().unwrap().iter().map(|cause| &cause["kind"]).collect();
    assert_eq!(json!(kinds), json!([kind]), "{:#}", result["causes"]);
    assert_near(&result["step_time_ns"], step, 0.01, &result);
    assert_near(&result["causes"][0]["cost_ns"], step - cured.run().0, 0.1, &result);
    result["causes"][0].clone()
}

#[test]
fn a_healthy_job_has_no_cause() {
    for (style, stages, replicas) in
        [(Style::Annotated, 4, 4), (Style::Plain, 4, 2), (Style::Plain, 4, 1), (Style::Plain, 1, 8)]
    {
        let (step, folder) = Job::new(style, stages, replicas).run();
        let result = diagnose(&folder);
        assert_eq!((&result["causes"], &result["warnings"]), (&json!([]), &json!([])), "{stages} x {replicas}");
        assert_near(&result["step_time_ns"], step, 0.01, &result);
    }
}

#[test]
fn a_slow_worker() {
    for style in STYLES {
        let healthy = Job::new(style, 4, 2);
        let cause = finds(
            "slow_worker",
            Job { factor: |at| if (at.stage, at.replica) == (2, 1) { 1.3 } else { 1.0 }, ..healthy },
            healthy,
        );
        assert_eq!((&cause["ranks"], &cause["hosts"]), (&json!([5]), &json!(["node5"])));
        let once = Job { factor: |at| if (at.stage, at.replica, at.step) == (1, 0, 2) { 2.0 } else { 1.0 }, ..healthy };
        assert_eq!(finds("slow_worker", once, healthy)["ranks"], json!([2]));
    }
    let healthy = Job::new(Style::Plain, 1, 8);
    assert_eq!(
        finds("slow_worker", Job { factor: |at| if at.replica == 6 { 1.5 } else { 1.0 }, ..healthy }, healthy)["ranks"],
        json!([6])
    );
}

#[test]
fn uneven_stages_and_a_better_split() {
    for style in STYLES {
        let uneven = Job { factor: |at| if at.stage == 3 { 1.5 } else { 1.0 }, ..Job::new(style, 4, 2) };
        assert_eq!(finds("uneven_stages", uneven, Job { factor: |_| 1.125, ..uneven })["ranks"], json!([6, 7]));
        // The last stage has the work of 4 more layers.
        let (step, folder) = uneven.run();
        let result = folder.run("diagnose . --layers 32 --json").json();
        assert_eq!(result["causes"][0]["cure"]["layout"], json!([9, 9, 9, 5]));
        assert_near(
            &result["causes"][0]["cure"]["gain_ns"],
            step - Job { factor: |_| 1.125, ..uneven }.run().0,
            0.1,
            &result,
        );
    }
}

#[test]
fn uneven_microbatches() {
    for style in STYLES {
        let even = Job::new(style, 4, 2);
        let lengths =
            |at: job::At| [0.5, 1.0, 0.7, 2.2, 0.6, 1.4, 0.8, 0.8][(at.microbatch + 3 * at.replica + at.step) % 8];
        finds("uneven_microbatches", Job { factor: lengths, ..even }, even);
    }
}

#[test]
fn a_host_stall() {
    for style in STYLES {
        let healthy = Job::new(style, 4, 2);
        let collects = Job {
            pause: |at| {
                if (at.stage, at.replica, at.microbatch) == (2, 0, 4) && at.step % 2 == 1 { 60_000.0 } else { 0.0 }
            },
            ..healthy
        };
        assert_eq!(finds("host_stall", collects, healthy)["ranks"], json!([4]));
    }
    for stages in [1, 4] {
        let healthy = Job::new(Style::Plain, stages, 2);
        let loads = Job {
            pause: |at| {
                if (at.stage, at.replica, at.microbatch, at.is_backward) == (0, 1, 0, false) { 40_000.0 } else { 0.0 }
            },
            ..healthy
        };
        assert_eq!(finds("host_stall", loads, healthy)["ranks"], json!([1]));
    }
}

#[test]
fn a_long_receive_that_seems_to_end_before_its_send_still_waited_for_it() {
    fn is_first(at: At) -> bool {
        (at.step, at.replica, at.microbatch, at.is_backward) == (2, 0, 0, false)
    }
    let healthy = Job::new(Style::Plain, 2, 2);
    let stalled = Job {
        pause: |at| if is_first(at) && at.stage == 0 { 200_000.0 } else { 0.0 },
        drift: |at| if is_first(at) { 1000.0 } else { 0.0 },
        ..healthy
    };
    assert_eq!(finds("host_stall", stalled, healthy)["ranks"], json!([0]));
}

#[test]
fn a_slow_link() {
    for style in STYLES {
        let healthy = Job::new(style, 4, 2);
        let slow = Job { message: |replica, stage| if (replica, stage) == (1, 1) { 8000.0 } else { 200.0 }, ..healthy };
        assert_eq!(finds("slow_link", slow, healthy)["ranks"], json!([3, 5]));
    }
    let healthy = Job::new(Style::Plain, 4, 2);
    let slow = Job { all_reduce: |stage| if stage == 0 { 50_000.0 } else { 4000.0 }, ..healthy };
    assert_eq!(finds("slow_link", slow, healthy)["ranks"], json!([0, 1]));
}

#[test]
fn missing_ranks_are_not_taken_for_stalls() {
    for (style, missing) in STYLES.into_iter().flat_map(|style| [0, 3, 10].map(|missing| (style, missing))) {
        let job =
            Job { factor: |at| if (at.stage, at.replica) == (2, 2) { 1.5 } else { 1.0 }, ..Job::new(style, 4, 3) };
        let (step, folder) = job.run();
        std::fs::remove_file(folder.path(&format!("rank{missing}.json"))).unwrap();
        let result = diagnose(&folder);
        assert_eq!(
            (&result["causes"][0]["ranks"], &result["causes"][1]),
            (&json!([8]), &Value::Null),
            "{missing}: {result:#}"
        );
        assert_eq!(result["warnings"][0]["kind"], "missing_ranks");
        assert_near(&result["causes"][0]["cost_ns"], step - Job { factor: |_| 1.0, ..job }.run().0, 0.1, &result);
    }
}

#[test]
fn import_finds_the_schedule_without_annotations() {
    let (_, folder) = Job { noise: 0.0, factor: |at| 1.0 + at.stage as f64, ..Job::new(Style::Plain, 4, 2) }.run();
    let table = folder.run("import . --schedule ran.csv").json();
    assert_eq!(folder.read("ran.csv"), folder.run("export 1f1b -p 4 -m 8 --to pytorch").stdout);
    assert_eq!(table["stages"][2]["costs"]["backward"]["mean_ns"], 60_000_000);
}

#[test]
fn text_and_pictures_keep_a_trace_s_names_as_text() {
    let (_, folder) = Job {
        noise: 0.0,
        factor: |at| if at.replica + at.stage == 0 { 2.0 } else { 1.0 },
        ..Job::new(Style::Plain, 2, 2)
    }
    .run();
    folder.write("rank0.json", folder.read("rank0.json").replace("node0", "\\u001b[2Jnode"));
    let run = folder.run("diagnose . -o out.svg -o out.html");
    assert!(run.stdout.contains("rank 0 computes 1.99") && run.stdout.contains("on \\u{1b}[2Jnode"), "{run:?}");
    assert!(run.stdout.contains("zb-h1 gains"), "{run:?}");
    assert!(
        folder.read("out.svg").contains("rank 0, step 3: 1.99")
            && folder.read("out.svg").contains("every cause removed")
    );
    folder.run("diagnose -o rank0.json rank1.json").refuses_with("write to another file");
}

#[test]
fn a_trace_that_cannot_answer_says_what_to_record() {
    let folder = Folder::new();
    let event = json!({"ph": "X", "cat": "kernel", "name": "gemm", "ts": 1, "dur": 1, "args": null, "tid": null});
    folder.write(
        "a.json",
        json!({"distributedInfo": null, "deviceProperties": null, "traceEvents": [event]}).to_string(),
    );
    folder.run("diagnose a.json").refuses_with("profiler.step()");
    let (_, folder) = Job::new(Style::Plain, 1, 2).run();
    folder.write("rank1.json", folder.read("rank1.json").replace("ProfilerStep#", "ProfilerStep#9"));
    folder.run("diagnose .").refuses_with("no whole step in common");
}
