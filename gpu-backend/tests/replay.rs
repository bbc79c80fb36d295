//! The GPU against the same oracle and the same random programs as the engine.

#[path = "../../sim/tests/support/mod.rs"]
mod support;

use std::sync::Mutex;

use debubble_gpu::{Backend, Caller, ChildCommand, Compute, CopyBackend, Observation};
use debubble_sim::{Assumptions, Nanos, OpId, Program};
use proptest::prelude::*;
use serde_json::{Value, json};
use support::oracle::{Oracle, Standard};
use support::programs::{Draft, safe_draft};

/// Replays would take each other's queues.
static GPU: Mutex<()> = Mutex::new(());

/// The two ends of a transfer stamp it apart, and the host's clock is matched to the GPU's only so well.
const SLACK: Nanos = Nanos::from_micros(20);

/// The `debubble` binary that `DEBUBBLE` names, or else the one that `cargo test` builds at the workspace's root.
fn child_command() -> ChildCommand {
    let built = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("debubble");
    ChildCommand::new(std::env::var_os("DEBUBBLE").map_or_else(built, Into::into), ["gpu-child"])
}

/// Replays a program, and checks what was seen against the rules: nothing early, and nothing stuck
/// that could have run.
fn replay(program: &Program) -> Observation {
    let _alone = GPU.lock();
    let caller = Caller { command: &child_command(), is_cancelled: &|| false };
    let seen = CopyBackend::open(caller).unwrap().run(program, &Compute::Timed, 1).unwrap().remove(0);
    Oracle::new(program, Assumptions::default(), &seen.spans).verify(Standard::NeverEarly(SLACK)).unwrap();
    seen
}

fn send(peer: usize, data: &str) -> Value {
    json!({"op": "send", "peer": peer, "data": data, "bytes": "32MiB", "time": "100us"})
}

fn recv(peer: usize, data: &str) -> Value {
    json!({"op": "recv", "peer": peer, "data": data, "bytes": "32MiB"})
}

/// Adds streams until there are more than the GPU has queues.
fn with_many_streams(mut draft: Draft) -> Draft {
    draft.workers[0]
        .splice(..0, (0..33).map(|stream| json!({"op": "compute", "time": "1us", "stream": format!("s{stream}")})));
    draft
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..support::seeded(12) })]

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn safe_programs_complete_by_the_rules(draft in safe_draft(), crowded: bool) {
        let seen = replay(&if crowded { with_many_streams(draft) } else { draft }.program());
        prop_assert_eq!((seen.stuck, seen.wrong_messages), (vec![], vec![]));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn crossed_sends_stall_and_leave_the_gpu_usable() {
    let crossed = Draft { workers: vec![vec![send(1, "a"), recv(1, "b")], vec![send(0, "b"), recv(0, "a")]] };
    assert_eq!(replay(&crossed.program()).stuck, [OpId(0), OpId(2)]);
    let grouped =
        Draft { workers: crossed.workers.iter().map(|ops| vec![json!({"op": "group", "ops": ops})]).collect() };
    assert_eq!(replay(&grouped.program()).stuck, []);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn swapped_receives_get_each_others_messages() {
    let swapped = Draft { workers: vec![vec![send(1, "a"), send(1, "b")], vec![recv(0, "b"), recv(0, "a")]] };
    assert_eq!(replay(&swapped.program()).wrong_messages, [(OpId(2), OpId(0)), (OpId(3), OpId(1))]);
}

/// Each stream's receive spins until the next stream has run, with a send queued behind it.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn more_streams_than_queues_is_no_deadlock() {
    let last: usize = 47;
    let link =
        |worker: usize| [(worker < last).then(|| recv(worker + 1, "x")), (worker > 0).then(|| send(worker - 1, "x"))];
    let chain = Draft { workers: (0..=last).map(|worker| link(worker).into_iter().flatten().collect()).collect() };
    assert_eq!(replay(&chain.program()).stuck, []);
}
