//! What `replay` does before it needs a GPU.

use std::process::Command;

use crate::common::Folder;

#[test]
fn without_a_gpu_it_exits_3_with_advice() {
    let output = Command::new(crate::common::binary())
        .args(["replay", "1f1b"])
        .env("CUDA_VISIBLE_DEVICES", "")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stderr).contains("nvidia-smi"));
}

#[test]
fn an_unsafe_schedule_is_not_run_unless_allowed() {
    let run = Folder::new()
        .write("p.json", r#"{"version": 1, "workers": [[{"op": "recv", "peer": 1}], []]}"#)
        .run("replay p.json --json");
    assert_eq!((run.status, run.json()["findings"][0]["kind"].as_str()), (1, Some("deadlock")));
    assert!(run.stderr.contains("--allow-unsafe") && run.json().get("observed").is_none(), "{run:?}");
}

#[test]
fn a_schedule_too_wide_for_one_gpu_is_refused() {
    crate::common::debubble("replay 1f1b -p 64").refuses_with("316 streams, over the limit of 128");
}

#[test]
fn layers_take_sizes_and_no_costs() {
    crate::common::debubble("replay 1f1b --compute layers --forward 1ms").refuses_with("takes no --forward");
    crate::common::debubble("replay ddp --compute layers").refuses_with("runs a pipeline");
}
