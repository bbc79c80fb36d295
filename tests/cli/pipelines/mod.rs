//! Pipelines, from the command line.

mod export;
mod frameworks;
mod replicas;

use crate::common::{Folder, debubble};

const MS: u64 = 1_000_000;

/// The step time, and each worker's peak memory.
#[track_caller]
fn figures(line: &str) -> (u64, Vec<u64>) {
    let result = debubble(&format!("simulate {line} --json")).json();
    assert_eq!(result["verdict"], "safe");
    let peaks =
        result["workers"].as_array().unwrap().iter().map(|worker| worker["peak_memory_bytes"].as_u64().unwrap());
    (result["step_time_ns"].as_u64().unwrap(), peaks.collect())
}

fn kinds(result: &serde_json::Value, list: &str) -> Vec<String> {
    result[list].as_array().unwrap().iter().map(|item| item["kind"].as_str().unwrap().into()).collect()
}

#[test]
fn a_lead_sets_how_many_microbatches_are_in_flight() {
    assert_eq!(figures("1f1b -p 3 -m 6 --activation 1 --lead 5"), (24 * MS, vec![5, 4, 3]));
    assert_eq!(figures("1f1b -p 3 -m 6 --activation 1 --lead 1"), (6 * 9 * MS, vec![1, 1, 1]));
}

#[test]
fn a_group_size_gives_megatrons_order() {
    let run = debubble("export interleaved -p 2 -m 5 --group-size 3 --to pytorch");
    assert_eq!(
        run.stdout,
        "0F0,0F1,0F2,2F0,2F1,2F2,2B0,0F3,2B1,0F4,2B2,2F3,0B0,2F4,0B1,0B2,2B3,2B4,0B3,0B4\n\
         1F0,1F1,1F2,3F0,3B0,3F1,3B1,3F2,3B2,1F3,1B0,1F4,1B1,3F3,1B2,3F4,3B3,3B4,1B3,1B4\n"
    );
}

#[test]
fn forward_only_has_no_backward_and_no_optimizer() {
    assert_eq!(figures("zb-h1 -p 4 -m 8 --forward-only --update 5ms --activation 3"), (11 * MS, vec![3; 4]));
    let folder = Folder::new();
    let run = folder.write("s.csv", "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1").run("simulate s.csv --forward-only --json");
    assert_eq!(run.json()["step_time_ns"], 3 * MS);
}

#[test]
fn recomputation_trades_a_forward_for_memory() {
    // Four inputs of 1 for each of four microbatches, and the other 99 of one layer while it is rebuilt.
    let model = "gpipe -p 1 -m 4 --layers 4 --activation 100 --message 1";
    assert_eq!(figures(model), (4 * 12 * MS, vec![1600]));
    assert_eq!(figures(&format!("{model} --recompute")), (4 * 16 * MS, vec![16 + 99]));
    // W still needs its 30 of every layer, from I onwards.
    let split = "zb-h1 -p 1 -m 4 --layers 4 --activation 100 --kept-for-weight 30 --message 1 --recompute";
    assert_eq!(figures(split), (4 * 16 * MS, vec![120 + 99]));
}

#[test]
fn what_does_not_fit_is_refused_with_what_would() {
    for (line, words) in [
        ("dualpipe -p 5", "such as 4 or 6"),
        ("zb-v -v 3", "only with -v 2"),
        ("interleaved -p 4 -m 10 --group-size 4", "a group size of 5 works"),
        ("gpipe --lead 2", "only 1f1b"),
        ("zb-h1 --transfers batched", "split backward"),
        ("interleaved -p 2 --transfers batched", "megatron-overlap"),
        ("interleaved -p 4 -m 2 --transfers batched", "fewer microbatches than there are workers"),
        ("1f1b --transfers blokcing", "blocking"),
        ("1f1b -p 64 -m 4096 --replicas 20000", "limit"),
        ("interleaved -v 4000000000", "limit"),
        ("tests/cli/pipelines/fixtures/GPipe_p2_v1_m4.csv -p 4", "it has 2 workers"),
    ] {
        debubble(&format!("simulate {line}")).refuses_with(words);
    }
}

#[test]
fn an_option_that_changes_nothing_draws_a_warning() {
    for options in ["--communicators pair", "--shard", "--forward-only --recompute"] {
        assert_eq!(kinds(&debubble(&format!("check 1f1b {options} --json")).json(), "warnings"), ["ignored_option"]);
    }
}

#[test]
fn the_summary_names_its_placement_and_gives_pytorchs_step_time() {
    let in_pytorch = figures("looped-bfs --transfers pytorch-2.11").0;
    assert!(in_pytorch > figures("looped-bfs").0);
    let line = |text: &str, label| text.lines().find(|line| line.starts_with(label)).map(String::from);
    let text = debubble("simulate looped-bfs").stdout;
    assert!(line(&text, "transfers").unwrap().contains("overlap"));
    assert!(line(&text, "in PyTorch").unwrap().contains(&format!("{} ms", in_pytorch / MS)), "{text}");
    assert_eq!(line(&debubble("simulate dualpipe").stdout, "in PyTorch"), None);
}

#[test]
fn a_files_own_transfers_run_as_written_unless_others_are_asked_for() {
    let folder = Folder::new();
    folder.write(
        "crossed.csv",
        "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1\n",
    );
    let check = |options| folder.run(&format!("check crossed.csv --json {options}")).json();
    assert_eq!(kinds(&check(""), "findings"), ["deadlock"]);
    assert!(kinds(&check(""), "warnings").contains(&"missing_reduce_grad".into()));
    assert_eq!(check("--communicators edge")["verdict"], "safe");
    assert_eq!(check("--transfers pytorch-2.11")["verdict"], "safe");
}

#[test]
fn a_cycle_in_the_compute_order_is_a_deadlock_under_every_placement() {
    let folder = Folder::new();
    folder.write("cycle.csv", "0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1\n");
    for transfers in ["overlap", "blocking", "batched", "pytorch-2.11", "tuned"] {
        let result = folder.run(&format!("check cycle.csv --json --transfers {transfers}")).json();
        assert_eq!(kinds(&result, "findings"), ["deadlock"], "{transfers}");
    }
}
