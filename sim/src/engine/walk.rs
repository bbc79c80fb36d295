//! Settling a moment by walking back through its causes. It serves any op under any assumptions.

use super::{LOOK_AHEAD, Overhead};
use crate::graph::Plain;
use crate::times::{Stamp, Times};
use crate::{Cause, Graph, Moment, Nanos, OpId, Phase, Queues};

pub(super) struct Walk<'g> {
    graph: &'g Graph<'g>,
    overhead: Option<Overhead>,
    /// Whether each op gets its turn just as some ends come, so that only ends need be settled.
    pub takes_shortcuts: bool,
    /// A moment whose causes are being settled reads as `NEVER` meanwhile. That is the right answer
    /// for whatever finds it so, which lies on a cycle with it.
    pub times: Times,
    /// Moments to settle, causes above what waits for them.
    stack: Vec<Visit>,
    plain_stack: Vec<Plain>,
}

#[derive(Clone, Copy)]
enum Visit {
    /// Some other path may have settled it since it was stacked.
    First(Moment),
    /// The causes that were stacked above it are settled now.
    Again(Moment),
}

impl<'g> Walk<'g> {
    pub(super) fn new(graph: &'g Graph<'g>, overhead: Option<Overhead>) -> Self {
        let takes_shortcuts = overhead.is_none() && graph.assumptions().queues != Queues::One;
        let op_count = graph.program().op_count();
        let times = if takes_shortcuts { Times::without_readies(op_count) } else { Times::new(op_count) };
        Self { graph, overhead, takes_shortcuts, times, stack: Vec::new(), plain_stack: Vec::new() }
    }

    /// Settles the end of `op`, and all that it waits for.
    pub(super) fn settle(&mut self, op: OpId) {
        self.stack.push(Visit::First(Moment::end(op)));
        while let Some(visit) = self.stack.pop() {
            let moment = match visit {
                Visit::First(moment) if self.times.get(moment) != Stamp::UNSEEN => continue,
                Visit::First(moment) | Visit::Again(moment) => moment,
            };
            match self.graph.plain(moment.op).filter(|_| self.takes_shortcuts) {
                Some(plain) => self.visit_plain(plain),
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
    fn visit_plain(&mut self, plain: Plain) {
        let waiting = &mut self.plain_stack;
        if let Some(special) = settle_plain(self.graph, &mut self.times, &plain, waiting) {
            self.stack.extend(waiting.drain(..).map(|plain| Visit::Again(Moment::end(plain.op))));
            self.stack.push(Visit::First(Moment::end(special)));
        }
    }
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
            times.ends().prefetch(plain.op.index() + LOOK_AHEAD);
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
