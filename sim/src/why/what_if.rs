//! What the step would take without one cause of idle time.

use std::collections::HashMap;

use super::cause::scaled;
use super::queue::{Hold, holds, is_channel_order};
use super::{Idle, IdleCause};
use crate::times::{Stamp, Times};
use crate::{ActionKind, Cause, Moment, Nanos, OpId, OpKind, OpRef, Phase, Timeline};

impl Timeline<'_> {
    /// What the step would take without `cause`. `idle` is this timeline's.
    ///
    /// The same ops are timed again, in the same order and each as long as it took here, except
    /// that transfers or host ops take no time, no transfer waits for another, no op starts late, or
    /// the work is even: all stages equally fast or all workers equally busy, whichever is sooner.
    ///
    /// Filling, draining and dependencies belong to the
    /// order itself; for them it is the step less what the busiest worker loses to them.
    pub fn step_time_without(&self, cause: IdleCause, idle: &Idle) -> Nanos {
        let busy: Vec<Nanos> = self.program().workers().map(|worker| idle.busy(worker)).collect();
        if matches!(cause, IdleCause::FillAndDrain | IdleCause::Dependency) {
            let busiest = self.program().workers().max_by_key(|worker| busy[worker.index()]);
            return self.step_time() - busiest.map_or(Nanos::ZERO, |worker| idle.of(worker)[cause]);
        }
        let working = busy.iter().filter(|busy| busy.0 > 0).count().max(1);
        let mean_busy = busy.iter().copied().sum::<Nanos>() / working as u64;
        let mut what_if = WhatIf { timeline: self, without: cause, busy, mean_busy, even: HashMap::new() };
        let step_time = what_if.step_time();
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
            *sum += self.work_before(Moment::end(op.id()));
            *count += 1;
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
    /// Settles every end, depth first. A moment counts as zero while its causes are being settled.
    fn step_time(&self) -> Nanos {
        let mut times = Times::new(self.timeline.program().op_count());
        let mut stack = Vec::new();
        let mut step_time = Stamp::ZERO;
        for end in (0..self.timeline.program().op_count() as u32).map(|op| Moment::end(OpId(op))) {
            stack.push((end, false));
            while let Some((moment, is_open)) = stack.pop() {
                if is_open {
                    let mut latest = Stamp::ZERO;
                    self.causes(moment, |cause| latest = latest.max(times.get(cause)));
                    times.set(moment, latest.after(self.lag(moment)));
                } else if times.get(moment) == Stamp::UNSEEN {
                    times.set(moment, Stamp::ZERO);
                    stack.push((moment, true));
                    self.causes(moment, |cause| {
                        stack.extend((times.get(cause) == Stamp::UNSEEN).then_some((cause, false)))
                    });
                }
            }
            step_time = step_time.max(times.get(end));
        }
        step_time.time().unwrap_or(Nanos(u64::MAX))
    }

    fn causes(&self, moment: Moment, mut visit: impl FnMut(Moment)) {
        let graph = self.timeline.graph();
        let is_unqueued = self.without == IdleCause::Queueing && graph.program().op(moment.op).kind().communicates();
        if is_unqueued && moment.phase == Phase::Ready {
            return holds(graph, moment.op, |hold| match hold {
                Hold::Needs(needed) => visit(needed),
                Hold::Behind(other) => visit(Moment::ready(other)),
            });
        }
        graph.causes(moment, |cause| match cause {
            Cause::After(earlier, reason) if !(is_unqueued && is_channel_order(reason)) => visit(earlier),
            _ => {}
        });
    }

    /// How long after its last cause the moment would come.
    fn lag(&self, moment: Moment) -> Nanos {
        let timeline = self.timeline;
        let op = timeline.program().op(moment.op);
        let lag = timeline.time(moment).unwrap_or_default() - timeline.latest_cause(moment).0.time;
        let work = timeline.work_before(moment).min(lag);
        let late = lag - work;
        match (self.without, op.kind()) {
            (IdleCause::Overhead, _) => work,
            (IdleCause::Host, OpKind::Host) => late,
            (IdleCause::Transfer, kind) if kind.communicates() => late,
            (IdleCause::SlowerStage, OpKind::Compute) if moment.phase == Phase::End => {
                let even = work_of(op).and_then(|work| self.even.get(&work).copied());
                late + even.unwrap_or_else(|| scaled(work, self.mean_busy, self.busy[op.worker().index()]))
            }
            _ => lag,
        }
    }
}
