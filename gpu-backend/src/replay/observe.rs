//! From the timestamps of a run to what it did.

use debubble_sim::{Nanos, OpId, Span};
use serde::{Deserialize, Serialize};

use super::error::ReplayError;
use super::plan::{Call, Plan, StreamItem, StreamPosition, WorkerPlan};
use super::readings::Readings;
use super::stamp_buffer::{Fault, Stamp};

/// What one run of a program did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Observation {
    /// The times of each op, by its id. An op that never ended has none.
    pub spans: Vec<Option<Span>>,
    /// If the run stalled: the op at the head of each stream and host that had not finished.
    pub stuck: Vec<OpId>,
    /// Each receive or collective that got another message than it asked for, with the op that sent it.
    /// For bytes that no op sent, the second op is the receiver again.
    pub wrong_messages: Vec<(OpId, OpId)>,
    /// What a run that did not stall reports besides its times.
    pub readings: Readings,
    /// The error of NCCL or CUDA, if one stopped the run.
    pub failure: Option<String>,
}

impl Observation {
    /// When the last op ended.
    pub fn step_time(&self) -> Nanos {
        self.spans.iter().flatten().map(|span| span.end).max().unwrap_or_default()
    }
}

/// What one host thread saw.
#[derive(Debug, Default)]
pub(super) struct HostLog {
    /// When each of its blocking ops ended, by the host's clock, from time zero.
    pub step_ends: Vec<Nanos>,
    /// The ops that it was stuck at when it was stopped.
    pub stuck: Vec<OpId>,
}

pub(super) fn observe(plan: &Plan, stamps: &[Stamp], zero: u64, logs: &[HostLog]) -> Result<Observation, ReplayError> {
    let since_zero = |time: u64| Nanos(time.saturating_sub(zero));
    let span_of = |stamp: &Stamp| Span {
        ready: since_zero(stamp.ready),
        start: since_zero(stamp.start),
        end: since_zero(stamp.end),
    };
    let mut spans: Vec<Option<Span>> = stamps.iter().map(|stamp| (stamp.end != 0).then(|| span_of(stamp))).collect();
    for (worker, log) in plan.workers.iter().zip(logs) {
        fill_in(worker, log, &mut spans);
    }
    let mut wrong_messages = Vec::new();
    for (op, stamp) in (0..).map(OpId).zip(stamps) {
        match stamp.fault {
            Some(Fault::Corrupt) => return Err(ReplayError::Corrupt(op)),
            Some(Fault::Mismatch(other)) if !plan.mailboxes.is_send(op) => wrong_messages.push((op, other)),
            _ => {}
        }
    }
    let stuck = logs.iter().flat_map(|log| &log.stuck).copied().collect();
    Ok(Observation { spans, stuck, wrong_messages, readings: Readings::default(), failure: None })
}

/// Gives times to the ops that no kernel stamps. A group spans its members. A record or a wait is
/// put at the end of the last thing that it follows.
fn fill_in(worker: &WorkerPlan, log: &HostLog, spans: &mut [Option<Span>]) {
    let mut began = Nanos::ZERO;
    for (step, end) in worker.steps.iter().zip(&log.step_ends) {
        spans[step.op.index()] = Some(Span { ready: began, start: began, end: *end });
        began = *end;
    }

    let mut items: Vec<(StreamPosition, &StreamItem)> = Vec::new();
    for (stream, on_stream) in worker.streams.iter().enumerate() {
        items.extend(on_stream.iter().enumerate().map(|(position, item)| (StreamPosition { stream, position }, item)));
    }
    items.sort_by_key(|(_, item)| item.op);
    let mut ends: Vec<Vec<Option<Nanos>>> = vec![Vec::new(); worker.streams.len()];
    for (position, item) in items {
        let span = if let Call::Record { .. } | Call::Wait(_) = item.call {
            let zero = Some(Nanos::ZERO);
            let host = item.after_steps.checked_sub(1).map_or(zero, |step| log.step_ends.get(step).copied());
            let previous = ends[position.stream].last().copied().unwrap_or(zero);
            let record =
                if let Call::Wait(Some(record)) = item.call { ends[record.stream][record.position] } else { zero };
            let time = host.zip(previous).zip(record).map(|((host, previous), record)| host.max(previous).max(record));
            time.map(|time| Span { ready: time, start: time, end: time })
        } else {
            item.stamped_ops().map(|op| spans[op.index()]).reduce(|one, other| Some(cover(one?, other?))).flatten()
        };
        ends[position.stream].push(span.map(|span| span.end));
        if !item.is_internal {
            spans[item.op.index()] = span;
        }
    }
}

fn cover(one: Span, other: Span) -> Span {
    let ready = one.ready.min(other.ready);
    Span { ready, start: ready, end: one.end.max(other.end) }
}

#[cfg(test)]
mod tests {
    use super::super::plan::tests::plan;
    use super::*;

    fn ran(ready: u64, end: u64) -> Stamp {
        Stamp { ready: 100 + ready, start: 100 + ready, end: 100 + end, fault: None }
    }

    #[test]
    fn unstamped_ops_take_their_times_from_their_neighbours() {
        let plan = plan(
            r#"[[{"op": "group", "ops": [{"op": "send", "peer": 0}, {"op": "recv", "peer": 0}]}, {"op": "record", "event": "e"},
                 {"op": "wait", "event": "e", "stream": "s"}, {"op": "sync"}, {"op": "compute"}, {"op": "record", "event": "e"}]]"#,
        );
        let mut stamps = vec![Stamp::default(); plan.op_count];
        (stamps[1], stamps[2]) = (ran(1, 7), ran(2, 8));
        let log = HostLog { step_ends: vec![Nanos(9)], stuck: vec![OpId(6)] };
        let seen = observe(&plan, &stamps, 100, &[log]).unwrap();
        let times: Vec<_> = seen.spans.iter().map(|span| span.map(|span| (span.ready.0, span.end.0))).collect();
        assert_eq!(
            times,
            [Some((1, 8)), Some((1, 7)), Some((2, 8)), Some((8, 8)), Some((8, 8)), Some((0, 9)), None, None]
        );
        assert_eq!(seen.stuck, [OpId(6)]);
    }

    #[test]
    fn the_receiver_reports_a_wrong_message_and_corruption_is_an_error() {
        let plan = plan(r#"[[{"op": "send", "peer": 1}], [{"op": "recv", "peer": 0}]]"#);
        let faulty = |fault| Stamp { fault: Some(fault), ..ran(0, 1) };
        let logs = [HostLog::default(), HostLog::default()];
        let seen =
            observe(&plan, &[faulty(Fault::Mismatch(OpId(1))), faulty(Fault::Mismatch(OpId(0)))], 100, &logs).unwrap();
        assert_eq!(seen.wrong_messages, [(OpId(1), OpId(0))]);
        assert_eq!(
            observe(&plan, &[ran(0, 1), faulty(Fault::Corrupt)], 100, &logs),
            Err(ReplayError::Corrupt(OpId(1)))
        );
    }
}
