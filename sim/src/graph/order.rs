//! The one pass over a program that makes its graph. Here is the order within each worker: host,
//! streams, communicators and events.

use super::matching::Matching;
use super::meeting::Meetings;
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
    /// By communicator.
    meetings: Vec<Meetings>,
}

/// Where the current worker's host thread stands.
#[derive(Default)]
struct Host {
    first: MaybeOp,
    /// The last call that blocked it, or else its first. What follows an op since then on its
    /// stream has waited for the host through that. Further assumptions put it past all ops.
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
        self.horizon = self.horizon.max(call.into());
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
            meetings: vec![Meetings::default(); program.comm_count()],
        };
        program.workers().for_each(|worker| self.link_worker(worker, &mut state));
        self.finish_matching(state.matching);
        state.meetings.into_iter().for_each(|meetings| self.convene(meetings));
        self.suspects.sort_unstable();
    }

    #[inline(never)]
    fn link_worker(&mut self, worker: WorkerId, state: &mut State) {
        let first = OpId(self.program.range_of(worker).start).into();
        let has_more_rules = self.assumptions.cold || self.assumptions.queues != Queues::Independent;
        state.host = Host { first, horizon: if has_more_rules { MaybeOp::LAST } else { first }, ..Host::default() };
        let mut ops = self.program.ops_of(worker);
        while let Some(call) = ops.next() {
            match call.kind() {
                OpKind::Compute => _ = self.order_on_stream(call, state),
                OpKind::Record => {
                    call.event().inspect(|event| state.events[event.index()] = call.id().into());
                    self.order_on_stream(call, state);
                }
                OpKind::Wait => {
                    self.bind(call, state);
                    self.order_on_stream(call, state);
                }
                OpKind::Send(_) | OpKind::Recv(_) => {
                    self.post(call, call.id(), &mut state.matching);
                    self.order_on_comm(call, state);
                }
                OpKind::Group | OpKind::Collective(_) => {
                    self.post_many(call.id(), worker, state);
                    ops.by_ref().take(call.members().len()).for_each(drop);
                }
                OpKind::SyncStream | OpKind::SyncEvent | OpKind::SyncDevice | OpKind::Host => {
                    self.order_on_host(call.id(), state);
                }
            }
        }
    }

    /// Gives a wait or a sync its record.
    #[inline(always)]
    fn bind(&mut self, wait: OpRef<'_>, state: &State) {
        match wait.event().map(|event| state.events[event.index()]) {
            Some(record) if record >= state.host.first => self.ties.set_partner(wait.id(), record),
            Some(_) => self.suspects.push(wait.id()),
            None => {}
        }
    }

    /// Returns the op before it.
    #[inline(always)]
    fn order_on_stream(&mut self, call: OpRef<'_>, state: &mut State) -> MaybeOp {
        let mut previous = std::mem::replace(&mut state.streams[call.stream().index()], call.id().into());
        if previous < state.host.horizon {
            previous = state.host.own(previous);
            self.order_after_host(call.id(), previous, &mut state.host);
        }
        self.ties.set_previous(call.id(), previous);
        previous
    }

    /// Orders it on its stream, too.
    #[inline(always)]
    fn order_on_comm(&mut self, call: OpRef<'_>, state: &mut State) {
        let on_stream = self.order_on_stream(call, state);
        let previous = std::mem::replace(&mut state.comms[call.comm().index()], call.id().into());
        if previous != on_stream
            && let Some(previous) = state.host.own(previous).get()
            && self.program.op(previous).stream() != call.stream()
        {
            self.previous_on_comm.set(call.id(), previous);
            self.ties.make_special(call.id());
        }
    }

    /// A group or a collective.
    #[inline(never)]
    fn post_many(&mut self, id: OpId, worker: WorkerId, state: &mut State) {
        let call = self.program.op(id);
        self.ties.make_special(id);
        if let OpKind::Collective(_) = call.kind() {
            self.join(call, worker, &mut state.meetings[call.comm().index()]);
        }
        for member in call.members() {
            self.ties.set_previous(member.id(), id);
            self.ties.make_special(member.id());
            self.post(member, id, &mut state.matching);
        }
        self.order_on_comm(call, state);
    }

    #[inline(never)]
    fn order_on_host(&mut self, id: OpId, state: &mut State) {
        let call = self.program.op(id);
        self.bind(call, state);
        let host = &mut state.host;
        match call.kind() {
            OpKind::SyncStream => self.ties.set_partner(id, host.own(state.streams[call.stream().index()])),
            OpKind::SyncDevice => {
                let lasts = host.undrained.drain(..).filter_map(|stream| state.streams[stream.index()].get());
                self.drained.insert(id, lasts.collect());
                host.last_device_sync = id.into();
            }
            _ => {}
        }
        self.gate.set(id, host.block_at(id));
        self.ties.make_special(id);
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
            self.ties.make_special(id);
        }
        if self.assumptions.queues != Queues::Independent {
            self.previous_in_queue.set(id, std::mem::replace(&mut host.last_in_queue, id.into()));
        }
    }
}
