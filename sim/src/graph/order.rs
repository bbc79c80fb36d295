//! The order within each worker: host, streams, communicators and events.

use super::{Graph, MaybeOp, Queues};
use crate::{OpId, OpKind, OpRef, StreamId, WorkerId};

/// The latest op of the current worker for each stream, communicator or event.
///
/// Ops are numbered worker by worker, so what earlier workers left is told apart by its number and
/// nothing needs clearing.
struct Latest {
    ops: Vec<MaybeOp>,
    first: MaybeOp,
}

impl Latest {
    fn new(count: usize) -> Self {
        Self { ops: vec![MaybeOp::NONE; count], first: MaybeOp::NONE }
    }

    #[inline]
    fn get(&self, index: usize) -> MaybeOp {
        if self.ops[index] >= self.first { self.ops[index] } else { MaybeOp::NONE }
    }

    #[inline]
    fn replace(&mut self, index: usize, op: OpId) -> MaybeOp {
        let previous = self.get(index);
        self.ops[index] = op.into();
        previous
    }
}

struct State {
    streams: Latest,
    comms: Latest,
    events: Latest,
    host: Host,
}

/// Where the current worker's host thread stands.
#[derive(Default)]
struct Host {
    /// The last call that blocked it.
    gate: MaybeOp,
    last_in_queue: MaybeOp,
    last_device_sync: MaybeOp,
    /// The streams that have been given an op since then.
    undrained: Vec<StreamId>,
}

impl Graph<'_> {
    pub(super) fn order_workers(&mut self) {
        let program = self.program;
        let mut state = State {
            streams: Latest::new(program.stream_count()),
            comms: Latest::new(program.comm_count()),
            events: Latest::new(program.event_count()),
            host: Host::default(),
        };
        for worker in program.workers() {
            let first = OpId(program.range_of(worker).start).into();
            (state.streams.first, state.comms.first, state.events.first) = (first, first, first);
            state.host = Host::default();
            self.order_worker(worker, &mut state);
        }
    }

    #[inline(never)]
    fn order_worker(&mut self, worker: WorkerId, state: &mut State) {
        let has_more_rules = self.assumptions.cold || self.assumptions.queues != Queues::Independent;
        for call in self.program.calls_of(worker) {
            let (id, kind) = (call.id(), call.kind());
            if kind.is_on_host() {
                self.order_on_host(call, state);
                continue;
            }
            let previous = state.streams.replace(call.stream().index(), id);
            self.previous.set(id, previous);
            if previous <= state.host.last_device_sync {
                state.host.undrained.push(call.stream());
            }
            if previous < state.host.gate || has_more_rules {
                self.order_after_host(id, previous, &mut state.host);
            }
            match call.event() {
                Some(event) if kind == OpKind::Record => _ = state.events.replace(event.index(), id),
                Some(event) => self.partner.set(id, state.events.get(event.index())),
                None if kind.communicates() => {
                    let on_comm = state.comms.replace(call.comm().index(), id);
                    self.order_on_comm(call, if on_comm == previous { None } else { on_comm.get() });
                }
                None => {}
            }
        }
    }

    fn order_on_host(&mut self, call: OpRef<'_>, state: &mut State) {
        let id = call.id();
        match (call.kind(), call.event()) {
            (_, Some(event)) => self.partner.set(id, state.events.get(event.index())),
            (OpKind::SyncStream, _) => self.partner.set(id, state.streams.get(call.stream().index())),
            (OpKind::SyncDevice, _) => {
                let lasts = state.host.undrained.drain(..).filter_map(|stream| state.streams.get(stream.index()).get());
                self.drained.insert(id, lasts.collect());
                state.host.last_device_sync = id.into();
            }
            _ => {}
        }
        self.gate.set(id, std::mem::replace(&mut state.host.gate, id.into()));
        self.mark_special(id);
    }

    /// Holds a stream op until the host has issued it, and behind those in its queue.
    fn order_after_host(&mut self, id: OpId, previous: MaybeOp, host: &mut Host) {
        if self.connects(id) {
            self.gate.set(id, std::mem::replace(&mut host.gate, id.into()));
        } else if previous < host.gate {
            self.gate.set(id, host.gate);
            self.mark_special(id);
        }
        if self.assumptions.queues != Queues::Independent {
            self.previous_in_queue.set(id, std::mem::replace(&mut host.last_in_queue, id.into()));
        }
    }

    #[inline]
    fn order_on_comm(&mut self, call: OpRef<'_>, previous: Option<OpId>) {
        if let Some(previous) = previous.filter(|previous| self.program.op(*previous).stream() != call.stream()) {
            self.previous_on_comm.set(call.id(), previous);
            self.mark_special(call.id());
        }
        if matches!(call.kind(), OpKind::Group | OpKind::Collective(_)) {
            self.mark_special(call.id());
            for member in call.members() {
                self.previous.set(member.id(), call.id());
                self.mark_special(member.id());
            }
        }
    }
}
