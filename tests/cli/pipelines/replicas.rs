//! Pipelines with replicas. Every figure here can be worked out on paper.
//!
//! With 2 replicas and 1 GB/s, the 4 MB of a stage take 2 ms to gather or to scatter, and 4 ms to all-reduce.

use super::{MS, figures, kinds};
use crate::common::{Folder, debubble};

const MB: u64 = 1_000_000;
const CLUSTER: &str = "--replicas 2 --bandwidth 1GB/s --weights 4MB --optimizer-state 8MB --transfer-time 0";

fn step_ms(line: &str) -> u64 {
    let (step_time, _) = figures(&format!("{line} {CLUSTER}"));
    assert_eq!(step_time % MS, 0);
    step_time / MS
}

#[test]
fn the_first_stages_all_reduce_follows_the_whole_pipeline() {
    // (m + p - 1)(F + B) = 15, then the all-reduce, then the optimizer.
    for transfers in ["overlap", "blocking", "batched"] {
        assert_eq!(step_ms(&format!("1f1b -p 2 -m 4 --update 3ms --transfers {transfers}")), 15 + 4 + 3);
    }
    assert_eq!(figures(&format!("1f1b -p 2 -m 4 {CLUSTER}")).1, [16 * MB; 4]);
}

#[test]
fn a_later_chunks_all_reduce_hides_behind_an_earlier_chunks_backwards() {
    // Stage 1's backwards end at 16 and stage 0's at 24, so only stage 0's all-reduce shows.
    let result = debubble(&format!("simulate looped-bfs -p 1 -v 2 -m 4 {CLUSTER} --json")).json();
    assert_eq!(result["step_time_ns"], (24 + 4) * MS);
    assert_eq!([&result["hidden_communication_ns"], &result["exposed_communication_ns"]], [4 * MS, 4 * MS]);
    // With one microbatch they end at 4 and 6, and the second all-reduce queues behind the first.
    assert_eq!(step_ms("looped-bfs -p 1 -v 2 -m 1"), 4 + 4 + 4);
}

#[test]
fn sharding_adds_a_gather_and_halves_the_reduction_and_the_optimizer() {
    assert_eq!(step_ms("1f1b -p 2 -m 4 --shard --update 4ms"), 2 + 15 + 2 + 2);
    // Half of the 16 MB, with the whole weights and the whole gradients of the stage.
    assert_eq!(figures(&format!("1f1b -p 2 -m 4 --shard {CLUSTER}")).1, [(8 + 4 + 4) * MB; 4]);
}

#[test]
fn only_three_stages_are_gathered_at_a_time() {
    // Gathers are fetched two stages ahead, and hide behind 4 ms of forwards; only the first shows.
    let (step_time, peaks) = figures(&format!("looped-bfs -p 1 -v 6 -m 4 --shard --forward-only {CLUSTER}"));
    assert_eq!((step_time, peaks), ((2 + 24) * MS, vec![(6 * 2 + 3 * 4) * MB; 2]));
}

#[test]
fn a_file_decides_where_the_collectives_go() {
    let folder = Folder::new();
    let step_ms = |row: &str| {
        let result = folder.write("s.csv", row).run(&format!("simulate s.csv {CLUSTER} --json")).json();
        result["step_time_ns"].as_u64().unwrap() / MS
    };
    assert_eq!(step_ms("0F0,1F0,1B0,1REDUCE_GRAD,0B0,0REDUCE_GRAD"), 4 + 4 + 4);
    assert_eq!(step_ms("0F0,1F0,1B0,1REDUCE_GRAD,1WAIT_REDUCE_GRAD,0B0,0REDUCE_GRAD,0WAIT_REDUCE_GRAD"), 6 + 4 + 4);

    folder.write("s.csv", "0UNSHARD,0F0,0RESHARD,0B0,0REDUCE_GRAD");
    assert_eq!(kinds(&folder.run(&format!("check s.csv {CLUSTER} --shard --json")).json(), "findings"), ["incomplete"]);
}

#[test]
fn every_schedule_is_safe_with_replicas_even_one_op_at_a_time() {
    for name in ["interleaved -v 4", "interleaved-zb", "zb-h2", "zb-v", "v-min", "dualpipe", "dualpipe-v"] {
        for options in ["", "--shard", "--shard --transfers pytorch-2.11", "--shard --transfers blocking --serial"] {
            assert_eq!(debubble(&format!("check {name} {options} {CLUSTER}")).status, 0, "{name} {options}");
        }
    }
}

#[test]
fn ddp_and_fsdp_are_a_pipeline_of_one_stage() {
    let given = "--layers 6 --weights 9MB --activation 1MB --update 1 --bandwidth 2GB/s --latency 10us";
    for model in [given, "--model llama3-8b", "--model gpt3-13b --gpus-per-node 4 --tensor-parallel 2"] {
        for (name, options) in [
            ("ddp", "-m 1"),
            ("ddp", "-m 3 --bucket-size 2GB"),
            ("fsdp", "-m 1"),
            ("fsdp", "-m 3 --prefetch 2 --no-reshard"),
        ] {
            let shard = if name == "fsdp" { "--shard" } else { "" };
            let pipeline = figures(&format!("1f1b -p 1 --replicas 8 {shard} {options} {model}"));
            assert_eq!(pipeline, figures(&format!("{name} -p 8 {options} {model}")), "{name} {options} {model}");
        }
    }
}

#[test]
fn a_picture_simulates_every_rank_and_gives_the_same_result() {
    let folder = Folder::new();
    let links = "--layers 8 --weights 30MB --bandwidth 10GB/s --latency 5us --gpus-per-node 4";
    for line in [
        format!("simulate zb-v -p 2 -m 4 --replicas 8 --message 9MB {links} --nics-per-node 2 --overlap-slowdown 1.2"),
        format!("simulate dualpipe -p 2 -m 4 --replicas 6 --shard --sum-copies {links} --share-links --forward 1,2"),
        format!("simulate 1f1b -p 2 --replicas 3 {links} --activation 1GB --memory-limit 6GB"),
        format!("check 1f1b -p 2 --replicas 4 {links} --serial --cold"),
        format!("simulate ddp -p 6 {links} --share-links --tokens 128 --forward 2"),
        format!("simulate fsdp -p 8 {links} --overlap-slowdown 1.5"),
        "simulate inter-batch --lookup 1s --overlap-slowdown 1.5".into(),
    ] {
        let (folded, whole) = (folder.run(&format!("{line} --json")), folder.run(&format!("{line} --json -o t.json")));
        assert_eq!((folded.status, &folded.stdout), (whole.status, &whole.stdout), "{line}");
        assert!(folded.json().is_object());
    }
}

#[test]
fn replicas_that_are_too_many_to_write_out_are_still_simulated() {
    let line = "1f1b -p 2 -m 300 --replicas 20000";
    assert_eq!(debubble(&format!("check {line}")).status, 0);
    debubble(&format!("export {line} --to program")).refuses_with("limit");
}
