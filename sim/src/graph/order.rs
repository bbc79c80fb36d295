//! The one pass over a program that makes its graph. Here is the order within each worker: host,
//! streams, communicators and events.

use std::ops::Range;

use super::links::MainLinksMut;
use super::matching::Matching;
use super::meeting::Meetings;
use super::{Graph, MaybeOp, Queues};
use crate::{OpId, OpKind, OpRef, Program, StreamId, WorkerId};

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
    host_block: MaybeOp,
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
        std::mem::replace(&mut self.host_block, call.into())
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
        state.meetings.into_iter().for_each(|meetings| self.finish_meetings(meetings));
        self.to_check.sort_unstable();
    }

    fn link_worker(&mut self, worker: WorkerId, state: &mut State) {
        let mut ids = self.program.range_of(worker);
        let first = OpId(ids.start).into();
        let has_more_rules = self.assumptions.cold || self.assumptions.queues != Queues::Independent;
        state.host = Host { first, horizon: if has_more_rules { MaybeOp::LAST } else { first }, ..Host::default() };
        while let Some(id) = link_usual(self.program, ids.clone(), self.links.borrow_mut(), state) {
            let call = self.program.op(id);
            self.link_call(call, worker, state);
            ids.start = id.0 + 1 + call.members().len() as u32;
        }
    }

    fn link_call(&mut self, call: OpRef<'_>, worker: WorkerId, state: &mut State) {
        let (id, kind) = (call.id(), call.kind());
        match (kind, call.event().map(|event| &mut state.events[event.index()])) {
            (OpKind::Record, Some(record)) => *record = id.into(),
            (_, Some(record)) if *record >= state.host.first => self.links.set_partner(id, *record),
            (_, Some(_)) => self.to_check.push(id),
            (OpKind::Send(_) | OpKind::Recv(_), _) => self.post(call, id, &mut state.matching),
            (OpKind::Collective(_), _) => {
                self.links.make_general(id);
                self.join(call, worker, &mut state.meetings[call.comm().index()]);
            }
            (OpKind::Group, _) => {
                self.links.make_general(id);
                for member in call.members() {
                    self.links.set_previous(member.id(), id);
                    self.links.make_general(member.id());
                    self.post(member, id, &mut state.matching);
                }
            }
            _ => {}
        }
        if kind.is_on_host() {
            return self.order_on_host(call, state);
        }
        let previous = state.host.own(std::mem::replace(&mut state.streams[call.stream().index()], id.into()));
        if previous < state.host.horizon {
            self.order_after_host(id, previous, &mut state.host);
        }
        self.links.set_previous(id, previous);
        if kind.communicates()
            && let Some(on_comm) =
                state.host.own(std::mem::replace(&mut state.comms[call.comm().index()], id.into())).get()
            && self.program.op(on_comm).stream() != call.stream()
        {
            self.previous_on_comm.set(id, on_comm);
            self.links.make_general(id);
        }
    }

    fn order_on_host(&mut self, call: OpRef<'_>, state: &mut State) {
        let (id, host) = (call.id(), &mut state.host);
        match call.kind() {
            OpKind::SyncStream => self.links.set_partner(id, host.own(state.streams[call.stream().index()])),
            OpKind::SyncDevice => {
                let lasts = host.undrained.drain(..).filter_map(|stream| state.streams[stream.index()].get());
                self.drained.insert(id, lasts.collect());
                host.last_device_sync = id.into();
            }
            _ => {}
        }
        self.host_block.set(id, host.block_at(id));
        self.links.make_general(id);
    }

    /// Holds a stream op until the host has issued it, and behind those in its queue.
    fn order_after_host(&mut self, id: OpId, previous: MaybeOp, host: &mut Host) {
        if previous <= host.last_device_sync {
            host.undrained.push(self.program.op(id).stream());
        }
        if self.connects(id) {
            self.host_block.set(id, host.block_at(id));
            self.links.make_general(id);
        } else if previous < host.host_block {
            self.host_block.set(id, host.host_block);
            self.links.make_general(id);
        }
        if self.assumptions.queues != Queues::Independent {
            self.previous_in_queue.set(id, std::mem::replace(&mut host.last_in_queue, id.into()));
            self.links.make_general(id);
        }
    }
}

/// Links ops as [`Graph::link_call`] would, up to the first that is at all unusual, which it returns
/// untouched. Nearly all are usual, and this loop is twice as fast for calling nothing.
#[inline(never)]
fn link_usual(program: &Program, ids: Range<u32>, mut links: MainLinksMut<'_>, state: &mut State) -> Option<OpId> {
    let Host { first, horizon, .. } = state.host;
    let (streams, comms, events) = (&mut state.streams[..], &mut state.comms[..], &mut state.events[..]);
    let mut channels = state.matching.open_channels();
    for op in program.ops_in(ids) {
        let (id, on_stream) = (op.id(), &mut streams[op.stream().index()]);
        let previous = *on_stream;
        if previous < horizon {
            return Some(id);
        }
        match (op.kind(), op.event()) {
            (OpKind::Compute, _) => {}
            (OpKind::Record, Some(event)) => events[event.index()] = id.into(),
            (OpKind::Wait, Some(event)) if events[event.index()] >= first => {
                links.set_partner(id, events[event.index()])
            }
            (OpKind::Send(_) | OpKind::Recv(_), _) => {
                let on_comm = &mut comms[op.comm().index()];
                let is_in_order = |last: OpId| program.op(last).stream() == op.stream();
                if !on_comm.get().is_some_and(is_in_order) || channels.post(op, program, links.borrow_mut()).is_none() {
                    return Some(id);
                }
                *on_comm = id.into();
            }
            _ => return Some(id),
        }
        *on_stream = id.into();
        links.set_previous(id, previous);
    }
    None
}
