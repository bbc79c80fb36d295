//! The order within each worker: host, streams, communicators and events.

use super::{Graph, Queues};
use crate::{OpId, OpKind, StreamId, WorkerId};

/// The latest op of the current worker for each stream, communicator or event.
///
/// Ops are numbered worker by worker, so what earlier workers left is told apart by its number and
/// nothing needs clearing.
struct Latest {
    ops: Vec<Option<OpId>>,
    first: OpId,
}

impl Latest {
    fn new(count: usize) -> Self {
        Self { ops: vec![None; count], first: OpId(0) }
    }

    #[inline]
    fn get(&self, index: usize) -> Option<OpId> {
        self.ops[index].filter(|op| *op >= self.first)
    }

    #[inline]
    fn replace(&mut self, index: usize, op: OpId) -> Option<OpId> {
        self.ops[index].replace(op).filter(|op| *op >= self.first)
    }
}

struct State {
    streams: Latest,
    comms: Latest,
    events: Latest,
}

impl Graph<'_> {
    pub(super) fn order_workers(&mut self) {
        let program = self.program;
        let mut state = State {
            streams: Latest::new(program.stream_count()),
            comms: Latest::new(program.comm_count()),
            events: Latest::new(program.event_count()),
        };
        for worker in program.workers() {
            let first = OpId(program.range_of(worker).start);
            (state.streams.first, state.comms.first, state.events.first) = (first, first, first);
            self.order_worker(worker, &mut state);
        }
    }

    fn order_worker(&mut self, worker: WorkerId, state: &mut State) {
        let program = self.program;
        let mut gate = None;
        let mut last_in_queue = None;
        let mut last_device_sync = None;
        let mut undrained: Vec<StreamId> = Vec::new();
        for call in program.calls_of(worker) {
            let (id, kind) = (call.id(), call.kind());
            match (kind, call.event()) {
                (OpKind::Record, Some(event)) => _ = state.events.replace(event.index(), id),
                (_, Some(event)) => self.partner.set(id, state.events.get(event.index())),
                (OpKind::SyncStream, _) => self.partner.set(id, state.streams.get(call.stream().index())),
                (OpKind::SyncDevice, _) => {
                    let lasts = undrained.drain(..).filter_map(|stream| state.streams.get(stream.index()));
                    self.lists.insert(id, lasts.collect());
                    last_device_sync = Some(id);
                }
                _ => {}
            }
            if kind.is_on_host() {
                self.gate.set(id, gate.replace(id));
                continue;
            }

            let previous = state.streams.replace(call.stream().index(), id);
            self.previous.set(id, previous);
            if previous <= last_device_sync {
                undrained.push(call.stream());
            }
            if self.assumptions.cold && self.connects.contains_key(&id) {
                self.gate.set(id, gate.replace(id));
            } else if previous < gate {
                self.gate.set(id, gate);
                self.mark_special(id);
            }
            if self.assumptions.queues != Queues::Independent {
                self.previous_in_queue.set(id, last_in_queue.replace(id));
            }
            if kind.communicates() {
                let on_comm = state.comms.replace(call.comm().index(), id);
                if on_comm != previous && on_comm.is_some_and(|op| program.op(op).stream() != call.stream()) {
                    self.previous_on_comm.set(id, on_comm);
                    self.mark_special(id);
                }
                for member in call.members() {
                    self.previous.set(member.id(), Some(id));
                    self.mark_special(member.id());
                }
            }
        }
    }
}
