//! `check --fix`.

use serde_json::json;

use crate::common::Folder;

fn with_example(name: &str) -> Folder {
    let folder = Folder::new();
    folder.write(name, std::fs::read(format!("{}/examples/checking/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap());
    folder
}

#[test]
fn what_is_written_is_safe() {
    let cases = [
        ("crossed-sends.csv", "out.csv", ""),
        ("crossed-sends.csv", "out.csv", "--serial --cold"),
        ("crossed-sends.csv", "out.json", "--serial"),
        ("exchange.json", "out.json", "--cold"),
        ("no-tags.json", "out.json", ""),
        ("two-streams.json", "out.json", ""),
        ("one-queue.json", "out.json", "--one-queue"),
        ("opposite-orders.json", "out.json", "--serial"),
    ];
    for (name, output, options) in cases {
        let folder = with_example(name);
        let run = folder.run(&format!("check {name} {options} --fix -o {output} --json"));
        assert_eq!((run.status, &run.json()["fix"]["original"]["verdict"]), (0, &json!("unsafe")), "{run:?}");
        assert_eq!(folder.run(&format!("check {output} {options}")).status, 0, "{name}");
    }
}

#[test]
fn what_cannot_be_proved_is_not_written() {
    let cases = [
        ("compute-cycle.csv", "out.csv", "compute order"),
        ("missing-weight-pass.csv", "out.csv", "compute order"),
        ("crossed-sends.csv --activation 1GiB --memory-limit 1GiB", "out.csv", "out_of_memory"),
        ("hidden-sync.json", "out.json", "no transfer of the cycle"),
        ("early-wait.json", "out.json", "race"),
        ("skipped-collective.json", "out.json", "no partner"),
        ("uneven-shards.json", "out.json", "disagree"),
    ];
    for (schedule, output, reason) in cases {
        let folder = with_example(schedule.split(' ').next().unwrap());
        let run = folder.write(output, "mine").run(&format!("check {schedule} --fix -o {output}"));
        assert!(run.status == 1 && run.stdout.lines().last().unwrap().contains(reason), "{run:?}");
        assert_eq!(folder.read(output), "mine");
    }
}

#[test]
fn a_pipeline_keeps_its_compute_order_and_shows_what_moved() {
    let folder = with_example("crossed-sends.csv");
    let run = folder.run("check crossed-sends.csv --fix -o out.csv");
    let compute = |name| folder.run(&format!("export {name} --to pytorch --allow-unsafe")).stdout;
    assert_eq!(compute("out.csv"), compute("crossed-sends.csv"));
    insta::assert_snapshot!(format!("{}\n{}", run.stdout.rsplit("\n\n").next().unwrap(), folder.read("out.csv")));
}

#[test]
fn a_safe_file_only_gains_its_reductions() {
    let folder = with_example("no-reduce-grad.csv");
    let result = folder.run("check no-reduce-grad.csv --fix -o out.csv --json").json();
    let changes = json!([
        {"worker": 0, "description": "0REDUCE_GRAD is added after 0B1"},
        {"worker": 1, "description": "1REDUCE_GRAD is added after 1B1"},
    ]);
    assert_eq!((&result["fix"]["changes"], &result["warnings"]), (&changes, &json!([])));
}

#[test]
fn a_sound_schedule_has_nothing_to_repair() {
    assert_eq!(Folder::new().run("check 1f1b --fix").stdout, "safe\nnothing to repair\n");
}

#[test]
fn the_output_must_suit_the_schedule() {
    let folder = with_example("exchange.json");
    folder.run("check exchange.json --fix -o out.csv").refuses_with(".json for a program");
    folder.run("check exchange.json --fix -o out.svg").refuses_with(".json for a program");
    folder.run("check exchange.json --fix -o a.json -o b.json").refuses_with("give -o once");
    folder.run("check exchange.json --fix -o nowhere/a.json").refuses_with("no folder");
}
