//! Settling ops in issue order, which the caches like.
//!
//! A worker goes as far as it can get, and then gives the turn to the worker that it waits for. An op
//! for which that is not enough is left to the [`Walk`].

use std::ops::Range;

use super::LOOK_AHEAD;
use super::walk::Walk;
use crate::graph::{Dependency, MaybeOp, Node, Phase};
use crate::times::{Ends, Stamp};
use crate::{Graph, OpId, OpKind, OpRef, WorkerId};

/// How many ops share a cache line.
const OPS_PER_LINE: usize = 8;

/// While one member of a meeting has the turn, the ops of the member this far on are fetched.
const MEMBERS_AHEAD: usize = 4;

/// How far one worker has come.
struct Progress {
    /// All its ops before these are settled.
    ops: Range<u32>,
    /// The latest of their ends.
    latest: Stamp,
    /// Whether it has the turn, or waits to get it back.
    is_active: bool,
    /// Who gave it the turn, and for which op.
    caller: Option<Need>,
    arrived: Arrived,
}

/// An op that is not settled, and a worker: the one that has it, or the one that wants it.
#[derive(Clone, Copy)]
struct Need {
    op: MaybeOp,
    worker: WorkerId,
}

/// The members that are known to have come to the meeting that a worker leads.
#[derive(Clone, Copy)]
struct Arrived {
    leader: MaybeOp,
    count: u32,
    latest: Stamp,
}

impl Arrived {
    fn none(leader: MaybeOp) -> Self {
        Self { leader, count: 0, latest: Stamp::ZERO }
    }
}

/// Settles every op, and returns the latest end.
pub(super) fn settle_all(graph: &Graph<'_>, walk: &mut Walk<'_, Graph<'_>>) -> Stamp {
    let program = graph.program();
    let progress = |ops| Progress {
        ops,
        latest: Stamp::ZERO,
        is_active: false,
        caller: None,
        arrived: Arrived::none(MaybeOp::NONE),
    };
    let mut workers: Vec<Progress> = program.workers().map(|worker| progress(program.range_of(worker))).collect();
    for first in program.workers() {
        // It stays so: once it is done, nobody needs it.
        workers[first.index()].is_active = true;
        let mut worker = first;
        loop {
            worker = pass_turns(graph, walk.times.ends(), &mut workers, worker);
            let progress = &mut workers[worker.index()];
            let Some(op) = progress.ops.next().map(OpId) else { break };
            walk.settle(op);
            progress.latest = progress.latest.max(walk.times.end(op));
        }
    }
    workers.iter().map(|progress| progress.latest).max().unwrap_or(Stamp::ZERO)
}

/// Returns a worker that is stuck at its next op, or the first one when it is done. This is the
/// engine's inner loop, and gets the registers to itself.
#[inline(never)]
fn pass_turns(graph: &Graph<'_>, mut ends: Ends<'_>, workers: &mut [Progress], mut worker: WorkerId) -> WorkerId {
    loop {
        let progress = &mut workers[worker.index()];
        let need = advance(graph, &mut ends, progress);
        if let Some(caller) = progress.caller.filter(|caller| ends.get(caller.op) != Stamp::UNSEEN) {
            (progress.is_active, progress.caller, worker) = (false, None, caller.worker);
            continue;
        }
        let Some(need) = need else { return worker };
        let other = &mut workers[need.worker.index()];
        if other.is_active {
            return worker;
        }
        (other.is_active, other.caller) = (true, Some(Need { op: need.op, worker }));
        worker = need.worker;
    }
}

/// Settles a worker's ops until one needs an op that is not settled.
#[inline(always)]
fn advance(graph: &Graph<'_>, ends: &mut Ends<'_>, progress: &mut Progress) -> Option<Need> {
    let Range { start: mut next, end } = progress.ops;
    let mut latest = progress.latest;
    let need = 'ops: loop {
        for simple in graph.simple_run(next..end) {
            let other = ends.get(simple.other);
            if other == Stamp::UNSEEN {
                break 'ops Some(Need { op: simple.other, worker: peer_of(graph, simple.op) });
            }
            let stamp = other.max(ends.get(simple.previous)).after(simple.duration);
            ends.set(simple.op, stamp);
            latest = latest.max(stamp);
            next += 1;
        }
        if next >= end {
            break None;
        }
        match end_of_general(graph, ends.reborrow(), OpId(next), &mut progress.arrived) {
            Ok(stamp) => {
                ends.set(OpId(next), stamp);
                latest = latest.max(stamp);
            }
            Err(need) => break Some(need),
        }
        next += 1;
    };
    (progress.ops.start, progress.latest) = (next, latest);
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
        _ => unreachable!("any other simple op waits for earlier ops of its own worker"),
    }
}

#[inline(never)]
fn end_of_general(graph: &Graph<'_>, ends: Ends<'_>, id: OpId, arrived: &mut Arrived) -> Result<Stamp, Need> {
    if ends.get(id) != Stamp::UNSEEN {
        return Ok(ends.get(id));
    }
    let op = graph.program().op(id);
    if let OpKind::Collective(_) = op.kind() {
        return end_of_collective(graph, &ends, op, arrived);
    }
    let mut latest = Ok(Stamp::ZERO);
    graph.dependencies(Node::end(id), |dependency| match dependency {
        Dependency::After(Node { op, phase: Phase::Ready }, _) => {
            graph.dependencies_of_ready(op, |dependency| keep_latest(dependency, id, &ends, &mut latest));
        }
        dependency => keep_latest(dependency, id, &ends, &mut latest),
    });
    let need = |op: OpId| Need { op: op.into(), worker: graph.program().op(op).worker() };
    Ok(latest.map_err(need)?.after(graph.duration_of(op)))
}

/// Members end with their leader. The leader takes up where it left off, since it may wait for thousands in turn.
fn end_of_collective(graph: &Graph<'_>, ends: &Ends<'_>, op: OpRef<'_>, arrived: &mut Arrived) -> Result<Stamp, Need> {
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
    if arrived.leader != leader.into() {
        *arrived = Arrived::none(leader.into());
    }
    let known = arrived.count as usize;
    for (member, worker) in members[known..].iter().zip(&workers[known..]) {
        if let Some(later) = members.get(arrived.count as usize + MEMBERS_AHEAD) {
            for near in [later.index().saturating_sub(OPS_PER_LINE), later.index()] {
                graph.prefetch(near);
                graph.prefetch_general(near);
                ends.prefetch(near);
            }
        }
        let mut latest = Ok(arrived.latest);
        graph.dependencies_of_ready(*member, |dependency| keep_latest(dependency, leader, ends, &mut latest));
        arrived.latest =
            latest.map_err(|op| Need { op: op.into(), worker: if op == leader { workers[0] } else { *worker } })?;
        arrived.count += 1;
    }
    Ok(arrived.latest.after(graph.duration_of(op)))
}

/// Keeps the latest of some ends, or the first op that has none yet. Any other node is for the
/// walk, which `waiter` gets by needing itself.
#[inline(always)]
fn keep_latest(dependency: Dependency, waiter: OpId, ends: &Ends<'_>, latest: &mut Result<Stamp, OpId>) {
    let Ok(known) = *latest else { return };
    *latest = match dependency {
        Dependency::After(dependency, _) if dependency.phase != Phase::End => Err(waiter),
        Dependency::After(dependency, _) if ends.get(dependency.op) == Stamp::UNSEEN => Err(dependency.op),
        Dependency::After(dependency, _) => Ok(known.max(ends.get(dependency.op))),
        Dependency::Missing(_) => Ok(Stamp::NEVER),
    };
}
