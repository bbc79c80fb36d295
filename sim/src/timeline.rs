//! When each op ran, whether that was simulated or measured.

use serde::{Deserialize, Serialize};

use crate::engine::last_arrival;
use crate::graph::{Node, Phase};
use crate::times::Times;
use crate::{Graph, Nanos, OpId, OpKind, OpRef, Program};

/// The times of an op that ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// When it got its turn on its stream, or on the host.
    #[serde(rename = "ready_ns")]
    pub ready: Nanos,
    /// When its work began. Between `ready` and `start` a transfer waits for its partner.
    #[serde(rename = "start_ns")]
    pub start: Nanos,
    /// When it ended.
    #[serde(rename = "end_ns")]
    pub end: Nanos,
}

/// When each op of a program ran.
#[derive(Clone, Debug)]
pub struct Timeline<'g> {
    graph: &'g Graph<'g>,
    times: Times,
    /// Empty where every op took the time that the program states, so that starts follow from ends.
    starts: Vec<Nanos>,
    step_time: Nanos,
    is_complete: bool,
}

impl<'g> Timeline<'g> {
    /// A caller that knows when the last of all ops ended says so, which saves a pass.
    pub(crate) fn new(graph: &'g Graph<'g>, times: Times, starts: Vec<Nanos>, all_ended: Option<Nanos>) -> Self {
        let (step_time, is_complete) = all_ended.map_or_else(|| times.last_end(), |time| (time, true));
        Self { graph, times, starts, step_time, is_complete }
    }

    /// A timeline from one span for each op, in the order of their ids. `None` is an op that never
    /// ended, and so is any op past the last span.
    pub fn from_spans(graph: &'g Graph<'g>, spans: impl IntoIterator<Item = Option<Span>>) -> Self {
        let mut times = Times::new(graph.program().op_count());
        let mut starts = vec![Nanos::ZERO; graph.program().op_count()];
        for (op, span) in graph.program().ops().zip(spans) {
            let Some(span) = span else { continue };
            times.set(Node::ready(op.id()), span.ready.into());
            times.set(Node::end(op.id()), span.end.into());
            if graph.connects(op.id()) {
                times.set(Node { op: op.id(), phase: Phase::Connected }, span.ready.into());
            }
            starts[op.id().index()] = span.start;
        }
        Self::new(graph, times, starts, None)
    }

    /// What each op waited for.
    #[inline]
    pub fn graph(&self) -> &'g Graph<'g> {
        self.graph
    }

    /// The program that ran.
    #[inline]
    pub fn program(&self) -> &'g Program {
        self.graph.program()
    }

    /// When a node came, if it did.
    #[inline]
    #[doc(hidden)]
    pub fn time(&self, node: Node) -> Option<Nanos> {
        if self.times.has_room_for(node) { self.times.get(node).time() } else { self.ready_time(node.op) }
    }

    /// When an op got its turn, worked out from the ends.
    #[inline]
    fn ready_time(&self, id: OpId) -> Option<Nanos> {
        let op = self.program().op(id);
        match op.kind() {
            OpKind::Compute => self.compute_interval(op).map(|(start, _)| start),
            _ => last_arrival(self.graph, &self.times, Node::ready(id), drop).time(),
        }
    }

    /// The times of an op, if it ended.
    #[inline]
    pub fn span(&self, op: OpId) -> Option<Span> {
        let end = self.time(Node::end(op))?;
        let ready = self.time(Node::ready(op))?;
        let start = match (self.starts.get(op.index()), self.program().op(op).kind()) {
            (Some(start), _) => *start,
            (None, OpKind::Send(_) | OpKind::Recv(_) | OpKind::Collective(_)) => {
                let leader = self.graph.leader(op);
                ready.max(self.time(Node::end(leader))? - self.graph.duration(leader))
            }
            (None, _) => ready,
        };
        Some(Span { ready, start, end })
    }

    /// The start and the end of a compute op, at less cost than its [`Self::span`].
    #[inline]
    pub(crate) fn compute_interval(&self, op: OpRef<'_>) -> Option<(Nanos, Nanos)> {
        let end = self.times.end(op.id()).time()?;
        Some((self.starts.get(op.id().index()).copied().unwrap_or(end - op.time()), end))
    }

    /// From time zero to the end of the last op that ended.
    pub fn step_time(&self) -> Nanos {
        self.step_time
    }

    /// Whether it is known that every op ended, started as soon as it could and took its stated time.
    #[inline]
    pub(crate) fn is_as_stated(&self) -> bool {
        self.is_complete && self.starts.is_empty() && !self.times.has_room_for(Node::ready(OpId(0)))
    }

    /// Whether every op ended.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}
