//! `search`, `compare` and `simulate` tell one story, and say what it rests on.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::common::{Folder, debubble};

fn time(result: &Value) -> u64 {
    result["step_time_ns"].as_u64().unwrap_or_else(|| panic!("no step time in {result}"))
}

/// Costs, a placement, and some of the options that change the timing.
fn random_options(rng: &mut Rng) -> String {
    let [forward, input, weight, transfer] = [(); 4].map(|()| 40 * rng.u32(1..40));
    let transfers = ["overlap", "blocking", "pytorch-2.11", "tuned", "megatron-overlap"][rng.usize(..5)];
    let mut options = format!(
        "--forward {forward}us --backward-input {input}us --backward-weight {weight}us --transfer-time {transfer}us \
         --transfers {transfers} --json"
    );
    for more in ["--share-links", "--overlap-slowdown 1.5", "--one-queue", "--serial", "--cold", "--buffer 1MiB"] {
        if rng.u8(..3) == 0 {
            options += &format!(" {more}");
        }
    }
    options
}

#[test]
fn all_give_the_same_time_and_search_never_loses_to_compare() {
    let (mut rng, folder, mut cases) = (Rng::with_seed(1), Folder::new(), 0);
    for _ in 0..16 {
        let (shape, options) = (format!("-p {} -m {}", rng.u32(2..4), rng.u32(3..6)), random_options(&mut rng));
        let ranking = folder.run(&format!("compare {shape} {options}")).json();
        // DualPipe keeps two copies of each stage, which no search tries.
        let Some(row) = ranking["schedules"].as_array().unwrap().iter().find(|row| row["name"] != "dualpipe") else {
            continue;
        };
        let (name, workers, chunks) = (row["name"].as_str().unwrap(), &row["workers"], &row["chunks"]);
        let alone = folder.run(&format!("simulate {name} {shape} -v {chunks} --cost-stages {workers} {options}"));
        // Megatron's groups of microbatches may differ from PyTorch's.
        if !options.contains("megatron") {
            assert_eq!(time(&alone.json()), time(row), "{name} {shape} {options}");
        }

        let found = folder.run(&format!("search {shape} {options} --time-limit 0 -o w.csv")).json();
        assert!(
            time(&found) <= time(row) && found["lower_bound_ns"].as_u64() <= Some(time(&found)),
            "{shape} {options}"
        );
        assert_eq!(found["best_built_in"]["time_ns"].as_u64().map(|best| best <= time(row)), Some(true));
        let more: Vec<String> = serde_json::from_value(found["files"][0]["simulate_options"].clone()).unwrap();
        let again = folder.run(&format!("simulate w.csv {options} {}", more.join(" "))).json();
        assert_eq!(time(&again), time(&found), "{shape} {options}");
        cases += 1;
    }
    assert!(cases >= 12, "{cases}");
}

#[test]
fn terapipe_chooses_its_slices_under_the_timing_given() {
    let line =
        "simulate terapipe -p 3 -m 1 --tokens 8 --transfer-time 300us --transfers tuned --serial --overlap-slowdown 2";
    let with = |slices: &str| debubble(&format!("{line} --slices {slices} --json")).json();
    let chosen = with("auto");
    assert_eq!(time(&with(chosen["slices_option"].as_str().unwrap())), time(&chosen));
    assert!((1..=8).all(|count| time(&chosen) <= time(&with(&count.to_string()))));
}

#[test]
fn tuned_does_not_lose_where_streams_share_a_queue() {
    for queue in ["--one-queue", "--serial"] {
        let line = format!("simulate 1f1b --transfer-time 500us {queue} --json --transfers");
        let [tuned, pytorch] = ["tuned", "pytorch-2.11"].map(|it| time(&debubble(&format!("{line} {it}")).json()));
        assert!(tuned <= pytorch, "{queue}");
    }
}

#[test]
fn a_gain_from_an_assumed_split_says_so_and_gives_the_best_without_it() {
    let (line, folder) = ("-v 1 --forward 1ms --backward 2ms", Folder::new());
    let found = debubble(&format!("search {line} --json")).json();
    assert_eq!(
        (&found["split_is_assumed"], &found["best_whole_backward"]["time_ns"]),
        (&json!(true), &json!(33_000_000))
    );
    let text = debubble(&format!("search {line}")).stdout;
    assert!(text.contains("whose times are assumed") && text.contains("takes 33 ms"), "{text}");
    let whole = folder.run(&format!("search {line} --whole-backward -o w.csv --json")).json();
    assert_eq!((time(&whole), &whole["optimal"]), (33_000_000, &json!(true)));
    assert!(!folder.read("w.csv").contains('W'));
    assert_eq!(debubble(&format!("search {line} --backward-weight 1ms --json")).json()["split_is_assumed"], false);

    assert_eq!(time(&debubble(&format!("compare {line} --json")).json()["best_whole_backward"]), 33_000_000);
    assert_eq!(time(&debubble(&format!("compare {line} --whole-backward --json")).json()["schedules"][0]), 33_000_000);
}

#[test]
fn the_shape_comes_from_a_csv_or_an_imported_table() {
    let folder = Folder::new();
    let trace = |stage: u32| {
        let event = |(index, action): (u32, &str)| json!({"ph": "X", "cat": "user_annotation", "name": format!("PP:{stage}{action}"), "pid": 1, "tid": 1, "ts": 2000 * index, "dur": 1000});
        let events: Vec<Value> = (0..).zip(["F0", "F1", "F2", "B0", "B1", "B2"]).map(event).collect();
        json!({"distributedInfo": {"rank": stage}, "traceEvents": events}).to_string()
    };
    folder.write("a.json", trace(0)).write("b.json", trace(1));
    assert_eq!(folder.run("import a.json b.json -o t.json --schedule ran.csv").status, 0);
    for source in ["--costs t.json", "ran.csv --backward 1ms"] {
        let found = folder.run(&format!("search {source} -v 1 --json")).json();
        assert_eq!(
            (found["workers"].as_array().unwrap().len(), &found["workers"][0]["busy_ns"]),
            (2, &json!(6_000_000))
        );
        let best = &folder.run(&format!("compare {source} --json")).json()["schedules"][0];
        assert_eq!((&best["workers"], &best["microbatches"]), (&json!(2), &json!(3)));
    }
    let own = time(&folder.run("simulate ran.csv --costs t.json --json").json());
    assert_eq!(folder.run("search ran.csv --costs t.json -v 1 --json").json()["given"]["time_ns"], own);
    assert!(folder.run("compare ran.csv --costs t.json").stdout.contains("ran.csv"));
    folder.run("search ran.csv -p 3").refuses_with("brings its own shape");
}

#[test]
fn it_prints_the_lines_that_load_its_file() {
    let text = Folder::new().run("search -p 2 -m 4 -v 2 --transfers tuned --time-limit 0 -o w.csv").stdout;
    assert!(text.contains("_PipelineScheduleRuntime(stages, 4,"), "{text}");
    assert!(text.contains(r#"schedule._load_csv("w.csv", format="compute_comms")"#), "{text}");
}

#[test]
fn the_least_limit_is_accepted_though_the_split_of_layers_depends_on_the_limit() {
    let line = "search -p 2 -m 6 --model llama3-8b --replicas 2 --shard --time-limit 0 --json --memory-limit";
    let refusal = debubble(&format!("{line} 1")).stderr;
    let least = refusal.split(['(', ')']).find_map(|part| part.strip_suffix(" bytes")).expect(&refusal);
    assert_eq!(debubble(&format!("{line} {least}")).json()["verdict"], "safe");
}

#[test]
fn a_shape_that_megatron_refuses_is_not_called_unsafe() {
    let found = debubble("search -p 1 -v 2 --transfers megatron-overlap --json").json();
    assert_eq!((time(&found), &found["warnings"][0]["kind"]), (48_000_000, &json!("not_for_megatron")));
    debubble("search -p 4 -m 2 -v 2 --transfers megatron-overlap").refuses_with("does not fit");
}

#[test]
fn a_large_step_has_the_same_figures_with_and_without_a_timeline() {
    for transfers in ["overlap", "pytorch-2.11"] {
        let line = format!(
            "simulate 1f1b -p 8 -m 3000 --transfer-time 1.3ms --activation 9 --message 2 --transfers {transfers} --json"
        );
        let (quick, full) =
            (debubble(&line).json(), debubble(&format!("{line} --overlap-slowdown 1.00000000000001")).json());
        for field in ["verdict", "warnings", "step_time_ns", "longest_span_ns", "bubble", "workers"] {
            assert_eq!(quick[field], full[field], "{field} under {transfers}");
        }
    }
}

#[test]
fn a_comparison_that_is_too_large_to_draw_is_refused_at_once() {
    Folder::new().run("compare -p 64 -m 6000 -o o.svg").refuses_with("give --top 2");
}
