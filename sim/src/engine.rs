//! The engine: the time of every moment, as the longest path to it.
//!
//! Each moment is settled after its causes, and is looked at a few times at most.
//! There is no clock and no queue of events, and so no tie to break: the result depends on the
//! program alone.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::graph::{MaybeOp, Plain};
use crate::times::{Stamp, Times};
use crate::{Assumptions, Cause, Graph, Moment, Nanos, OpId, OpKind, OpRef, Phase, Queues, Reason, Timeline};

/// What a real device adds to the times that a program states. The default adds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Overhead {
    /// From a compute op getting its turn until it runs.
    #[serde(rename = "launch_ns")]
    pub launch: Nanos,
    /// From a transfer or a collective getting its turn until it is posted.
    #[serde(rename = "post_ns")]
    pub post: Nanos,
    /// What a record or a wait takes of its own stream.
    #[serde(rename = "marker_ns")]
    pub marker: Nanos,
    /// From a record until a wait on it lets its stream go on.
    #[serde(rename = "event_ns")]
    pub event: Nanos,
    /// From the last party arriving at a transfer or a collective until it starts.
    #[serde(rename = "handshake_ns")]
    pub handshake: Nanos,
    /// From the device finishing until a `sync` returns.
    #[serde(rename = "sync_ns")]
    pub sync: Nanos,
}

impl Overhead {
    /// The delay on one edge of the graph.
    #[inline]
    pub(crate) fn across(&self, reason: Reason) -> Nanos {
        if reason == Reason::Event { self.event } else { Nanos::ZERO }
    }

    /// The delay between a moment's last cause and the moment, the op's own time apart.
    #[inline]
    pub(crate) fn before(&self, graph: &Graph<'_>, op: OpRef<'_>, phase: Phase) -> Nanos {
        match (phase, op.kind()) {
            (Phase::Ready, OpKind::Compute) => self.launch,
            (Phase::Ready, OpKind::Record | OpKind::Wait) => self.marker,
            (Phase::Ready, kind) if kind.communicates() && graph.group_of(op.id()).is_none() => self.post,
            (Phase::End, OpKind::Send(_) | OpKind::Collective(_)) if graph.leader(op.id()) == op.id() => self.handshake,
            (Phase::End, OpKind::SyncStream | OpKind::SyncEvent | OpKind::SyncDevice) => self.sync,
            _ => Nanos::ZERO,
        }
    }
}

impl Graph<'_> {
    /// Times the program. Ops on or behind a deadlock get no time.
    pub fn simulate(&self) -> Timeline<'_> {
        Sweep::new(self, None).run()
    }

    /// Times the program as a device with this overhead would run it.
    #[doc(hidden)]
    pub fn simulate_with(&self, overhead: &Overhead) -> Timeline<'_> {
        Sweep::new(self, Some(*overhead)).run()
    }
}

/// The sweep hops between workers, a few ops on each, which is more sequences than a processor
/// prefetches by itself. So each op fetches the one this far on, for the worker's next turn.
const LOOK_AHEAD: usize = 24;

struct Sweep<'g> {
    graph: &'g Graph<'g>,
    overhead: Option<Overhead>,
    /// Whether [plain](Plain) ops may be settled in one step.
    takes_shortcuts: bool,
    /// A moment whose causes are being settled reads as `NEVER` meanwhile. That is the right answer
    /// for whatever finds it so, which lies on a cycle with it.
    times: Times,
    /// Moments to settle, causes above what waits for them.
    stack: Vec<Visit>,
}

#[derive(Clone, Copy)]
enum Visit {
    /// Some other path may have settled it since it was stacked.
    First(Moment),
    /// The causes that were stacked above it are settled now.
    Again(Moment),
}

impl<'g> Sweep<'g> {
    fn new(graph: &'g Graph<'g>, overhead: Option<Overhead>) -> Self {
        let takes_shortcuts = overhead.is_none() && graph.assumptions() == Assumptions::default();
        let turns_follow_ends = overhead.is_none() && graph.assumptions().queues != Queues::One;
        let op_count = graph.program().op_count();
        let times = if turns_follow_ends { Times::without_readies(op_count) } else { Times::new(op_count) };
        Self { graph, overhead, takes_shortcuts, times, stack: Vec::new() }
    }

    fn run(mut self) -> Timeline<'g> {
        if self.takes_shortcuts {
            self.take_turns();
        } else {
            (0..self.graph.program().op_count() as u32).for_each(|op| self.settle(OpId(op), &mut Vec::new()));
        }
        Timeline::new(self.graph, self.times, Vec::new())
    }

    /// Takes a worker as far as it can get in issue order, and then the worker that it waits for.
    /// An op for which that is not enough is settled by walking back through its causes.
    fn take_turns(&mut self) {
        let program = self.graph.program();
        let mut fronts: Vec<Range<u32>> = program.workers().map(|worker| program.range_of(worker)).collect();
        let mut is_waiting = vec![false; fronts.len()];
        // Each worker that waits, with the op that it waits for.
        let (mut waiters, mut plain_stack) = (Vec::<(usize, MaybeOp)>::new(), Vec::new());
        for first in 0..fronts.len() {
            let mut worker = first;
            while !fronts[first].is_empty() {
                let awaited = advance(self.graph, &mut self.times, &mut fronts[worker]);
                if let Some((waiter, _)) = waiters.pop_if(|(_, op)| self.times.end(*op) != Stamp::UNSEEN) {
                    (is_waiting[waiter], worker) = (false, waiter);
                    continue;
                }
                match awaited.get().map(|op| program.op(op).worker().index()) {
                    Some(other) if other != worker && !is_waiting[other] => {
                        waiters.push((worker, awaited));
                        (is_waiting[worker], worker) = (true, other);
                    }
                    _ if fronts[worker].is_empty() => {}
                    _ => self.settle(OpId(fronts[worker].start), &mut plain_stack),
                }
            }
        }
    }

    fn settle(&mut self, op: OpId, plain_stack: &mut Vec<Plain>) {
        self.stack.push(Visit::First(Moment::end(op)));
        self.settle_stack(plain_stack);
    }

    fn settle_stack(&mut self, plain_stack: &mut Vec<Plain>) {
        while let Some(visit) = self.stack.pop() {
            let moment = match visit {
                Visit::First(moment) if self.times.get(moment) != Stamp::UNSEEN => continue,
                Visit::First(moment) | Visit::Again(moment) => moment,
            };
            match self.graph.plain(moment.op).filter(|_| self.takes_shortcuts) {
                Some(plain) => self.visit_plain(plain, plain_stack),
                None => self.visit(moment),
            }
        }
    }

    /// Settles `moment`, or stacks its unseen causes above it.
    fn visit(&mut self, moment: Moment) {
        self.times.set(moment, Stamp::NEVER);
        let Self { graph, overhead, times, stack, .. } = self;
        let (height, mut latest) = (stack.len(), Stamp::ZERO);
        stack.push(Visit::Again(moment));
        let mut weigh = |cause| match cause {
            Cause::Missing(_) => latest = Stamp::NEVER,
            Cause::After(cause, _) if times.get(cause) == Stamp::UNSEEN => stack.push(Visit::First(cause)),
            Cause::After(cause, reason) => {
                let delay = overhead.as_ref().map_or(Nanos::ZERO, |overhead| overhead.across(reason));
                latest = latest.max(times.get(cause).after(delay));
            }
        };
        graph.causes(moment, |cause| match cause {
            Cause::After(turn, _) if !times.has_room_for(turn) => graph.causes_of_turn(turn.op, &mut weigh),
            cause => weigh(cause),
        });
        if stack.len() == height + 1 {
            stack.pop();
            let op = graph.program().op(moment.op);
            let own = if moment.phase == Phase::End { graph.duration_of(op) } else { Nanos::ZERO };
            let extra = overhead.as_ref().map_or(Nanos::ZERO, |overhead| overhead.before(graph, op, moment.phase));
            times.set(moment, latest.after(own + extra));
        }
    }

    /// The same walk over plain ops alone. At the first other op, what waits goes to the main stack.
    fn visit_plain(&mut self, plain: Plain, waiting: &mut Vec<Plain>) {
        if let Some(special) = settle_plain(self.graph, &mut self.times, &plain, waiting) {
            self.stack.extend(waiting.drain(..).map(|plain| Visit::Again(Moment::end(plain.op))));
            self.stack.push(Visit::First(Moment::end(special)));
        }
    }
}

/// Takes ops off `front` for as long as they are settled, or plain with settled causes. Returns what
/// the next waits for, if it is plain. This is the engine's inner loop, and gets the registers to itself.
#[inline(never)]
fn advance(graph: &Graph<'_>, times: &mut Times, front: &mut Range<u32>) -> MaybeOp {
    let (mut next, mut awaited) = (front.start, MaybeOp::NONE);
    while next < front.end {
        if times.end(OpId(next)) == Stamp::UNSEEN {
            let Some(plain) = graph.plain(OpId(next)) else { break };
            let (previous, other) = (times.end(plain.previous), times.end(plain.other));
            if previous == Stamp::UNSEEN || other == Stamp::UNSEEN {
                awaited = if previous == Stamp::UNSEEN { plain.previous } else { plain.other };
                break;
            }
            times.set(Moment::end(plain.op), previous.max(other).after(plain.duration));
        }
        next += 1;
    }
    front.start = next;
    for ahead in [LOOK_AHEAD, LOOK_AHEAD + 8] {
        graph.prefetch(next as usize + ahead);
        times.prefetch(next as usize + ahead);
    }
    awaited
}

/// Settles `plain`, unless it comes to an unseen op that is not plain. It returns that, with the
/// way there in `waiting`.
#[inline(never)]
fn settle_plain(graph: &Graph<'_>, times: &mut Times, first: &Plain, waiting: &mut Vec<Plain>) -> Option<OpId> {
    let mut plain = *first;
    loop {
        let (previous, other) = (times.end(plain.previous), times.end(plain.other));
        if previous != Stamp::UNSEEN && other != Stamp::UNSEEN {
            graph.prefetch(plain.op.index() + LOOK_AHEAD);
            times.prefetch(plain.op.index() + LOOK_AHEAD);
            times.set(Moment::end(plain.op), previous.max(other).after(plain.duration));
            plain = waiting.pop()?;
            continue;
        }
        let cause = if previous == Stamp::UNSEEN { plain.previous } else { plain.other };
        let cause = cause.get().expect("where there is no op, it has ended");
        times.set(Moment::end(plain.op), Stamp::NEVER);
        waiting.push(plain);
        match graph.plain(cause) {
            Some(next) => plain = next,
            None => return Some(cause),
        }
    }
}
