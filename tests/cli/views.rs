//! The summary of `simulate`, and its pictures. `tests/browser` opens them in a browser.

use crate::common::{Folder, debubble};
use serde_json::{Value, json};

const HOSTILE: &str = include_str!("views/hostile.json");
const CROSSED: &str = include_str!("views/crossed.json");

/// The picture that a command draws into a file of this name.
fn picture(command: &str, name: &str) -> String {
    let folder = Folder::new();
    let run = folder.write("crossed.json", CROSSED).run(&format!("{command} --json -o {name}"));
    assert!(run.status < 2, "{run:?}");
    folder.read(name)
}

fn largest_idle(options: &str) -> (String, u64) {
    let largest = &debubble(&format!("simulate {options} --json")).json()["largest_idle"];
    (largest["cause"].as_str().unwrap().to_owned(), largest["step_time_without_ns"].as_u64().unwrap())
}

fn step_time(options: &str) -> u64 {
    debubble(&format!("simulate {options} --json")).json()["step_time_ns"].as_u64().unwrap()
}

fn sum(object: &Value) -> u64 {
    object.as_object().unwrap().values().map(|part| part.as_u64().unwrap()).sum()
}

#[test]
fn the_summary() {
    let costs = "--forward 1,1,2,1 --backward 2,2,4,2 --transfer-time 250us --activation 1GiB --message 8MiB";
    insta::assert_snapshot!(debubble(&format!("simulate 1f1b -m 4 {costs}")).stdout);
}

#[test]
fn the_summary_of_many_workers_is_short_and_names_the_busiest() {
    let forward: Vec<&str> = (0..1024).map(|stage| if stage == 700 { "9" } else { "1" }).collect();
    let text = debubble(&format!("simulate gpipe -p 1024 -m 2 --forward {}", forward.join(","))).stdout;
    assert!(text.lines().count() < 30 && text.contains("\n   700 "), "{text}");
}

#[test]
fn with_equal_stages_and_free_transfers_all_idle_time_is_filling_and_draining() {
    for schedule in ["gpipe", "1f1b", "interleaved", "looped-bfs", "interleaved-zb", "zb-h1", "zb-v", "dualpipe-v"] {
        let idle = &debubble(&format!("simulate {schedule} -m 16 --json")).json()["idle"];
        assert_eq!(idle["fill_and_drain_ns"], sum(idle), "{schedule}: {idle}");
    }
    assert_eq!(largest_idle("1f1b"), ("fill_and_drain".into(), 24_000_000));
}

#[test]
fn the_step_without_a_cause_is_that_of_the_mended_schedule() {
    assert_eq!(largest_idle("1f1b --forward 1,1,5,1"), ("slower_stage".into(), step_time("1f1b --forward 2")));
    let even = step_time("interleaved --forward 1");
    assert_eq!(largest_idle("interleaved --forward 1,1,1,5,0,0,0,0"), ("slower_stage".into(), even));
    assert_eq!(largest_idle("1f1b -m 64 --transfer-time 500us"), ("transfer".into(), step_time("1f1b -m 64")));
    assert_eq!(largest_idle("interleaved -v 3 --transfer-time 400us --transfers pytorch-2.11").0, "queueing");
    assert_eq!(largest_idle("single-process-dp --launch-time 1ms").0, "host");
}

#[test]
fn the_parts_of_a_result_add_up() {
    let options =
        "zb-v --transfer-time 130us --transfers pytorch-2.11 --forward 1,2,1,1,3,1,1,1 --activation 1MB --message 3kB";
    let result = debubble(&format!("simulate {options} --json")).json();
    let (step, path) = (result["step_time_ns"].as_u64().unwrap(), &result["critical_path"]);
    for worker in result["workers"].as_array().unwrap() {
        assert_eq!(sum(&worker["idle"]) + worker["busy_ns"].as_u64().unwrap(), step);
        assert_eq!(worker["peak_memory_bytes"], sum(&worker["peak_memory"]));
    }
    assert_eq!(path["compute_ns"].as_u64().unwrap() + path["transfer_ns"].as_u64().unwrap(), step);
}

#[test]
fn a_large_result_has_its_causes_on_request() {
    let line = "simulate 1f1b -p 16 -m 1500 --transfer-time 100us --json";
    assert!(debubble(line).json().get("idle").is_none());
    // Each worker loses just the transfer time that is on the critical path, however it reaches it.
    let result = debubble(&format!("{line} --why")).json();
    assert_eq!(result["workers"][7]["idle"]["transfer_ns"], result["critical_path"]["transfer_ns"]);
    assert_eq!(result["idle"]["slower_stage_ns"], 0);
}

#[test]
fn svg_with_every_layer() {
    let options = "--transfer-time 500us --activation 1GiB --memory-limit 1.5GiB --show critical-path,idle,streams";
    insta::assert_snapshot!(picture(&format!("simulate 1f1b -p 2 -m 2 {options}"), "a.svg"));
}

#[test]
fn a_deadlock_is_drawn_up_to_the_stall_with_its_cycle() {
    let svg = picture("simulate crossed.json", "a.svg");
    assert!(svg.contains("nothing runs after 3 ms"));
    assert_eq!(svg.matches(r#"class="stuck marked""#).count(), 4);
    let text = debubble("simulate tests/cli/views/crossed.json").stdout;
    assert!(text.contains("| stuck at send gradient to 0") && !text.contains("step time"), "{text}");
}

#[test]
fn an_svg_of_a_million_ops_is_small() {
    for shape in ["-p 64 -m 1200", "-p 128 -m 256 --show idle,critical-path,memory", "-p 2048 -m 40"] {
        let svg = picture(&format!("simulate 1f1b {shape} --transfer-time 100us --activation 1MB"), "a.svg");
        assert!(svg.len() < 5_000_000 && svg.contains("narrow ops are merged"), "{shape}: {}", svg.len());
    }
}

#[test]
fn a_window_and_a_choice_of_workers_hold_in_every_format() {
    for name in ["a.svg", "a.html", "a.json"] {
        let picture = picture("simulate 1f1b --window 4.5ms..9.5ms --only-workers 0,2-3", name);
        for (op, is_shown) in [("3B0", true), ("2F2", true), ("3F0", false), ("0B1", false), ("1B0", false)] {
            assert_eq!(
                picture.contains(&format!("\"{op}\"")) || picture.contains(&format!(">{op} ")),
                is_shown,
                "{op} in {name}"
            );
        }
    }
}

#[test]
fn a_trace_has_exact_times_and_an_arrow_for_each_message() {
    let trace: Value = serde_json::from_str(&picture("simulate gpipe -p 2 -m 2 --forward 1001ns", "a.json")).unwrap();
    let events =
        |phase: &'static str| trace["traceEvents"].as_array().unwrap().iter().filter(move |e| e["ph"] == phase);
    let second = events("X").find(|event| event["name"] == "1F1").unwrap();
    assert_eq!([&second["ts"], &second["dur"]], [&json!(2.002), &json!(1.001)]);
    assert_eq!((events("s").count(), events("f").count()), (4, 4));
}

#[test]
fn names_stay_text_in_every_output() {
    let folder = Folder::new();
    let name = if cfg!(unix) { "<i>\u{1b}[1m.json" } else { "hostile.json" };
    let run = folder.write(name, HOSTILE).run(&format!("simulate {name} -o a.svg -o a.html -o a.json --show streams"));
    assert_eq!(run.status, 0, "{run:?}");
    let [svg, html, trace] = ["a.svg", "a.html", "a.json"].map(|name| folder.read(name));
    for output in [&run.stdout, &run.stderr, &svg, &html, &trace] {
        assert!(!output.contains(|c: char| (c.is_control() && c != '\n') || matches!(c, '\u{202e}' | '\u{ffff}')));
    }
    assert!(run.stdout.contains("|</scri"), "{}", run.stdout);
    for markup in ["<img", "<i>", "<b ", "<!--", "<svg onload", "<script>window"] {
        assert!(!svg.contains(markup) && !html.contains(markup), "{markup}");
    }
    assert!(svg.contains("&lt;b a=\"1\" b='2'&gt;&amp;amp; ]]&gt;"));
    assert_eq!(html.matches("</script>").count(), 2);
    let trace: Value = serde_json::from_str(&trace).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == "\\\"},{ ${1} `x` 中文 🙂"));
}

#[test]
fn steps_with_nothing_in_them_are_drawn() {
    let folder = Folder::new();
    folder.write("empty.json", r#"{"version": 1, "workers": [[], []]}"#);
    folder.write("stuck.json", r#"{"version": 1, "workers": [[{"op": "recv", "peer": 1}], []]}"#);
    for (schedule, status) in [("empty.json", 0), ("stuck.json", 1), ("1f1b --forward 0", 0), ("1f1b --forward 1ns", 0)]
    {
        let run = folder.run(&format!("simulate {schedule} -o a.svg -o a.html -o a.json --show critical-path,streams"));
        assert_eq!(run.status, status, "{run:?}");
        assert!(!folder.read("a.svg").contains("NaN"));
    }
}

#[test]
fn bad_outputs_are_refused_before_anything_is_written() {
    let folder = Folder::new();
    folder.write("crossed.json", CROSSED);
    for (options, words) in [
        ("1f1b -o a.png", "must end in .svg"),
        ("1f1b -o missing/a.svg", "there is no folder missing"),
        ("crossed.json -o ./crossed.json", "this is an input"),
        ("1f1b --costs crossed.json -o crossed.json", "this is an input"),
        ("1f1b --window 5..2", "must end after it starts"),
        ("1f1b --window 1s..", "it ends at 33 ms"),
        ("1f1b --only-workers 2-4", "there is no worker 4"),
        ("1f1b --show memory", "give --activation"),
        ("1f1b -p 200 -m 1 --show streams", "at most 128 workers"),
    ] {
        folder.run(&format!("simulate -o first.svg {options}")).refuses_with(words);
        assert!(!folder.path("first.svg").exists(), "{options}");
    }
    assert_eq!(folder.read("crossed.json"), CROSSED);
    folder.run("simulate 1f1b --window 1..2").refuses_with("--output");
}
