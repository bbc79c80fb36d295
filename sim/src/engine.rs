//! The engine: the time of every moment, as the longest path to it.
//!
//! Moments are settled depth first, each after its causes, so every one is looked at twice at most.
//! There is no clock and no queue of events, and so no tie to break: the result depends on the
//! program alone.

use serde::{Deserialize, Serialize};

use crate::timeline::{NEVER, Times};
use crate::{Cause, Graph, Moment, Nanos, OpId, OpKind, OpRef, Phase, Reason, Timeline};

/// What a real device adds to the times that a program states. The default adds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Overhead {
    /// From a kernel getting its turn until it runs.
    #[serde(rename = "launch_ns")]
    pub launch: Nanos,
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
            (Phase::Ready, kind) if kind.communicates() && graph.group_of(op.id()).is_none() => self.launch,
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
    pub fn simulate_with(&self, overhead: &Overhead) -> Timeline<'_> {
        Sweep::new(self, Some(*overhead)).run()
    }
}

/// Not yet reached by the sweep.
const UNSEEN: u64 = NEVER - 1;

struct Sweep<'g> {
    graph: &'g Graph<'g>,
    overhead: Option<Overhead>,
    times: Times,
    /// Moments to settle, causes above what waits for them.
    stack: Vec<Visit>,
}

#[derive(Clone, Copy)]
enum Visit {
    /// Some other path may have settled it since it was pushed.
    First(Moment),
    /// Its causes are settled now.
    Second(Moment),
}

impl<'g> Sweep<'g> {
    fn new(graph: &'g Graph<'g>, overhead: Option<Overhead>) -> Self {
        Self { graph, overhead, times: Times::new(graph, UNSEEN), stack: Vec::new() }
    }

    fn run(mut self) -> Timeline<'g> {
        for op in (0..self.graph.program().op_count() as u32).map(OpId) {
            for moment in [Moment::ready(op), Moment::end(op)] {
                if self.times[moment] == UNSEEN {
                    self.settle_with_causes(moment);
                }
            }
        }
        Timeline::simulated(self.graph, self.times)
    }

    fn settle_with_causes(&mut self, mut moment: Moment) {
        loop {
            self.visit(moment);
            moment = loop {
                match self.stack.pop() {
                    None => return,
                    Some(Visit::First(moment)) if self.times[moment] != UNSEEN => {}
                    Some(Visit::First(moment) | Visit::Second(moment)) => break moment,
                }
            };
        }
    }

    /// Settles `moment`, or stacks its unseen causes above it. Until they are settled it reads as
    /// `NEVER`, which is the right answer for whatever finds it so: that lies on a cycle with it.
    #[inline]
    fn visit(&mut self, moment: Moment) {
        let Self { graph, overhead, times, stack } = self;
        times[moment] = NEVER;
        let mut latest = 0;
        let mut is_stacked = false;
        graph.causes(moment, |cause| match cause {
            Cause::Missing(_) => latest = NEVER,
            Cause::After(cause, _) if times[cause] == UNSEEN => {
                if !std::mem::replace(&mut is_stacked, true) {
                    stack.push(Visit::Second(moment));
                }
                stack.push(Visit::First(cause));
            }
            Cause::After(cause, reason) => {
                let delay = overhead.as_ref().map_or(0, |overhead| overhead.across(reason).0);
                latest = latest.max(times[cause].saturating_add(delay));
            }
        });
        if !is_stacked {
            let op = graph.program().op(moment.op);
            let own = if moment.phase == Phase::End { graph.duration_of(op) } else { Nanos::ZERO };
            let extra = overhead.as_ref().map_or(Nanos::ZERO, |overhead| overhead.before(graph, op, moment.phase));
            times[moment] = (Nanos(latest) + own + extra).0;
        }
    }
}
