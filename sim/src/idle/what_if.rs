//! What the step would take without one cause of idle time.

use std::collections::HashMap;

use super::cause::scaled;
use super::queue::{Blocker, blockers, is_channel_order};
use super::{Idle, IdleCause};
use crate::engine::{Rules, Walk};
use crate::graph::{Dependency, Node, Phase};
use crate::times::{Stamp, Times};
use crate::{ActionKind, Graph, Nanos, OpKind, OpRef, Reason, Timeline};

impl Timeline<'_> {
    /// What the step would take without `cause`. `idle` is this timeline's.
    ///
    /// The same ops are timed again, in the same order and each as long as it took here, except
    /// that transfers or host ops take no time, no transfer waits for another, no op starts late, or
    /// the work is even: all stages equally fast or all workers equally busy, whichever is sooner.
    /// It is never more than the step time.
    ///
    /// Filling, draining and dependencies belong to the
    /// order itself; for them it is the step less what the busiest worker loses to them.
    pub fn step_time_without(&self, cause: IdleCause, idle: &Idle) -> Nanos {
        let busy: Vec<Nanos> = self.program().workers().map(|worker| idle.busy(worker)).collect();
        if matches!(cause, IdleCause::FillAndDrain | IdleCause::Dependency) {
            let busiest = self.program().workers().max_by_key(|worker| busy[worker.index()]);
            return self.step_time() - busiest.map_or(Nanos::ZERO, |worker| idle.of(worker)[cause]);
        }
        let of_ranks = || self.program().ranks().map(|(_, worker)| busy[worker.index()]);
        let mean_busy = of_ranks().sum::<Nanos>() / of_ranks().filter(|busy| busy.0 > 0).count().max(1) as u64;
        let mut what_if = WhatIf { timeline: self, without: cause, busy, mean_busy, even: HashMap::new() };
        // Evening out can put more work on the critical path, and nobody would then do it.
        let step_time = what_if.step_time().min(self.step_time());
        if cause != IdleCause::SlowerStage {
            return step_time;
        }
        what_if.even = self.even_times();
        step_time.min(what_if.step_time())
    }

    /// The mean time of each piece of work over the stages.
    fn even_times(&self) -> HashMap<Work, Nanos> {
        let mut sums: HashMap<Work, (Nanos, u64)> = HashMap::new();
        for (op, work) in self.program().ops().filter_map(|op| Some((op, work_of(op)?))) {
            let (sum, count) = sums.entry(work).or_default();
            let ranks = self.program().ranks_per_worker(op.worker());
            *sum += self.work_before(Node::end(op.id())) * ranks;
            *count += ranks;
        }
        sums.into_iter().map(|(work, (sum, count))| (work, sum / count)).collect()
    }
}

/// What an op does, whatever its stage: its first action's kind and microbatch, and how many it has.
type Work = (ActionKind, u32, usize);

fn work_of(op: OpRef<'_>) -> Option<Work> {
    op.actions().next().map(|action| (action.kind, action.microbatch, op.actions().len()))
}

struct WhatIf<'t> {
    timeline: &'t Timeline<'t>,
    without: IdleCause,
    busy: Vec<Nanos>,
    mean_busy: Nanos,
    /// Work that is not listed is scaled by its worker's load.
    even: HashMap<Work, Nanos>,
}

impl WhatIf<'_> {
    fn step_time(&self) -> Nanos {
        Walk::new(self, Times::new(self.timeline.program().op_count())).settle_all().last_end().0
    }
}

impl Rules for WhatIf<'_> {
    /// A measured run may get past what the rules call a deadlock.
    const ON_CYCLE: Stamp = Stamp::ZERO;

    fn graph(&self) -> &Graph<'_> {
        self.timeline.graph()
    }

    #[inline]
    fn for_each_dependency(&self, node: Node, mut visit: impl FnMut(Dependency)) {
        let graph = self.timeline.graph();
        let is_unqueued = self.without == IdleCause::Queueing && graph.program().op(node.op).kind().communicates();
        if is_unqueued && node.phase == Phase::Ready {
            return blockers(graph, node.op, |blocker| match blocker {
                Blocker::Needs(needed) => visit(Dependency::After(needed, Reason::Stream)),
                Blocker::Behind(other) => visit(Dependency::After(Node::ready(other), Reason::Stream)),
            });
        }
        graph.dependencies(node, |dependency| match dependency {
            Dependency::After(_, reason) if !(is_unqueued && is_channel_order(reason)) => visit(dependency),
            _ => {}
        });
    }

    fn delay(&self, node: Node) -> Nanos {
        let timeline = self.timeline;
        let op = timeline.program().op(node.op);
        let (work, late) = if timeline.is_as_stated() {
            (timeline.graph().delay(node), Nanos::ZERO)
        } else {
            let lag = timeline.time(node).unwrap_or_default() - timeline.latest_dependency(node).0.time;
            let work = timeline.work_before(node).min(lag);
            (work, lag - work)
        };
        match (self.without, op.kind()) {
            (IdleCause::Overhead, _) => work,
            (IdleCause::Host, OpKind::Host) => late,
            (IdleCause::Transfer, kind) if kind.communicates() => late,
            (IdleCause::SlowerStage, OpKind::Compute) if node.phase == Phase::End => {
                let even = work_of(op).and_then(|work| self.even.get(&work).copied());
                late + even.unwrap_or_else(|| scaled(work, self.mean_busy, self.busy[op.worker().index()]))
            }
            _ => late + work,
        }
    }
}
