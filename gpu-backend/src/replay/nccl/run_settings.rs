//! How a program is run, as far as its own ops decide that.

use std::collections::HashMap;

use debubble_sim::{Bytes, Nanos, OpKind, OpRef, Program};

use super::protocol::IssueMode;
use crate::replay::compute::Compute;
use crate::replay::plan::{Call, Plan, StreamItem};

/// A transfer is five entries in a queue, and a launch blocks at about a thousand.
const MAX_TRANSFERS_AHEAD: usize = 100;

/// Slower than gigabit Ethernet, and than four processes that take turns on a GPU.
const SLOWEST_LINK_BYTES_PER_SECOND: f64 = 100e6;
const TURNS_AT_THAT_SPEED: f64 = 4.0;

/// For NCCL's threads to get a core, and a process its turn.
const SLACK: Nanos = Nanos::from_millis(500);

/// For connecting a channel.
const COLD_SLACK: Nanos = Nanos::from_millis(2000);

pub(super) fn issue_mode(plan: &Plan, compute: &Compute, is_cold: bool) -> IssueMode {
    let transfers =
        |items: &Vec<StreamItem>| items.iter().filter(|item| matches!(item.call, Call::Transfer { .. })).count();
    let most = plan.workers.iter().flat_map(|worker| &worker.streams).map(transfers).max().unwrap_or(0);
    match compute {
        _ if is_cold => IssueMode::Cold,
        // A layer is dozens of launches, which would soon fill a queue and block the host.
        Compute::Layers(_) => IssueMode::WhenRunnable,
        _ if most > MAX_TRANSFERS_AHEAD => IssueMode::WhenRunnable,
        _ => IssueMode::Ahead,
    }
}

/// The longest that a running program can go without ending an op, with `turns` processes on a GPU.
pub(super) fn timeout(program: &Program, unsized_bytes: Bytes, turns: usize, issue_mode: IssueMode) -> Nanos {
    let volume = |op: OpRef<'_>| {
        let bytes = if op.bytes().0 == 0 { unsized_bytes } else { op.bytes() }.0 as f64;
        match op.kind() {
            OpKind::Send(_) | OpKind::Recv(_) => bytes,
            OpKind::Collective(_) => 2.0 * bytes,
            _ => 0.0,
        }
    };
    let largest = program.ops().map(|op| volume(op) + op.members().map(volume).sum::<f64>()).fold(0.0, f64::max);
    let speed = SLOWEST_LINK_BYTES_PER_SECOND / (turns as f64 / TURNS_AT_THAT_SPEED).max(1.0);
    let longest = program.ops().filter(|op| !op.kind().communicates()).map(|op| op.time()).max().unwrap_or_default();
    longest + Nanos::from_seconds(largest / speed) + if issue_mode == IssueMode::Cold { COLD_SLACK } else { SLACK }
}

/// Whether a run can leave a message in NCCL's buffers, for the next run to receive.
pub(super) fn leaves_messages(program: &Program) -> bool {
    let mut balances: HashMap<_, i64> = HashMap::new();
    for op in program.ops() {
        match op.kind() {
            OpKind::Send(peer) => *balances.entry((op.comm(), op.worker(), peer)).or_default() += 1,
            OpKind::Recv(peer) => *balances.entry((op.comm(), peer, op.worker())).or_default() -= 1,
            OpKind::Collective(_) => {
                // Each member keeps step with the next.
                let (own, members) = (op.worker(), program.comm_members(op.comm()));
                let next = members[members.partition_point(|member| *member <= own) % members.len()];
                *balances.entry((op.comm(), own, own)).or_default() += 1;
                *balances.entry((op.comm(), next, next)).or_default() -= 1;
            }
            _ => {}
        }
    }
    balances.values().any(|balance| *balance != 0)
}

#[cfg(test)]
mod tests {
    use debubble_sim::ProgramFile;

    use super::*;

    fn program(workers: &str) -> Program {
        ProgramFile::parse(&format!(r#"{{"version": 1, "workers": {workers}}}"#)).unwrap().program
    }

    #[test]
    fn the_timeout_covers_the_longest_op_and_the_largest_call_on_a_slow_link() {
        let program = program(
            r#"[[{"op": "compute", "time": "3s"},
                 {"op": "group", "ops": [{"op": "send", "peer": 1, "bytes": "100MB", "time": "9s"}, {"op": "recv", "peer": 1}]}], []]"#,
        );
        let with_turns = |turns| timeout(&program, Bytes(100_000_000), turns, IssueMode::Ahead);
        assert_eq!([1, 8].map(with_turns), [5500, 7500].map(Nanos::from_millis));
    }

    #[test]
    fn a_send_or_a_broadcast_that_nobody_takes_is_left_behind() {
        let (send, recv) = (r#"{"op": "send", "peer": 1}"#, r#"{"op": "recv", "peer": 0}"#);
        let broadcast = r#"{"op": "broadcast", "root": 0}"#;
        assert!(!leaves_messages(&program(&format!("[[{send}, {broadcast}], [{recv}, {broadcast}]]"))));
        assert!(leaves_messages(&program(&format!("[[{send}, {send}], [{recv}]]"))));
        assert!(leaves_messages(&program(&format!("[[{broadcast}], []]"))));
    }
}
