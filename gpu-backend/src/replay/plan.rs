//! What each worker's host thread has to do, worked out from that worker's own ops alone.

use std::collections::HashMap;
use std::ops::Range;

use debubble_sim::{CommId, EventId, Nanos, OpId, OpKind, OpRef, Program, StreamId, WorkerId};

use super::error::{ReplayError, check_limit};
use super::mailboxes::Mailboxes;
use super::work::Work;

/// A GPU runs 128 kernels at a time. With more streams, those that wait for a peer could keep the
/// peer's kernel out.
const STREAM_LIMIT: u64 = 128;

/// Every op takes pinned host memory, and every record a CUDA event.
const OP_LIMIT: u64 = 2_000_000;

/// More blocks than this copy no faster.
const MAX_COPY_BLOCKS: u64 = 128;

/// A place on one of a worker's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StreamPosition {
    pub stream: usize,
    pub position: usize,
}

/// One call to CUDA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Call {
    /// A compute op, with the least that it lasts.
    Compute(Nanos),
    Transfer {
        batches: Range<usize>,
        members: u32,
    },
    Record {
        event: usize,
    },
    /// With no record before it, a wait has nothing to do.
    Wait(Option<StreamPosition>),
}

/// One entry on a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StreamItem {
    /// The op that it is, or that it serves.
    pub op: OpId,
    /// Whether it only keeps a communicator's ops in order across streams, as NCCL's own events do.
    pub is_internal: bool,
    /// How many host steps come before it.
    pub after_steps: usize,
    pub call: Call,
}

impl StreamItem {
    /// The ops whose stamps say that its kernel is over.
    pub(super) fn stamped_ops(&self) -> impl Iterator<Item = OpId> + Clone + use<> {
        let first = self.op.0;
        match self.call {
            Call::Compute(_) | Call::Transfer { members: 0, .. } => first..first + 1,
            Call::Transfer { members, .. } => first + 1..first + 1 + members,
            Call::Record { .. } | Call::Wait(_) => first..first,
        }
        .map(OpId)
    }
}

/// An op that blocks the host: for a time, and until its streams have passed these positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct HostStep {
    pub op: OpId,
    pub time: Nanos,
    pub until: Vec<StreamPosition>,
}

#[derive(Debug, Default)]
pub(super) struct WorkerPlan {
    pub streams: Vec<Vec<StreamItem>>,
    /// Which of the program's streams each is.
    pub stream_ids: Vec<StreamId>,
    /// Those that share a queue, and so get an op only once it can run.
    pub spilled: Vec<usize>,
    pub steps: Vec<HostStep>,
    pub event_count: usize,
}

impl WorkerPlan {
    pub(super) fn item(&self, position: StreamPosition) -> &StreamItem {
        &self.streams[position.stream][position.position]
    }
}

#[derive(Debug)]
pub(super) struct Plan {
    pub workers: Vec<WorkerPlan>,
    pub mailboxes: Mailboxes,
    pub op_count: usize,
    pub longest_op: Nanos,
}

impl Plan {
    pub(super) fn new(program: &Program, work: &dyn Work) -> Result<Self, ReplayError> {
        check_limit("workers", program.worker_count() as u64, STREAM_LIMIT)?;
        let plan = Self::without_stream_limit(program, work)?;
        check_limit("streams", plan.stream_count() as u64, STREAM_LIMIT)?;
        Ok(plan)
    }

    /// For workers that need not share a GPU.
    pub(super) fn without_stream_limit(program: &Program, work: &dyn Work) -> Result<Self, ReplayError> {
        check_limit("ops", program.op_count() as u64, OP_LIMIT)?;
        let mut mailboxes = Mailboxes::default();
        let workers =
            program.workers().map(|worker| Planner::default().plan(program, work, worker, &mut mailboxes)).collect();
        let longest_op = program.ops().map(|op| op.time()).max().unwrap_or_default();
        Ok(Self { workers, mailboxes, op_count: program.op_count(), longest_op })
    }

    pub(super) fn stream_count(&self) -> usize {
        self.workers.iter().map(|worker| worker.streams.len()).sum()
    }

    /// How many blocks may copy one message, if the widest kernel of every stream is to fit on the
    /// GPU at once. A block that found no room would stall its peer.
    pub(super) fn copy_blocks(&self, resident_blocks: u64) -> Result<u64, ReplayError> {
        let (mut batches, mut copying) = (0, 0);
        for stream in self.workers.iter().flat_map(|worker| &worker.streams) {
            let calls = stream.iter().filter_map(|item| match &item.call {
                Call::Transfer { batches, .. } => Some(batches.clone()),
                _ => None,
            });
            let copiers = |batches: Range<usize>| batches.filter(|batch| self.mailboxes.words_of(*batch) > 0).count();
            batches += calls.clone().map(|batches| batches.len()).max().unwrap_or(1) as u64;
            copying += calls.map(copiers).max().unwrap_or(0) as u64;
        }
        check_limit("transfers that can be posted at once", batches, resident_blocks)?;
        Ok((1 + (resident_blocks - batches) / copying.max(1)).min(MAX_COPY_BLOCKS))
    }
}

#[derive(Default)]
struct Planner {
    plan: WorkerPlan,
    streams: HashMap<StreamId, usize>,
    records: HashMap<EventId, StreamPosition>,
    /// The record after each communicator's latest op, where its next op is on another stream.
    handovers: HashMap<CommId, StreamPosition>,
}

impl Planner {
    fn plan(mut self, program: &Program, work: &dyn Work, worker: WorkerId, mailboxes: &mut Mailboxes) -> WorkerPlan {
        let calls: Vec<OpRef<'_>> = program.calls_of(worker).collect();
        for (op, hands_over) in calls.iter().copied().zip(handovers(&calls)) {
            let record = op.event().and_then(|event| self.records.get(&event).copied());
            match op.kind() {
                OpKind::Compute => _ = self.push(op, Call::Compute(work.least_time(op))),
                OpKind::Wait => _ = self.push(op, Call::Wait(record)),
                OpKind::Record => {
                    let position = self.record(op);
                    self.records.extend(op.event().map(|event| (event, position)));
                }
                OpKind::Host => self.block(op, Vec::new()),
                OpKind::SyncEvent => self.block(op, Vec::from_iter(record)),
                OpKind::SyncStream => {
                    self.block(op, Vec::from_iter(self.streams.get(&op.stream()).map(|stream| self.tail(*stream))))
                }
                OpKind::SyncDevice => {
                    self.block(op, (0..self.plan.streams.len()).map(|stream| self.tail(stream)).collect())
                }
                _ => {
                    if let Some(handover) = self.handovers.remove(&op.comm()) {
                        self.push(op, Call::Wait(Some(handover)));
                    }
                    let (batches, members) = (mailboxes.add(program, work, op), op.members().len() as u32);
                    self.push(
                        op,
                        if batches.is_empty() {
                            Call::Compute(Nanos::ZERO)
                        } else {
                            Call::Transfer { batches, members }
                        },
                    );
                    if hands_over {
                        let position = self.record(op);
                        self.handovers.insert(op.comm(), position);
                    }
                }
            }
        }
        self.plan
    }

    fn push(&mut self, op: OpRef<'_>, call: Call) -> StreamPosition {
        let stream = *self.streams.entry(op.stream()).or_insert_with(|| {
            self.plan.streams.push(Vec::new());
            self.plan.stream_ids.push(op.stream());
            self.plan.streams.len() - 1
        });
        let is_internal = op.kind().communicates() && matches!(call, Call::Record { .. } | Call::Wait(_));
        self.plan.streams[stream].push(StreamItem {
            op: op.id(),
            is_internal,
            after_steps: self.plan.steps.len(),
            call,
        });
        self.tail(stream)
    }

    fn record(&mut self, op: OpRef<'_>) -> StreamPosition {
        self.plan.event_count += 1;
        self.push(op, Call::Record { event: self.plan.event_count - 1 })
    }

    fn block(&mut self, op: OpRef<'_>, until: Vec<StreamPosition>) {
        self.plan.steps.push(HostStep { op: op.id(), time: op.time(), until });
    }

    fn tail(&self, stream: usize) -> StreamPosition {
        StreamPosition { stream, position: self.plan.streams[stream].len() - 1 }
    }
}

/// For each call, whether the next one on its communicator is on another stream.
fn handovers(calls: &[OpRef<'_>]) -> Vec<bool> {
    let mut next_streams = HashMap::new();
    let mut hands_over = vec![false; calls.len()];
    for (index, call) in calls.iter().enumerate().rev().filter(|(_, call)| call.kind().communicates()) {
        hands_over[index] = next_streams.insert(call.comm(), call.stream()).is_some_and(|next| next != call.stream());
    }
    hands_over
}

#[cfg(test)]
pub(super) mod tests {
    use debubble_sim::ProgramFile;

    use super::super::work::Timed;
    use super::*;

    fn program(workers: &str) -> Program {
        ProgramFile::parse(&format!(r#"{{"version": 1, "workers": {workers}}}"#)).unwrap().program
    }

    pub(in crate::replay) fn plan(workers: &str) -> Plan {
        Plan::new(&program(workers), &Timed).unwrap()
    }

    #[test]
    fn a_communicator_is_handed_from_stream_to_stream_by_an_event() {
        let plan =
            plan(r#"[[{"op": "send", "peer": 1, "stream": "a"}, {"op": "recv", "peer": 1, "stream": "b"}], []]"#);
        let calls =
            |stream: usize| plan.workers[0].streams[stream].iter().map(|item| item.call.clone()).collect::<Vec<_>>();
        assert_eq!(calls(0), [Call::Transfer { batches: 0..1, members: 0 }, Call::Record { event: 0 }]);
        assert_eq!(
            calls(1),
            [Call::Wait(Some(StreamPosition { stream: 0, position: 1 })), Call::Transfer { batches: 1..2, members: 0 }]
        );
    }

    #[test]
    fn a_wait_takes_the_latest_record_before_it() {
        let (record, wait) = (r#"{"op": "record", "event": "e"}"#, r#"{"op": "wait", "event": "e", "stream": "s"}"#);
        let plan = plan(&format!("[[{wait}, {record}, {record}, {wait}, {record}]]"));
        let waits: Vec<_> = plan.workers[0].streams[0].iter().map(|item| item.call.clone()).collect();
        assert_eq!(waits, [Call::Wait(None), Call::Wait(Some(StreamPosition { stream: 1, position: 1 }))]);
    }

    #[test]
    fn copying_leaves_room_for_every_stream() {
        let plan =
            plan(r#"[[{"op": "send", "peer": 1, "bytes": "1GiB"}], [{"op": "recv", "peer": 0, "bytes": "1GiB"}]]"#);
        assert_eq!(plan.copy_blocks(10), Ok(9));
        assert!(plan.copy_blocks(1).is_err());
    }

    #[test]
    fn too_many_streams_are_refused() {
        let ops: Vec<String> =
            (0..129).map(|stream| format!(r#"{{"op": "compute", "stream": "s{stream}"}}"#)).collect();
        let error = Plan::new(&program(&format!("[[{}]]", ops.join(","))), &Timed).unwrap_err();
        assert_eq!(error, ReplayError::TooLarge { what: "streams".into(), found: 129, limit: 128 });
    }
}
