//! The one pass over a program that makes its graph. Here is the order within each worker: host,
//! streams, communicators and events.

use super::matching::Matching;
use super::{Graph, MaybeOp, Queues};
use crate::{OpId, OpKind, OpRef, StreamId, WorkerId};

/// Ops are numbered worker by worker, so what earlier workers left here is told apart by its number,
/// and nothing needs clearing.
struct State {
    /// The latest op on each stream.
    streams: Vec<MaybeOp>,
    /// The latest call on each communicator.
    comms: Vec<MaybeOp>,
    /// The latest record of each event.
    events: Vec<MaybeOp>,
    host: Host,
    matching: Matching,
}

/// Where the current worker's host thread stands.
#[derive(Default)]
struct Host {
    first: MaybeOp,
    /// The last call that blocked it, or else its first. What follows an op since then on its
    /// stream has waited for the host through that.
    horizon: MaybeOp,
    /// The last call that blocked it.
    gate: MaybeOp,
    last_in_queue: MaybeOp,
    last_device_sync: MaybeOp,
    /// The streams that have been given an op since then.
    undrained: Vec<StreamId>,
}

impl Host {
    #[inline]
    fn own(&self, op: MaybeOp) -> MaybeOp {
        if op >= self.first { op } else { MaybeOp::NONE }
    }

    /// Returns the call that blocked it before.
    fn block_at(&mut self, call: OpId) -> MaybeOp {
        self.horizon = call.into();
        std::mem::replace(&mut self.gate, call.into())
    }
}

impl Graph<'_> {
    pub(super) fn link_workers(&mut self) {
        let program = self.program;
        let mut state = State {
            streams: vec![MaybeOp::NONE; program.stream_count()],
            comms: vec![MaybeOp::NONE; program.comm_count()],
            events: vec![MaybeOp::NONE; program.event_count()],
            host: Host::default(),
            matching: Matching::new(program),
        };
        program.workers().for_each(|worker| self.link_worker(worker, &mut state));
        self.finish_matching(state.matching);
    }

    #[inline(never)]
    fn link_worker(&mut self, worker: WorkerId, state: &mut State) {
        let first = OpId(self.program.range_of(worker).start).into();
        state.host = Host { first, horizon: first, ..Host::default() };
        let has_more_rules = self.assumptions.cold || self.assumptions.queues != Queues::Independent;
        let mut ops = self.program.ops_of(worker);
        while let Some(call) = ops.next() {
            let (id, kind) = (call.id(), call.kind());
            match call.event() {
                Some(event) if kind == OpKind::Record => state.events[event.index()] = id.into(),
                Some(event) => self.bind(id, state.host.own(state.events[event.index()])),
                None if matches!(kind, OpKind::Send(_) | OpKind::Recv(_)) => self.post(call, id, &mut state.matching),
                None if kind.communicates() => {
                    self.post_many(call, &mut state.matching);
                    ops.by_ref().take(call.members().len()).for_each(drop);
                }
                None => {}
            }
            if kind.is_on_host() {
                self.order_on_host(call, state);
                continue;
            }
            let mut previous = std::mem::replace(&mut state.streams[call.stream().index()], id.into());
            if previous < state.host.horizon || has_more_rules {
                previous = state.host.own(previous);
                self.order_after_host(id, previous, &mut state.host);
            }
            self.previous.set(id, previous);
            if kind.communicates() {
                let on_comm = std::mem::replace(&mut state.comms[call.comm().index()], id.into());
                if on_comm != previous {
                    self.order_on_comm(id, state.host.own(on_comm));
                }
            }
        }
    }

    #[inline]
    fn bind(&mut self, wait: OpId, record: MaybeOp) {
        self.partner.set(wait, record);
        if record == MaybeOp::NONE {
            self.special.insert(wait.index());
        }
    }

    /// A group or a collective.
    #[inline(never)]
    fn post_many(&mut self, call: OpRef<'_>, matching: &mut Matching) {
        self.special.insert_range(call.id().index()..call.id().index() + 1 + call.members().len());
        if let OpKind::Collective(_) = call.kind() {
            matching.join(call);
        }
        for member in call.members() {
            self.previous.set(member.id(), call.id());
            self.post(member, call.id(), matching);
        }
    }

    #[inline(never)]
    fn order_on_host(&mut self, call: OpRef<'_>, state: &mut State) {
        let (id, host) = (call.id(), &mut state.host);
        match call.kind() {
            OpKind::SyncStream => self.partner.set(id, host.own(state.streams[call.stream().index()])),
            OpKind::SyncDevice => {
                let lasts = host.undrained.drain(..).filter_map(|stream| state.streams[stream.index()].get());
                self.drained.insert(id, lasts.collect());
                host.last_device_sync = id.into();
            }
            _ => {}
        }
        self.gate.set(id, host.block_at(id));
        self.special.insert(id.index());
    }

    /// Holds a stream op until the host has issued it, and behind those in its queue.
    #[inline(never)]
    fn order_after_host(&mut self, id: OpId, previous: MaybeOp, host: &mut Host) {
        if previous <= host.last_device_sync {
            host.undrained.push(self.program.op(id).stream());
        }
        if self.connects(id) {
            self.gate.set(id, host.block_at(id));
        } else if previous < host.gate {
            self.gate.set(id, host.gate);
            self.special.insert(id.index());
        }
        if self.assumptions.queues != Queues::Independent {
            self.previous_in_queue.set(id, std::mem::replace(&mut host.last_in_queue, id.into()));
        }
    }

    #[inline]
    fn order_on_comm(&mut self, id: OpId, previous: MaybeOp) {
        let stream = |op| self.program.op(op).stream();
        if previous.get().is_some_and(|previous| stream(previous) != stream(id)) {
            self.previous_on_comm.set(id, previous);
            self.special.insert(id.index());
        }
    }
}
