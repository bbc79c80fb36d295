//! Options as such: other spellings, the short help, and those that change nothing.

use crate::common::debubble;

const LAYER_FILE: &str = "--layer-file examples/transformer.layers.json";
const TABLE: &str = "--costs examples/gpt3-13b.h200.json";

/// The options that are said to have no effect.
fn unused(line: &str) -> Vec<String> {
    let result = debubble(&format!("{line} --json")).json();
    let warnings = result["warnings"].as_array().unwrap().iter().filter(|warning| warning["kind"] == "ignored_option");
    warnings.map(|warning| warning["message"].as_str().unwrap().split(' ').next().unwrap().into()).collect()
}

#[test]
fn an_option_that_changes_nothing_warns() {
    for (line, option) in [
        (&*format!("simulate fsdp {LAYER_FILE}"), "--tensor-parallel 2"),
        (&format!("simulate ddp {LAYER_FILE}"), TABLE),
        ("simulate 1f1b", "--sum-copies"),
        ("simulate 1f1b", "--tokens 4096"),
        ("check 1f1b", "--microbatch-size 2"),
        ("simulate 1f1b", "--forward-backward 2ms"),
        ("simulate 1f1b --activation 4GiB", "--kept-for-weight 1GiB"),
        ("simulate 1f1b --forward-only", "--backward 5ms"),
        ("simulate 1f1b --transfer-time 1ms --message 1MiB", "--bandwidth 1GB/s"),
        ("simulate 1f1b -p 1", "--transfer-time 1ms"),
        ("simulate 1f1b", "--gpus-per-node 2"),
        ("simulate 1f1b --gpus-per-node 8 --message 1MiB --bandwidth 9GB/s", "--inter-node-bandwidth 1GB/s"),
        ("simulate examples/handover.program.json", "--forward 3ms"),
        ("compare -p 2 -m 4", "--tokens 4096"),
        ("compare -p 2 -m 4", "--shard"),
        ("search -p 2 -m 2", "--sum-copies"),
    ] {
        let with_option = format!("{line} {option}");
        assert_eq!(unused(&with_option), [option.split(' ').next().unwrap()], "{with_option}");
        let [with, without] = [&with_option, line].map(|line| debubble(&format!("{line} --json")).json());
        for field in ["step_time_ns", "workers", "schedules"] {
            assert_eq!(with[field], without[field], "{with_option}");
        }
    }
}

#[test]
fn an_option_that_changes_something_does_not() {
    for line in [
        "simulate dualpipe --sum-copies --weights 1GiB --bandwidth 1GB/s",
        "simulate 1f1b --tokens 4096 --forward 1ms",
        "simulate terapipe --tokens 1024 --slices 2",
        "simulate zb-h1 --activation 4GiB --kept-for-weight 1GiB",
        "simulate 1f1b --replicas 2 --weights 1GiB --transfer-time 1ms --bandwidth 1GB/s",
        &format!("simulate ddp {LAYER_FILE} --costs examples/links.nccl-tests.txt"),
        "compare -p 2 -m 4 --forward-backward 2ms",
    ] {
        assert_eq!(unused(line), [""; 0], "{line}");
    }
}

#[test]
fn the_spellings_that_users_try_first_work() {
    let usual = debubble("simulate 1f1b --pipeline-parallel 3 --data-parallel 2 --warmup-forwards 5 --json").json();
    assert_eq!(usual, debubble("simulate 1f1b -p 3 --replicas 2 --lead 5 --json").json());
    assert_eq!(debubble("search -p 2 -m 2 --timeout 50ms").status, 0);
}

#[test]
fn the_short_help_fits_one_screen_and_the_long_help_has_the_rest() {
    let short = debubble("simulate -h").stdout;
    assert!(short.lines().count() <= 24 && !short.contains("--share-links"), "{short}");
    assert!(debubble("simulate --help").stdout.contains("--share-links"));
}
