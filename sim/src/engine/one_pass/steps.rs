//! A program's templates, as the one pass reads them.

use std::hash::Hash;

use foldhash::HashMap;

use crate::{Nanos, OpKind, Program, WorkerId};

/// What the ops of one template do.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub kind: StepKind,
    pub has_memory: bool,
    /// Streams and channels are numbered over all workers.
    pub stream: u32,
    pub channel: u32,
    /// The same for transfers with the same `bytes` and `data`.
    pub content: u32,
    pub time: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StepKind {
    Compute,
    /// A collective whose communicator has one member.
    Alone,
    Record,
    Wait,
    Send,
    Recv,
}

pub(super) struct Steps {
    pub by_template: Vec<Step>,
    pub stream_count: usize,
    /// The sender and the receiver of each.
    pub channels: Vec<(WorkerId, WorkerId)>,
}

impl Steps {
    /// `None` if the program has anything that the one pass does not handle.
    pub fn of(program: &Program) -> Option<Self> {
        let (mut streams, mut channels, mut contents) = (HashMap::default(), HashMap::default(), HashMap::default());
        // By worker: the one stream on which it computes, and the one on which it uses each communicator.
        let mut only_streams = HashMap::default();
        let mut steps = Self { by_template: Vec::new(), stream_count: 0, channels: Vec::new() };
        for op in program.templates() {
            let (op, worker) = op.map(|op| (op, op.worker()))?;
            let (kind, ends) = match op.kind() {
                OpKind::Compute => (StepKind::Compute, None),
                OpKind::Collective(_) if program.comm_members(op.comm()).len() == 1 => (StepKind::Alone, None),
                OpKind::Recv(peer) => (StepKind::Recv, Some((peer, worker))),
                _ if op.memory().is_some() => return None,
                OpKind::Record => (StepKind::Record, None),
                OpKind::Wait => (StepKind::Wait, None),
                OpKind::Send(peer) => (StepKind::Send, Some((worker, peer))),
                _ => return None,
            };
            let comm = op.kind().communicates().then(|| op.comm());
            if !op.kind().has_event() && *only_streams.entry((worker, comm)).or_insert(op.stream()) != op.stream() {
                return None;
            }
            let channel = ends.map_or(0, |ends| number(&mut channels, (op.comm(), ends)));
            steps.channels.extend(ends.filter(|_| channel as usize == steps.channels.len()));
            steps.by_template.push(Step {
                kind,
                has_memory: op.memory().is_some(),
                stream: number(&mut streams, (worker, op.stream())),
                channel,
                content: ends.map_or(0, |_| number(&mut contents, op.content())),
                time: op.time(),
            });
        }
        Some(Self { stream_count: streams.len(), ..steps })
    }
}

/// Numbers keys in the order in which they first come.
fn number<K: Hash + Eq>(numbers: &mut HashMap<K, u32>, key: K) -> u32 {
    let next = numbers.len() as u32;
    *numbers.entry(key).or_insert(next)
}
