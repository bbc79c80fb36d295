//! `debubble search`, and the `tuned` placement.

use crate::common::{Folder, debubble};
use serde_json::Value;

const UNEVEN: &str = "--forward 1ms --backward-input 1.2ms --backward-weight 800us --transfer-time 500us";

fn figure(result: &Value, field: &str) -> u64 {
    result[field].as_u64().unwrap_or_else(|| panic!("no {field} in {result}"))
}

fn step_time(line: &str) -> u64 {
    figure(&debubble(&format!("{line} --json")).json(), "step_time_ns")
}

#[test]
fn it_stops_at_the_bound_of_zero_bubble() {
    let run = debubble("search -v 1 --activation 2 --kept-for-weight 1 --memory-limit 8 --time-limit 3600s");
    assert_eq!(run.status, 0, "{run:?}");
    assert!(run.stdout.contains("27 ms, so this is optimal") && run.stdout.contains("this is "), "{run:?}");
}

/// The Zero Bubble authors' scheduler takes 95.2 ms here.
#[test]
fn it_beats_the_built_ins_on_a_slow_link() {
    let costs = "--backward-input 1.1ms --backward-weight 900us --transfer-time 1ms --activation 2 --kept-for-weight 1";
    let result = debubble(&format!("search -p 8 -v 1 -m 24 {costs} --memory-limit 32 --json")).json();
    assert_eq!([figure(&result, "step_time_ns"), figure(&result, "lower_bound_ns")], [86_000_000; 2]);
    assert!(figure(&result["best_built_in"], "time_ns") > 86_000_000);
    assert!(result["workers"].as_array().unwrap().iter().all(|worker| figure(worker, "peak_memory_bytes") <= 32));
}

#[test]
fn the_solver_proves_what_the_bound_cannot() {
    let line = format!("search -m 16 -v 1 {UNEVEN} --activation 2 --kept-for-weight 1 --memory-limit 8 --json");
    assert_eq!(debubble(&format!("{line} --time-limit 0")).json()["optimal"], false);
    assert_eq!(debubble(&line).json()["optimal"], true);
}

#[test]
fn the_span_has_its_own_optimum() {
    let result = debubble("search -v 1 --objective span --json").json();
    assert_eq!([figure(&result, "longest_span_ns"), figure(&result, "lower_bound_ns")], [24_000_000; 2]);
}

#[test]
fn other_chunk_counts_keep_the_model_the_same() {
    let result = debubble("search --json").json();
    assert_eq!([figure(&result, "chunks"), figure(&result, "step_time_ns")], [4, 24_750_000]);
    assert_eq!(figure(&result["workers"][0], "busy_ns"), 24_000_000);
    assert_eq!(debubble("search --activation 2 --json").json()["chunks"], 2, "two bytes have no quarter");
}

#[test]
fn the_exported_winner_takes_the_same_time_under_the_same_transfers() {
    for transfers in ["overlap", "blocking", "pytorch-2.11", "tuned"] {
        let folder = Folder::new();
        let options = format!("{UNEVEN} --activation 2 --memory-limit 12 --transfers {transfers} --json");
        let found = folder.run(&format!("search -p 3 -v 2 -m 6 {options} --time-limit 0 -o w.csv -o w.svg")).json();
        let again = folder.run(&format!("simulate w.csv {options}")).json();
        assert_eq!(
            (&again["verdict"], &again["step_time_ns"]),
            (&"safe".into(), &found["step_time_ns"]),
            "{transfers}"
        );
        assert!(folder.read("w.svg").contains("<svg"));
    }
}

#[test]
fn a_winner_with_tuned_transfers_carries_them_and_another_says_what_pytorch_loses() {
    let folder = Folder::new();
    let search =
        |transfers| folder.run(&format!("search -v 2 {UNEVEN} --transfers {transfers} --time-limit 0 --json -o w.csv"));
    let tuned = figure(&search("tuned").json(), "step_time_ns");
    let as_written = folder.run(&format!("simulate w.csv {UNEVEN} --json")).json();
    assert_eq!((figure(&as_written, "step_time_ns"), &as_written["transfers"]), (tuned, &"as written".into()));
    assert!(search("overlap").stderr.contains("w.csv leaves the transfers to PyTorch, where a step takes"));
    assert_eq!(search("pytorch-2.11").stderr, "");
}

#[test]
fn it_optimises_for_the_transfers_that_will_run() {
    let folder = Folder::new();
    let options = format!("-p 3 -v 2 -m 6 {UNEVEN} --json");
    assert_eq!(folder.run(&format!("search {options} -o ideal.csv")).status, 0);
    let in_pytorch =
        |line: &str| figure(&folder.run(&format!("{line} {options} --transfers pytorch-2.11")).json(), "step_time_ns");
    assert!(in_pytorch("search") < in_pytorch("simulate ideal.csv"));
}

#[test]
fn the_least_memory_that_it_names_is_enough_and_no_more() {
    let search = |limit: u64| {
        debubble(&format!("search -v 2 --activation 100 --message 7 --memory-limit {limit} --time-limit 0"))
    };
    let run = search(206);
    assert!(run.status == 1 && run.stderr.contains("the least that would do is 207 B"), "{run:?}");
    assert_eq!(search(207).status, 0);
}

#[test]
fn layers_are_balanced_and_simulate_takes_both_spellings() {
    let folder = Folder::new();
    let options = "--layers 12 --forward 1ms,1ms,1ms,3ms --json";
    let found = folder.run(&format!("search -v 1 -m 16 {options} -o w.csv")).json();
    assert_eq!(found["layers"][3], 1, "{found}");
    for spelling in ["layout", "megatron_layout"] {
        let layout = found[spelling].as_str().unwrap();
        let again = folder.run(&format!("simulate w.csv {options} --layout {layout}")).json();
        assert_eq!(again["step_time_ns"], found["step_time_ns"]);
    }
}

#[test]
fn under_megatron_it_gives_flags_for_a_better_split() {
    let options = "-m 16 --layers 12 --forward 1ms,1ms,1ms,3ms";
    let found = debubble(&format!("search -v 1 {options} --transfers megatron-overlap --json")).json();
    assert!(figure(&found, "step_time_ns") < step_time(&format!("simulate 1f1b {options} --transfers batched")));
    let layout = found["megatron_layout"].as_str().unwrap();
    let flags = format!("--pipeline-model-parallel-size 4 --pipeline-model-parallel-layout '{layout}'");
    assert_eq!(found["megatron_flags"], flags);
}

#[test]
fn bad_requests_are_refused_before_the_search() {
    debubble("search --memory-limit 1GiB").refuses_with("needs the size of activations");
    debubble("search -p 1000 -m 100000").refuses_with("over the search's limit");
    debubble("search --forward 900000000s").refuses_with("limit");
    debubble("search --lead 2").refuses_with("leave out --lead");
    debubble("search --forward-only").refuses_with("no backward");
    debubble("search --layout 1,2,3").refuses_with("cannot share equally");
    debubble("search -o winner.txt").refuses_with("must end in");
    debubble("search -o no/such/winner.csv").refuses_with("no folder");
}

#[test]
fn tuned_transfers_reach_the_ideal_where_pytorch_loses_a_third() {
    let time = |transfers| {
        step_time(&format!("simulate interleaved -p 8 -m 16 --transfer-time 170us --transfers {transfers}"))
    };
    assert_eq!(["overlap", "tuned", "pytorch-2.11"].map(time), [122_100_000, 122_100_000, 191_060_000]);
}

#[test]
fn tuned_files_load_back_in_both_forms_and_are_safe_on_a_strict_device() {
    let folder = Folder::new();
    let tuned = step_time(&format!("simulate zb-v {UNEVEN} --transfers tuned"));
    for form in ["pytorch-2.11-comms", "pytorch-2.16-comms"] {
        assert_eq!(folder.run(&format!("export zb-v {UNEVEN} --transfers tuned --to {form} -o t.csv")).status, 0);
        assert_eq!(figure(&folder.run(&format!("simulate t.csv {UNEVEN} --json")).json(), "step_time_ns"), tuned);
        assert_eq!(folder.run("check t.csv --cold --serial").status, 0);
    }
}

#[test]
fn tuning_an_unsound_order_leaves_its_fault_to_the_checker() {
    let folder = Folder::new();
    folder.write("stuck.csv", "0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1\n");
    folder.write("twice.csv", "0F0,0F0,0B0\n1F0,1B0\n");
    for file in ["stuck.csv", "twice.csv"] {
        assert_eq!(folder.run(&format!("check {file} --transfers tuned")).status, 1, "{file}");
    }
}
