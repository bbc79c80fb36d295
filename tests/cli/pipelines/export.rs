//! `export`.

use super::{MS, figures};
use crate::common::{Folder, debubble};

#[test]
fn orders_and_lowerings_are_pytorchs_cell_for_cell() {
    for (class, p, v, m) in [
        ("GPipe", 2, 1, 4),
        ("1F1B", 3, 1, 7),
        ("Interleaved1F1B", 3, 3, 4),
        ("LoopedBFS", 3, 3, 5),
        ("InterleavedZeroBubble", 3, 2, 6),
        ("ZBVZeroBubble", 4, 2, 3),
        ("DualPipeV", 3, 2, 7),
    ] {
        let path = format!("{}/tests/cli/pipelines/fixtures/{class}_p{p}_v{v}_m{m}.csv", env!("CARGO_MANIFEST_DIR"));
        let expected = std::fs::read_to_string(path).unwrap();
        let run = debubble(&format!("export Schedule{class} -p {p} -v {v} -m {m} --to pytorch-2.11-comms"));
        assert_eq!(run.stdout.lines().collect::<Vec<_>>(), expected.lines().collect::<Vec<_>>(), "{class}");
    }
}

#[test]
fn the_newer_form_has_a_wait_for_each_send_and_reduction() {
    assert_eq!(
        debubble("export gpipe -p 2 -m 1 --to pytorch-2.16-comms").stdout,
        "0UNSHARD,0F0,0SEND_F0,0RECV_B0,0B0,0WAIT_SEND_F0,0REDUCE_GRAD,0RESHARD,0WAIT_REDUCE_GRAD\n\
         1UNSHARD,1RECV_F0,1F0,1B0,1SEND_B0,1REDUCE_GRAD,1RESHARD,1WAIT_SEND_B0,1WAIT_REDUCE_GRAD\n"
    );
}

#[test]
fn it_says_what_step_time_the_file_will_have() {
    let there = figures("looped-bfs --transfers pytorch-2.11").0 / MS;
    assert!(debubble("export looped-bfs --to pytorch").stderr.contains(&format!("takes {there} ms")));
}

#[test]
fn a_program_keeps_the_step_time_and_the_memory() {
    let folder = Folder::new();
    for options in ["--transfers batched", "--transfers megatron-overlap", "--replicas 2 --shard --transfers tuned"] {
        let line = format!("interleaved {options} --message 1MB --activation 9MB --weights 50MB --bandwidth 10GB/s");
        assert_eq!(folder.run(&format!("export {line} --to program -o p.json")).status, 0);
        assert_eq!(figures(folder.path("p.json").to_str().unwrap()), figures(&line), "{options}");
    }
}

#[test]
fn an_unsafe_schedule_needs_leave() {
    let folder = Folder::new();
    folder.write("cycle.csv", "0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1\n").write("out", "before");
    for format in ["program", "pytorch", "pytorch-2.11-comms", "pytorch-2.16-comms"] {
        let refused = folder.run(&format!("export cycle.csv --to {format} -o out"));
        assert!(refused.status == 1 && refused.stderr.contains("--allow-unsafe"), "{refused:?}");
        assert_eq!(folder.read("out"), "before");
        assert_eq!(folder.run(&format!("export cycle.csv --to {format} --allow-unsafe -o forced")).status, 0);
        assert_eq!(folder.run("check forced").status, 1);
    }
    assert_eq!(debubble("export gpipe --activation 1GB --memory-limit 2GB --to pytorch").status, 1);
}

#[test]
fn what_the_format_cannot_hold_gets_a_reason() {
    debubble("export dualpipe --to pytorch").refuses_with("lives on workers 0 and 3");
    debubble("export ddp --to pytorch").refuses_with("only pipelines");
    debubble("export 1f1b --transfers batched --to pytorch-2.11-comms").refuses_with("or tuned");
}
