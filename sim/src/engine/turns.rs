//! Settling ops in issue order, which the caches like.
//!
//! A worker goes as far as it can get, and then gives the turn to the worker that it waits for. An op
//! for which that is not enough is left to the [`Walk`].

use std::ops::Range;

use super::LOOK_AHEAD;
use super::walk::Walk;
use crate::graph::MaybeOp;
use crate::times::{Ends, Stamp};
use crate::{Cause, Graph, Moment, OpId, OpKind, OpRef, Phase, WorkerId};

/// How many ops share a cache line.
const OPS_PER_LINE: usize = 8;

/// While one member of a meeting has the turn, the ops of the member this far on are fetched.
const MEMBERS_AHEAD: usize = 4;

/// How far one worker has come.
struct Front {
    /// All its ops before these are settled.
    ops: Range<u32>,
    /// The latest of their ends.
    latest: Stamp,
    /// Whether it has the turn, or waits to get it back.
    is_engaged: bool,
    /// Who gave it the turn, and for which op.
    caller: Option<Need>,
    gathered: Gathered,
}

/// An op that is not settled, and a worker: the one that has it, or the one that wants it.
#[derive(Clone, Copy)]
struct Need {
    op: MaybeOp,
    worker: WorkerId,
}

/// The members that are known to have come to the meeting that a worker leads.
#[derive(Clone, Copy)]
struct Gathered {
    leader: MaybeOp,
    count: u32,
    latest: Stamp,
}

impl Gathered {
    fn none(leader: MaybeOp) -> Self {
        Self { leader, count: 0, latest: Stamp::ZERO }
    }
}

/// Settles every op, and returns the latest end.
pub(super) fn take(graph: &Graph<'_>, walk: &mut Walk<'_>) -> Stamp {
    let program = graph.program();
    let front = |ops| Front {
        ops,
        latest: Stamp::ZERO,
        is_engaged: false,
        caller: None,
        gathered: Gathered::none(MaybeOp::NONE),
    };
    let mut fronts: Vec<Front> = program.workers().map(|worker| front(program.range_of(worker))).collect();
    for first in program.workers() {
        // It stays so: once it is done, nobody needs it.
        fronts[first.index()].is_engaged = true;
        let mut worker = first;
        loop {
            worker = pass_turns(graph, walk.times.ends(), &mut fronts, worker);
            let front = &mut fronts[worker.index()];
            let Some(op) = front.ops.next().map(OpId) else { break };
            walk.settle(op);
            front.latest = front.latest.max(walk.times.end(op));
        }
    }
    fronts.iter().map(|front| front.latest).max().unwrap_or(Stamp::ZERO)
}

/// Returns a worker that is stuck at its next op, or the first one when it is done. This is the
/// engine's inner loop, and gets the registers to itself.
#[inline(never)]
fn pass_turns(graph: &Graph<'_>, mut ends: Ends<'_>, fronts: &mut [Front], mut worker: WorkerId) -> WorkerId {
    loop {
        let front = &mut fronts[worker.index()];
        let need = advance(graph, &mut ends, front);
        if let Some(caller) = front.caller.filter(|caller| ends.get(caller.op) != Stamp::UNSEEN) {
            (front.is_engaged, front.caller, worker) = (false, None, caller.worker);
            continue;
        }
        let Some(need) = need else { return worker };
        let other = &mut fronts[need.worker.index()];
        if other.is_engaged {
            return worker;
        }
        (other.is_engaged, other.caller) = (true, Some(Need { op: need.op, worker }));
        worker = need.worker;
    }
}

/// Settles a worker's ops until one needs an op that is not settled.
#[inline(always)]
fn advance(graph: &Graph<'_>, ends: &mut Ends<'_>, front: &mut Front) -> Option<Need> {
    let Range { start: mut next, end } = front.ops;
    let mut latest = front.latest;
    let need = 'ops: loop {
        for plain in graph.plain_run(next..end) {
            let other = ends.get(plain.other);
            if other == Stamp::UNSEEN {
                break 'ops Some(Need { op: plain.other, worker: peer_of(graph, plain.op) });
            }
            let stamp = other.max(ends.get(plain.previous)).after(plain.duration);
            ends.set(plain.op, stamp);
            latest = latest.max(stamp);
            next += 1;
        }
        if next >= end {
            break None;
        }
        match end_of_special(graph, ends.reborrow(), OpId(next), &mut front.gathered) {
            Ok(stamp) => {
                ends.set(OpId(next), stamp);
                latest = latest.max(stamp);
            }
            Err(need) => break Some(need),
        }
        next += 1;
    };
    (front.ops.start, front.latest) = (next, latest);
    for ahead in [LOOK_AHEAD, LOOK_AHEAD + OPS_PER_LINE] {
        graph.prefetch(next as usize + ahead);
        ends.prefetch(next as usize + ahead);
    }
    need
}

#[inline(always)]
fn peer_of(graph: &Graph<'_>, op: OpId) -> WorkerId {
    match graph.program().op(op).kind() {
        OpKind::Send(peer) | OpKind::Recv(peer) => peer,
        _ => unreachable!("any other plain op waits for earlier ops of its own worker"),
    }
}

#[inline(never)]
fn end_of_special(graph: &Graph<'_>, ends: Ends<'_>, id: OpId, gathered: &mut Gathered) -> Result<Stamp, Need> {
    if ends.get(id) != Stamp::UNSEEN {
        return Ok(ends.get(id));
    }
    let op = graph.program().op(id);
    if let OpKind::Collective(_) = op.kind() {
        return end_of_collective(graph, &ends, op, gathered);
    }
    let mut latest = Ok(Stamp::ZERO);
    graph.causes(Moment::end(id), |cause| match cause {
        Cause::After(Moment { op, phase: Phase::Ready }, _) => {
            graph.causes_of_turn(op, |cause| weigh(cause, id, &ends, &mut latest));
        }
        cause => weigh(cause, id, &ends, &mut latest),
    });
    let need = |op: OpId| Need { op: op.into(), worker: graph.program().op(op).worker() };
    Ok(latest.map_err(need)?.after(graph.duration_of(op)))
}

/// Members end with their leader. The leader takes up where it left off, since it may wait for thousands in turn.
fn end_of_collective(
    graph: &Graph<'_>,
    ends: &Ends<'_>,
    op: OpRef<'_>,
    gathered: &mut Gathered,
) -> Result<Stamp, Need> {
    let (program, leader) = (graph.program(), graph.leader(op.id()));
    let workers = program.comm_members(op.comm());
    if leader != op.id() {
        return match ends.get(leader) {
            Stamp::UNSEEN if leader.0 < program.range_of(workers[0]).end => {
                Err(Need { op: leader.into(), worker: workers[0] })
            }
            // The first member never comes.
            Stamp::UNSEEN => Ok(Stamp::NEVER),
            end => Ok(end),
        };
    }
    let members = graph.meeting(leader);
    if members.len() < workers.len() {
        return Ok(Stamp::NEVER);
    }
    if gathered.leader != leader.into() {
        *gathered = Gathered::none(leader.into());
    }
    let known = gathered.count as usize;
    for (member, worker) in members[known..].iter().zip(&workers[known..]) {
        if let Some(later) = members.get(gathered.count as usize + MEMBERS_AHEAD) {
            for near in [later.index().saturating_sub(OPS_PER_LINE), later.index()] {
                graph.prefetch(near);
                graph.prefetch_special(near);
                ends.prefetch(near);
            }
        }
        let mut latest = Ok(gathered.latest);
        graph.causes_of_turn(*member, |cause| weigh(cause, leader, ends, &mut latest));
        gathered.latest =
            latest.map_err(|op| Need { op: op.into(), worker: if op == leader { workers[0] } else { *worker } })?;
        gathered.count += 1;
    }
    Ok(gathered.latest.after(graph.duration_of(op)))
}

/// Keeps the latest of some ends, or the first op that has none yet. Any other moment is for the
/// walk, which `waiter` gets by needing itself.
#[inline(always)]
fn weigh(cause: Cause, waiter: OpId, ends: &Ends<'_>, latest: &mut Result<Stamp, OpId>) {
    let Ok(known) = *latest else { return };
    *latest = match cause {
        Cause::After(cause, _) if cause.phase != Phase::End => Err(waiter),
        Cause::After(cause, _) if ends.get(cause.op) == Stamp::UNSEEN => Err(cause.op),
        Cause::After(cause, _) => Ok(known.max(ends.get(cause.op))),
        Cause::Missing(_) => Ok(Stamp::NEVER),
    };
}
