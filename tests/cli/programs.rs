//! Program files, and the figures that the engine gives for them, through the binary.

use crate::common::{Folder, debubble};
use serde_json::{Value, json};

fn simulate(workers: Value) -> crate::common::Run {
    Folder::new().write("p.json", json!({"version": 1, "workers": workers}).to_string()).run("simulate p.json --json")
}

fn figures(result: &Value) -> [&Value; 5] {
    ["verdict", "step_time_ns", "longest_span_ns", "bubble", "workers"].map(|field| &result[field])
}

#[test]
fn gpipe_and_1f1b_meet_their_closed_forms() {
    for (p, m) in [(1, 1), (2, 5), (4, 8), (7, 3)] {
        for schedule in ["gpipe", "1f1b"] {
            let result = debubble(&format!(
                "simulate {schedule} -p {p} -m {m} --forward 3ns --backward 5ns --activation 1 --json"
            ))
            .json();
            assert_eq!(result["step_time_ns"], (m + p - 1) * 8);
            assert!((result["bubble"].as_f64().unwrap() - (p - 1) as f64 / (m + p - 1) as f64).abs() < 1e-12);
            for worker in 0..p {
                let held = if schedule == "gpipe" { m } else { m.min(p - worker) };
                assert_eq!(result["workers"][worker]["peak_memory_bytes"], held, "{schedule} {p} {m}");
            }
        }
    }
}

#[test]
fn an_exported_program_simulates_as_its_schedule_does() {
    let costs =
        "--forward 1,2,3,4 --update 2ms --transfer-time 300us --message 1MiB --activation 5MiB --kept-for-weight 1MiB";
    for schedule in
        ["1f1b", "1f1b --transfers batched", "zb-h1 --transfers pytorch-2.11", "dualpipe", "dualpipe-v -p 2"]
    {
        let folder = Folder::new();
        assert_eq!(folder.run(&format!("export {schedule} {costs} --to program -o p.json")).status, 0);
        let direct = folder.run(&format!("simulate {schedule} {costs} --json")).json();
        assert_eq!(figures(&folder.run("simulate p.json --json").json()), figures(&direct), "{schedule}");
        assert_eq!(folder.run("export p.json --to program").stdout, folder.read("p.json"));
    }
}

#[test]
fn overlapping_compute_counts_once_and_host_time_counts_toward_the_step() {
    let compute = |time, stream| json!({"op": "compute", "time": time, "stream": stream});
    let result = simulate(json!([[compute("2ns", "a"), compute("3ns", "b"), {"op": "host", "time": "12ns"}]])).json();
    assert_eq!(
        (&result["step_time_ns"], &result["workers"][0]["busy_ns"], &result["bubble"]),
        (&json!(12), &json!(3), &json!(0.75))
    );
}

#[test]
fn memory_that_is_freed_as_another_op_starts_is_not_counted_twice() {
    let ops = json!([[
        {"op": "compute", "time": "1ms", "stream": "side"},
        {"op": "compute", "time": "1ms", "stream": "side", "allocates": 5},
        {"op": "compute", "time": "1ms", "allocates": 7, "frees": 7},
    ]]);
    assert_eq!(simulate(ops).json()["workers"][0]["peak_memory_bytes"], 7);
}

#[test]
fn a_bad_op_is_refused_with_its_place_and_its_cause() {
    let cases = [
        (json!({"op": "sned", "peer": 1}), "worker 0, op 0: unknown op `sned`; did you mean `send`?"),
        (json!({"op": "compute", "tiem": 1}), "unknown field `tiem`; did you mean `time`?"),
        (json!({"op": "compute", "time": "-1ms"}), "`-1ms` is negative"),
        (json!({"op": "compute", "peer": 1}), "`compute` has no field `peer`"),
        (json!({"op": "send"}), "`send` needs `peer`"),
        (json!({"op": "send", "peer": 7}), "there is no worker 7"),
        (json!({"op": "send", "peer": 1, "comm": "wrld"}), "did you mean `world`?"),
        (json!({"op": "reduce"}), "`reduce` needs `root`"),
        (json!({"op": "wait"}), "`wait` needs `event`"),
        (json!({"op": "sync", "stream": "a", "event": "e"}), "not both"),
        (json!({"op": "group", "ops": [{"op": "group", "ops": []}]}), "only sends and receives"),
        (json!({"op": "group", "ops": [{"op": "send", "peer": 1, "stream": "s"}]}), "the group's `comm` and `stream`"),
        (json!("compute"), "expected an op"),
    ];
    for (op, words) in cases {
        simulate(json!([[op], []])).refuses_with(words);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let cases = [
        (
            "{\"version\": 1,\n \"workers\": [[\n  {\"op\": \"compute\",\n   \"time\": true}]]}",
            "p.json: line 4, column 16",
        ),
        ("{\"version\": 1, \"workers\": [[", "cut off"),
        ("{\"version\": 2, \"actions\": 0, \"workers\": []}", "version 2 is unknown"),
        ("{\"version\": 1, \"workers\": []}", "at least one worker"),
        ("{\"version\": 1, \"comms\": {\"c\": [0, 0]}, \"workers\": [[]]}", "lists worker 0 twice"),
        (
            "{\"version\": 1, \"comms\": {\"c\": [0]}, \"workers\": [[], [{\"op\": \"all_reduce\", \"comm\": \"c\"}]]}",
            "not a member",
        ),
    ];
    for (text, words) in cases {
        Folder::new().write("p.json", text).run("check p.json").refuses_with(words);
    }
}

#[test]
fn times_that_would_overflow_are_refused() {
    simulate(json!([vec![json!({"op": "compute", "time": "3000000000s"}); 7]])).refuses_with("100 years");
}

#[test]
fn a_program_opens_in_any_encoding() {
    let text = r#"{"version": 1, "workers": [[{"op": "compute", "time": "5µs"}]]}"#;
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let windows: Vec<u8> = text.chars().map(|letter| letter as u8).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16[2..].to_vec(), utf16, windows] {
        assert_eq!(Folder::new().write("p", bytes).run("simulate p --json").json()["step_time_ns"], 5000);
    }
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let folder = Folder::new();
    folder.write("p.json", "old").run("export 1f1b --forward 1,2 --to program -o p.json").refuses_with("--forward");
    assert_eq!(folder.read("p.json"), "old");
}

#[test]
fn the_example_of_the_docs_takes_what_they_say() {
    assert!(include_str!("../../docs/programs.md").contains(include_str!("../../examples/handover.program.json")));
    assert_eq!(debubble("simulate examples/handover.program.json --json").json()["step_time_ns"], 4_100_000);
}
