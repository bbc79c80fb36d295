//! What PyTorch's runtime and Megatron really do.

use serde_json::Value;

use super::{MS, figures, kinds};
use crate::common::{Folder, debubble};

fn simulate(line: &str) -> Value {
    debubble(&format!("simulate {line} --json")).json()
}

fn of_workers(result: &Value, pointer: &str) -> Vec<u64> {
    result["workers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|worker| worker.pointer(pointer).unwrap().as_u64().unwrap())
        .collect()
}

#[test]
fn pytorch_2_11_holds_a_receive_buffer_for_every_microbatch() {
    let buffers = |result: &Value| of_workers(result, "/peak_memory/receive_buffers_bytes");
    let held = |line: &str| buffers(&simulate(&format!("{line} -m 32 --message 1")));
    // As counted in PyTorch's own stages.
    assert_eq!(held("1f1b --transfers pytorch-2.11"), [32, 64, 64, 32]);
    assert_eq!(held("1f1b --transfers pytorch-2.11 --forward-only"), [0, 32, 32, 32]);
    assert_eq!(held("zb-v -p 2 --transfers pytorch-2.11"), [64, 128]);
    assert!(held("1f1b --transfers pytorch-2.16").iter().all(|count| (1..=4).contains(count)));

    let folder = Folder::new();
    for (version, is_up_front) in [("2.11", true), ("2.16", false)] {
        folder.run(&format!("export 1f1b -m 32 --to pytorch-{version}-comms -o s.csv"));
        assert_eq!(buffers(&folder.run("simulate s.csv --message 1 --json").json())[1] == 64, is_up_front);
    }
}

#[test]
fn pytorch_recomputes_again_in_w() {
    let line = "-p 2 -m 4 --forward 2 --backward-input 3 --backward-weight 1 --recompute";
    let busy = |result: &Value| of_workers(result, "/busy_ns").iter().map(|busy| busy / MS / 4).collect::<Vec<_>>();
    for version in ["2.11", "2.16"] {
        let split = simulate(&format!("zb-h1 {line} --transfers pytorch-{version}"));
        assert_eq!((busy(&split), kinds(&split, "warnings")), (vec![8, 10], vec!["recomputed_in_w".into()]));
        let whole = simulate(&format!("1f1b {line} --transfers pytorch-{version}"));
        assert_eq!((busy(&whole), kinds(&whole, "warnings")), (vec![8, 8], vec![]));
    }
    assert_eq!(busy(&simulate(&format!("zb-h1 {line}"))), [8, 8]);
}

#[test]
fn pytorch_2_16_has_a_communicator_for_each_directed_pair() {
    assert_eq!(simulate("interleaved --transfers pytorch-2.16")["communicators"], "edge");
    assert_eq!(simulate("interleaved --transfers pytorch-2.16 --communicators shared")["communicators"], "shared");
}

#[test]
fn a_layout_sets_the_chunks() {
    let layout = "interleaved -p 2 --layout Et|(tt|)*4,tL";
    assert_eq!(figures(layout), figures(&format!("{layout} -v 3")));
    debubble(&format!("simulate {layout} -v 2")).refuses_with("--layout has 6 stages");
    debubble("simulate interleaved -p 4 --layout 1,2,2,2,2,1").refuses_with("4 workers cannot share");
    assert_eq!(
        figures("1f1b -p 2 --layout [['embedding','decoder'],['decoder','decoder','loss']]"),
        figures("1f1b -p 2 --layout 1,2")
    );
}

#[test]
fn tensor_parallelism_draws_a_warning_about_megatrons_one_queue() {
    let warns = |line: &str| {
        let result = debubble(&format!("{line} --layers 8 --message 1MiB --bandwidth 1GB/s --json")).json();
        kinds(&result, "warnings").contains(&"megatron_needs_one_queue".into())
    };
    for command in ["simulate interleaved --transfers megatron-0.18", "compare -p 2 -m 2 -v 1", "search -p 2 -m 2 -v 1"]
    {
        assert!(warns(&format!("{command} --tensor-parallel 2")), "{command}");
    }
    for options in ["", "--tensor-parallel 2 --one-queue", "--tensor-parallel 2 --transfers pytorch-2.16"] {
        assert!(!warns(&format!("check interleaved {options}")), "{options}");
    }
}
