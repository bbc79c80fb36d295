//! Files that a release stored, which must open in every later one.

use crate::common::{Folder, debubble};
use serde_json::{Value, json};

const HANG: &str = include_str!("../stored/hang.replay.v1.json");

fn says(line: &str, words: &str) {
    let run = debubble(line);
    assert!(run.status == 0 && run.stdout.contains(words), "{run:?}");
}

#[test]
fn a_program_is_read_whole() {
    let stored: Value = serde_json::from_str(include_str!("../stored/sharded.program.v1.json")).unwrap();
    assert_eq!(debubble("export tests/stored/sharded.program.v1.json --to program").json(), stored);
}

#[test]
fn a_task_graph_is_read_whole() {
    let stored: Value = serde_json::from_str(include_str!("../stored/1f1b.graph.v1.json")).unwrap();
    assert_eq!(debubble("export tests/stored/1f1b.graph.v1.json --to graph").json(), stored);
}

#[test]
fn tables_price_a_schedule() {
    let time_of = |costs: &str, op: &str| {
        let program = debubble(&format!("export gpipe -p 2 -m 1 --costs tests/stored/{costs} --to program")).json();
        program["workers"][0].as_array().unwrap().iter().find(|own| own["op"] == op).unwrap()["time"].clone()
    };
    assert_eq!(time_of("layers.table.v1.json --layers 2 --tokens 2048", "compute"), "1520077ns");
    assert_eq!(time_of("links.table.v1.json --message 1MiB", "send"), "419840ns");
}

#[test]
fn replays_are_drawn_again() {
    says("plot tests/stored/hang.replay.v1.json", "it hung, as predicted");
    says("plot examples/1f1b.h200.replay.json", "predicted 776.4 ms, measured 776.4 ms: -0.003%");
    let folder = Folder::new();
    assert_eq!(folder.write("run.json", HANG).run("plot run.json -o a.svg -o b.html").status, 0);
    assert!(["a.svg", "b.html"].iter().all(|name| folder.read(name).contains("Measured on NVIDIA H200")));
}

#[test]
fn a_validation_is_scored_again() {
    says("plot tests/stored/cut.validation.v1.json", "4 step times are off by 0.91% on average and 1.12% at worst");
    says("plot tests/stored/alone.validation.v1.json", "2 step times are off by 0.42% on average");
}

#[test]
fn a_damaged_or_newer_replay_is_refused() {
    for (field, value, cause) in [
        ("/version", json!(2), "version"),
        ("/timelines", Value::Null, "--save"),
        ("/timelines/measured", json!([]), "has 0 entries"),
        ("/timelines/cycle", json!([99]), "op 99"),
        ("/timelines/predicted/0", json!({"ready_ns": 2, "start_ns": 2, "end_ns": 1}), "entry 0"),
    ] {
        let mut file: Value = serde_json::from_str(HANG).unwrap();
        *file.pointer_mut(field).unwrap() = value;
        Folder::new().write("run.json", file.to_string()).run("plot run.json").refuses_with(cause);
    }
}
