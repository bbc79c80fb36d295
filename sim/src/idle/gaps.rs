//! Finding the idle gaps, and dividing each among its causes.

use std::ops::Range;

use super::cause::scaled;
use super::chain::Walker;
use super::{IdleCause, IdleTime};
use crate::graph::Node;
use crate::{ActionKind, Nanos, OpId, OpKind, Timeline, WorkerId};

/// Until a gap is placed in the step, all compute on other workers is held under this cause.
const ELSEWHERE: IdleCause = IdleCause::Dependency;

/// A stretch of time in which a worker runs no compute op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdleGap {
    /// When it begins.
    pub start: Nanos,
    /// When it ends.
    pub end: Nanos,
    /// The compute op that ends it, or `None` if the end of the step does.
    pub next: Option<OpId>,
    /// Its length, exactly, divided among its causes.
    pub causes: IdleTime,
}

/// Where the time of a step went: every idle gap with its causes, and the critical path.
#[derive(Clone, Debug)]
pub struct Idle {
    /// Worker by worker, in order of time. Each worker's first and last may be empty.
    gaps: Vec<IdleGap>,
    /// Where each worker's gaps start, and at last their count.
    firsts: Vec<usize>,
    critical_path: Vec<OpId>,
    step_time: Nanos,
}

impl Idle {
    /// A worker's gaps, in order.
    pub fn gaps(&self, worker: WorkerId) -> impl Iterator<Item = &IdleGap> {
        self.gaps[self.range_of(worker)].iter().filter(|gap| gap.end > gap.start)
    }

    /// A worker's idle time. With its busy time it makes up the step, exactly.
    pub fn of(&self, worker: WorkerId) -> IdleTime {
        self.gaps(worker).map(|gap| gap.causes).sum()
    }

    /// The idle time of all workers together.
    pub fn total(&self) -> IdleTime {
        self.gaps.iter().map(|gap| gap.causes).sum()
    }

    /// As [`Timeline::critical_path`].
    pub fn critical_path(&self) -> &[OpId] {
        &self.critical_path
    }

    pub(super) fn busy(&self, worker: WorkerId) -> Nanos {
        self.step_time - self.gaps(worker).map(|gap| gap.end - gap.start).sum()
    }

    fn range_of(&self, worker: WorkerId) -> Range<usize> {
        self.firsts[worker.index()]..self.firsts[worker.index() + 1]
    }
}

impl Timeline<'_> {
    /// Explains all idle time, in time linear in the number of ops but for sorting the gaps.
    pub fn idle(&self) -> Idle {
        let last = self.last_node();
        // Room that is never filled takes no memory, and growing would hold the gaps twice.
        let most_gaps = self.program().ops().filter(|op| op.kind() == OpKind::Compute).count();
        let gaps = Vec::with_capacity(most_gaps + self.program().worker_count());
        let mut idle = Idle { gaps, firsts: vec![0], critical_path: self.path_to(last), step_time: self.step_time() };
        let mut computes = Vec::new();
        for worker in self.program().workers() {
            self.find_gaps(worker, &mut computes, &mut idle);
        }
        self.assign_causes(&mut idle, last);
        let most_busy = self.program().workers().map(|worker| idle.busy(worker)).max().unwrap_or_default();
        for worker in self.program().workers() {
            let (spare, range) = (most_busy - idle.busy(worker), idle.range_of(worker));
            self.place_in_step(worker, spare, &mut idle.gaps[range]);
        }
        idle
    }

    fn find_gaps(&self, worker: WorkerId, computes: &mut Vec<(Nanos, OpId, Nanos)>, idle: &mut Idle) {
        computes.clear();
        for op in self.program().ops_of(worker).filter(|op| op.kind() == OpKind::Compute) {
            let span = self.span(op.id()).filter(|span| span.end > span.start);
            computes.extend(span.map(|span| (span.start, op.id(), span.end)));
        }
        computes.sort_unstable();
        let gap = |start, end, next| IdleGap { start, end, next, causes: IdleTime::default() };
        let mut busy_until = Nanos::ZERO;
        for &(start, op, end) in &*computes {
            if start > busy_until || busy_until == Nanos::ZERO {
                idle.gaps.push(gap(busy_until, start, Some(op)));
            }
            busy_until = busy_until.max(end);
        }
        idle.gaps.push(gap(busy_until, idle.step_time, None));
        idle.firsts.push(idle.gaps.len());
    }

    /// Works out what the chain to the end of each gap is made of, compute apart, and gives the gap
    /// what that has more than the chain to the end of the gap before.
    fn assign_causes(&self, idle: &mut Idle, last: Option<Node>) {
        // Parts are walked in program order, which the caches like, and only joined in order of time.
        let mut walker = Walker::new(self);
        let last_part = last.map(|last| walker.part(last, idle.step_time)).unwrap_or_default();
        let (mut joins, mut in_flight) = (Vec::with_capacity(idle.gaps.len()), Vec::with_capacity(idle.gaps.len()));
        for index in 0..idle.gaps.len() {
            let IdleGap { end, next, .. } = idle.gaps[index];
            let part = next.map_or(last_part, |op| walker.part(Node::ready(op), end));
            joins.extend(
                part.source.and_then(|source| self.gap_before(source, idle)).map(|from| (end, index as u32, from)),
            );
            in_flight.push(part.spent[IdleCause::Transfer]);
            idle.gaps[index].causes = part.spent;
        }
        joins.sort_by_key(|(end, ..)| *end);
        for (_, index, from) in joins {
            idle.gaps[index as usize].causes =
                [index, from].into_iter().map(|gap| idle.gaps[gap as usize].causes).sum();
        }
        for worker in self.program().workers() {
            let mut before = IdleTime::default();
            for index in idle.range_of(worker) {
                let gap = &mut idle.gaps[index];
                let chain = gap.causes;
                gap.causes = difference(&chain, &before, gap.end - gap.start);
                // Behind a steady backlog only the queueing grows, yet the awaited transfer is under way.
                let uncounted = in_flight[index] - gap.causes[IdleCause::Transfer];
                gap.causes.shift(IdleCause::Queueing, IdleCause::Transfer, uncounted);
                before = chain;
            }
        }
    }

    /// The last gap before a compute op. The op's chain has only compute more than that gap's.
    fn gap_before(&self, op: OpId, idle: &Idle) -> Option<u32> {
        let (start, range) = (self.span(op)?.start, idle.range_of(self.program().op(op).worker()));
        let earlier = idle.gaps[range.clone()].partition_point(|gap| gap.end <= start);
        Some((range.start + earlier.checked_sub(1)?) as u32)
    }

    /// Divides a worker's waits for compute elsewhere. `spare` is how much less it has to do than
    /// the busiest worker; that goes to its waits in mid-step first, and never to the very first.
    fn place_in_step(&self, worker: WorkerId, mut spare: Nanos, gaps: &mut [IdleGap]) {
        let is_inner = |gap: &IdleGap| gap.start > Nanos::ZERO && gap.next.is_some();
        let has_inner_waits = gaps.iter().any(|gap| is_inner(gap) && gap.causes[ELSEWHERE] > Nanos::ZERO);
        let (filled, draining) = if has_inner_waits { self.steady_phase(worker) } else { Default::default() };
        let is_steady = |gap: &IdleGap| is_inner(gap) && gap.start >= filled && gap.end <= draining;
        charge_slower_stage(gaps, is_steady, &mut spare);
        charge_slower_stage(gaps, |gap| gap.start > Nanos::ZERO || gap.next.is_none(), &mut spare);
        for gap in gaps.iter_mut().filter(|gap| !is_steady(gap)) {
            gap.causes.shift(ELSEWHERE, IdleCause::FillAndDrain, gap.end);
        }
    }

    /// When the worker has begun the forward and the backward of each of its stages, and when one
    /// of its stages has begun its last forward. Without actions the whole step is steady.
    fn steady_phase(&self, worker: WorkerId) -> (Nanos, Nanos) {
        let mut stages: Vec<(u32, [Option<OpId>; 3])> = Vec::new();
        for op in self.program().ops_of(worker).filter(|op| op.kind() == OpKind::Compute) {
            for action in op.actions() {
                let index = stages.binary_search_by_key(&action.stage, |(stage, _)| *stage).unwrap_or_else(|index| {
                    stages.insert(index, (action.stage, [None; 3]));
                    index
                });
                let [first_forward, first_backward, last_forward] = &mut stages[index].1;
                match action.kind {
                    ActionKind::Forward => {
                        first_forward.get_or_insert(op.id());
                        *last_forward = Some(op.id());
                    }
                    ActionKind::Backward | ActionKind::BackwardInput => _ = first_backward.get_or_insert(op.id()),
                    _ => {}
                }
            }
        }
        let start = |op: &Option<OpId>| op.and_then(|op| self.span(op)).map(|span| span.start);
        let filled = stages.iter().flat_map(|(_, ops)| &ops[..2]).filter_map(start).max();
        let draining = stages.iter().filter_map(|(_, ops)| start(&ops[2])).min();
        (filled.unwrap_or_default(), draining.unwrap_or(Nanos(u64::MAX)))
    }
}

/// Spends `spare` on the chosen gaps, in proportion to their waits for compute elsewhere.
fn charge_slower_stage(gaps: &mut [IdleGap], is_chosen: impl Fn(&IdleGap) -> bool, spare: &mut Nanos) {
    if *spare == Nanos::ZERO {
        return;
    }
    let mut waits: Nanos = gaps.iter().filter(|gap| is_chosen(gap)).map(|gap| gap.causes[ELSEWHERE]).sum();
    for gap in gaps.iter_mut().filter(|gap| is_chosen(gap)) {
        let share = scaled(*spare, gap.causes[ELSEWHERE], waits);
        waits = waits - gap.causes[ELSEWHERE];
        *spare = *spare - gap.causes.shift(ELSEWHERE, IdleCause::SlowerStage, share);
    }
}

/// What `chain` has more than `before`, scaled to the `length` by which it is longer.
fn difference(chain: &IdleTime, before: &IdleTime, length: Nanos) -> IdleTime {
    let mut more = chain.zip(before, |chain, before| chain - before);
    more[ELSEWHERE] = length + before.total() - chain.total();
    more.scaled_to(length)
}
