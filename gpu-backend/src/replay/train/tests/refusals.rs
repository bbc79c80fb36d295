//! Programs that cannot be trained, and the reasons given.

use super::{TrainSetup, parse};

/// `0F1` and the like become compute ops. Any other entry is an op in JSON.
#[track_caller]
fn refuses(workers: &[&[&str]], reason: &str) {
    let op = |text: &&str| match text.as_bytes() {
        &[stage, kind, microbatch] => {
            let [stage, kind, microbatch] = [stage, kind, microbatch].map(char::from);
            format!(
                r#"{{"op": "compute", "actions": [{{"kind": "{kind}", "stage": {stage}, "microbatch": {microbatch}}}]}}"#
            )
        }
        _ => text.to_string(),
    };
    let workers: Vec<String> =
        workers.iter().map(|ops| format!("[{}]", ops.iter().map(op).collect::<Vec<_>>().join(","))).collect();
    let error =
        TrainSetup::default().check_program(&parse(&format!("[{}]", workers.join(",")))).unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}

fn carrying(op: &str, kind: &str, first: u32, last: u32) -> String {
    format!(r#"{{"op": "{op}", "carries": {{"kind": "{kind}", "first_stage": {first}, "last_stage": {last}}}}}"#)
}

#[test]
fn the_actions_must_make_up_a_whole_job() {
    refuses(&[&[r#"{"op": "compute"}"#]], "no compute op has a forward");
    refuses(&[&["0F0"]], "no B or W");
    refuses(&[&["0F0", "0F2", "0B0"]], "no worker runs 0F1");
    refuses(&[&["0F0", "0F1", "0B0"], &["0F0"]], "not all of its 2 replicas run 0F1");
    refuses(&[&["0F0", "0F0", "0B0"]], "on worker 0, 0F0 runs more or less often");
    let far = r#"{"op": "compute", "actions": [{"kind": "F", "stage": 4294967295, "microbatch": 4294967295}]}"#;
    refuses(&[&["0F0", "0B0", far]], "no worker runs 0F1");
}

#[test]
fn each_action_needs_its_inputs() {
    refuses(&[&["0B0", "0F0"]], "0B0 has no forward of its own before it");
    refuses(&[&["0F0", "0W0", "0I0"]], "0W0 has no I");
    refuses(&[&["0F0", "1B0"], &["1F0"]], "1B0 needs stage 1, whose forwards run elsewhere");
    refuses(&[&["0F0"], &[r#"{"op": "recv", "peer": 0}"#, "1F0", "1B0"]], "needs the activation from stage 0");
    refuses(&[&["0F0", &carrying("all_gather", "weights", 0, 0), "0B0"]], "weights of stage 0 gathered before it");
    let aside = r#"{"op": "compute", "stream": "s", "actions": [{"kind": "B", "stage": 0}]}"#;
    refuses(&[&["0F0", aside]], "0B0 is on another stream");
}

#[test]
fn a_transfer_must_suit_its_payload() {
    refuses(&[&["0F0", "0B0", &carrying("all_to_all", "gradients", 0, 0)]], "which no `all_to_all` can");
    refuses(&[&["0F0", "0B0", &carrying("all_reduce", "gradients", 0, u32::MAX)]], "needs stage 1");
    refuses(&[&["0F0", "1F0", "1B0", &carrying("all_reduce", "gradients", 1, 0)]], "after its `last_stage`");
    let (gather, sum) = (carrying("all_gather", "weights", 0, 0), carrying("all_reduce", "gradients", 0, 0));
    refuses(&[&[&gather, "0F0", "0B0", &sum]], "all of stage 0, which is sharded");
}
