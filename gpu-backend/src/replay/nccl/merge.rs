//! From the reports of the rank processes to what one run did.

use debubble_sim::{Nanos, OpId, OpKind, OpRef, Program};

use super::payload::untag;
use super::protocol::{IssueMode, Report, WorkerReport};
use crate::replay::error::ReplayError;
use crate::replay::issue_queue::{Issue, IssueQueue};
use crate::replay::observe::{HostLog, Observation, observe};
use crate::replay::plan::{Plan, WorkerPlan};
use crate::replay::stamp_buffer::{Fault, Stamp};

/// Time zero in the stamps, where 0 stands for never.
const ZERO: u64 = 1;

pub(super) struct Merged {
    pub seen: Observation,
    /// An op that nothing in the program held back, and that did not start or whose call did not return.
    pub held_up: Option<OpId>,
    /// The workers that gave no report.
    pub missing: Vec<u32>,
}

pub(super) fn merge(
    program: &Program,
    plan: &Plan,
    issue_mode: IssueMode,
    reports: Vec<Report>,
) -> Result<Merged, ReplayError> {
    if !reports.iter().all(|report| fits(report, plan)) {
        return Err(ReplayError::Ranks("a rank process reported on another program".into()));
    }
    let mut stamps = vec![Stamp::default(); plan.op_count];
    let mut logs: Vec<HostLog> = plan.workers.iter().map(|_| HostLog::default()).collect();
    let (mut held_up, mut missing) = (None, Vec::from_iter(program.workers().map(|worker| worker.0)));
    for report in reports.iter().flat_map(|report| &report.workers) {
        let worker = debubble_sim::WorkerId(report.worker);
        for (op, times) in program.ops_of(worker).zip(&report.stamps) {
            let [ready, end] = times.map(|time| time.map_or(0, |time: Nanos| time.0 + ZERO));
            stamps[op.id().index()] = Stamp { ready, start: ready, end, fault: None };
        }
        let (stuck, idle) = stuck_ops(&plan.workers[worker.index()], report, &stamps, issue_mode);
        logs[worker.index()] = HostLog { step_ends: report.step_ends.clone(), stuck };
        held_up = held_up.or(idle);
        missing.retain(|other| *other != report.worker);
    }
    for (op, tags) in reports.iter().flat_map(|report| &report.tags) {
        check_received(program, program.op(OpId(*op)), tags, &mut stamps);
    }
    let mut seen = observe(plan, &stamps, ZERO, &logs)?;
    for report in reports {
        seen.readings.merge(report.readings);
        seen.failure = seen.failure.or(report.failure);
    }
    Ok(Merged { seen, held_up, missing })
}

/// Whether every worker and op in a report exists. Under a launcher, reports come over the network.
fn fits(report: &Report, plan: &Plan) -> bool {
    let is_op = |op: u32| (op as usize) < plan.op_count;
    let is_worker = |own: &WorkerReport| (own.worker as usize) < plan.workers.len() && own.calling.is_none_or(is_op);
    report.workers.iter().all(is_worker) && report.tags.iter().all(|(op, _)| is_op(*op))
}

/// The ops at which a worker is stuck, and one that something other than the program has blocked.
fn stuck_ops(
    plan: &WorkerPlan,
    report: &WorkerReport,
    stamps: &[Stamp],
    issue_mode: IssueMode,
) -> (Vec<OpId>, Option<OpId>) {
    let mut queue = IssueQueue::new(plan, Issue::WhenRunnable);
    queue.steps_done = report.step_ends.len();
    let mut unstarted = Vec::new();
    loop {
        queue.refresh(|op| stamps[op.index()].end != 0);
        let Some((_, item)) = queue.next() else { break };
        unstarted.extend(item.stamped_ops().any(|op| stamps[op.index()].ready == 0).then_some(item.op));
    }
    // A host that waits for a cold channel has issued nothing that comes later.
    let calling = report.calling.map(OpId);
    let connecting = calling.filter(|_| issue_mode == IssueMode::Cold);
    let is_reached = |op: &OpId| connecting.is_none_or(|call| *op < call);
    let stuck = connecting.into_iter().chain(queue.heads().filter(is_reached)).collect();
    (stuck, unstarted.into_iter().find(is_reached).or(calling.filter(|_| connecting.is_none())))
}

/// Compares what `op` received with what it asked for. A transfer starts when its last member is ready.
fn check_received(program: &Program, op: OpRef<'_>, tags: &[u32], stamps: &mut [Stamp]) {
    let known = |tag: &u32| untag(*tag).filter(|id| id.index() < program.op_count());
    // For bytes that no op sent, the receiver itself is named.
    let senders: Option<Vec<OpId>> = tags.iter().map(known).collect();
    let Some(senders) = senders else { return stamps[op.id().index()].fault = Some(Fault::Mismatch(op.id())) };
    let wrong = senders.iter().find(|sender| !agree(op, program.op(**sender)));
    stamps[op.id().index()].fault = wrong.copied().map(Fault::Mismatch);
    let ready = senders.iter().map(|sender| stamps[sender.index()].ready).fold(stamps[op.id().index()].ready, u64::max);
    let is_message = matches!(op.kind(), OpKind::Recv(_));
    for member in senders.iter().copied().filter(|_| is_message).chain([op.id()]) {
        // A send that NCCL buffered was over before its receive came.
        let stamp = &mut stamps[member.index()];
        stamp.start = if ready <= stamp.end { ready } else { stamp.start };
    }
}

fn agree(receiver: OpRef<'_>, sender: OpRef<'_>) -> bool {
    let is_counterpart = match receiver.kind() {
        OpKind::Recv(peer) => sender.worker() == peer && sender.kind() == OpKind::Send(receiver.worker()),
        kind => sender.kind() == kind && sender.root() == receiver.root(),
    };
    let is_same_data = receiver.data().zip(sender.data()).is_none_or(|(asked, sent)| asked == sent);
    is_counterpart && is_same_data && receiver.bytes() == sender.bytes()
}

#[cfg(test)]
mod tests {
    use debubble_sim::{ProgramFile, Span};

    use super::super::payload::tag;
    use super::*;
    use crate::replay::work::Timed;

    const NEVER: [Option<u64>; 2] = [None, None];
    const WAITING: [Option<u64>; 2] = [Some(0), None];

    fn worker(worker: u32, stamps: &[[Option<u64>; 2]], calling: Option<u32>) -> WorkerReport {
        let stamps = stamps.iter().map(|times| times.map(|time| time.map(Nanos))).collect();
        WorkerReport { worker, stamps, step_ends: Vec::new(), calling }
    }

    fn merged(workers: &str, issue_mode: IssueMode, report: Report) -> Merged {
        let program = ProgramFile::parse(&format!(r#"{{"version": 1, "workers": {workers}}}"#)).unwrap().program;
        merge(&program, &Plan::new(&program, &Timed).unwrap(), issue_mode, vec![report]).unwrap()
    }

    #[test]
    fn the_bytes_that_arrived_decide_whether_a_message_was_wrong() {
        let program = r#"[[{"op": "send", "peer": 1, "data": "a"}, {"op": "send", "peer": 1, "data": "b"}],
                          [{"op": "recv", "peer": 0, "data": "a"}]]"#;
        let receiving = |tags: [u32; 2]| {
            let workers = vec![worker(0, &[[Some(5), Some(9)]; 2], None), worker(1, &[[Some(2), Some(9)]], None)];
            merged(program, IssueMode::Ahead, Report { workers, tags: vec![(2, tags.into())], ..Report::default() })
                .seen
        };
        let right = receiving([tag(OpId(0)); 2]);
        assert!(right.wrong_messages.is_empty() && right.stuck.is_empty());
        assert_eq!(right.spans[2], Some(Span { ready: Nanos(2), start: Nanos(5), end: Nanos(9) }));
        assert_eq!(receiving([tag(OpId(1)); 2]).wrong_messages, [(OpId(2), OpId(1))]);
        assert_eq!(receiving([tag(OpId(0)), 0]).wrong_messages, [(OpId(2), OpId(2))]);
    }

    const RECEIVE_BESIDE_COMPUTE: &str = r#"[[{"op": "recv", "peer": 1, "stream": "in"}, {"op": "compute"}], []]"#;

    fn stalled(issue_mode: IssueMode, compute: [Option<u64>; 2], calling: Option<u32>) -> (Vec<OpId>, Option<OpId>) {
        let report = Report { workers: vec![worker(0, &[WAITING, compute], calling)], ..Report::default() };
        let Merged { seen, held_up, missing } = merged(RECEIVE_BESIDE_COMPUTE, issue_mode, report);
        assert_eq!(missing, [1]);
        (seen.stuck, held_up)
    }

    #[test]
    fn a_stall_is_not_the_programs_while_an_op_could_start() {
        assert_eq!(stalled(IssueMode::Ahead, [Some(0), Some(1)], None), (vec![OpId(0)], None));
        assert_eq!(stalled(IssueMode::Ahead, NEVER, None).1, Some(OpId(1)));
        assert_eq!(stalled(IssueMode::Ahead, NEVER, Some(0)).1, Some(OpId(1)));
    }

    #[test]
    fn a_host_that_waits_for_a_cold_channel_is_the_programs_stall() {
        assert_eq!(stalled(IssueMode::Cold, NEVER, Some(0)), (vec![OpId(0)], None));
    }
}
