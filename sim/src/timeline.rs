//! When each op ran, whether that was simulated or measured.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::{Graph, Moment, Nanos, OpId, OpKind, Phase, Program};

/// The time of a moment that never comes. Saturating sums keep it.
pub(crate) const NEVER: u64 = u64::MAX;

/// A time for every moment of a graph.
#[derive(Clone, Debug)]
pub(crate) struct Times {
    /// Each op's `Ready` and `End`, side by side; then, only if channels are cold, each `Connected`.
    values: Vec<u64>,
    op_count: usize,
}

impl Times {
    pub(crate) fn new(graph: &Graph<'_>, initial: u64) -> Self {
        let op_count = graph.program().op_count();
        let phases = if graph.assumptions().cold { 3 } else { 2 };
        Self { values: vec![initial; phases * op_count], op_count }
    }

    #[inline]
    fn position(&self, moment: Moment) -> usize {
        match moment.phase {
            Phase::Ready => 2 * moment.op.index(),
            Phase::End => 2 * moment.op.index() + 1,
            Phase::Connected => 2 * self.op_count + moment.op.index(),
        }
    }
}

impl Index<Moment> for Times {
    type Output = u64;
    #[inline]
    fn index(&self, moment: Moment) -> &u64 {
        &self.values[self.position(moment)]
    }
}

impl IndexMut<Moment> for Times {
    #[inline]
    fn index_mut(&mut self, moment: Moment) -> &mut u64 {
        let position = self.position(moment);
        &mut self.values[position]
    }
}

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
}

impl<'g> Timeline<'g> {
    pub(crate) fn simulated(graph: &'g Graph<'g>, times: Times) -> Self {
        Self { graph, times, starts: Vec::new() }
    }

    /// A timeline from one span for each op, in the order of their ids. `None` is an op that never
    /// ended, and so is any op past the last span.
    pub fn from_spans(graph: &'g Graph<'g>, spans: impl IntoIterator<Item = Option<Span>>) -> Self {
        let mut times = Times::new(graph, NEVER);
        let mut starts = vec![Nanos::ZERO; times.op_count];
        for (op, span) in graph.program().ops().zip(spans) {
            let Some(span) = span else { continue };
            times[Moment::ready(op.id())] = span.ready.0;
            times[Moment::end(op.id())] = span.end.0;
            if graph.assumptions().cold {
                times[Moment { op: op.id(), phase: Phase::Connected }] = span.ready.0;
            }
            starts[op.id().index()] = span.start;
        }
        Self { graph, times, starts }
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

    /// When a moment came, if it did.
    #[inline]
    pub fn time(&self, moment: Moment) -> Option<Nanos> {
        // The engine's mark for moments that nothing needed lies just below `NEVER`.
        self.times.values.get(self.times.position(moment)).filter(|time| **time < NEVER - 1).map(|time| Nanos(*time))
    }

    /// The times of an op, if it ended.
    #[inline]
    pub fn span(&self, op: OpId) -> Option<Span> {
        let end = self.time(Moment::end(op))?;
        let ready = self.time(Moment::ready(op))?;
        let start = match (self.starts.get(op.index()), self.program().op(op).kind()) {
            (Some(start), _) => *start,
            (None, OpKind::Send(_) | OpKind::Recv(_) | OpKind::Collective(_)) => {
                let leader = self.graph.leader(op);
                ready.max(self.time(Moment::end(leader))? - self.graph.duration(leader))
            }
            (None, _) => ready,
        };
        Some(Span { ready, start, end })
    }

    /// From time zero to the end of the last op that ended.
    pub fn step_time(&self) -> Nanos {
        Nanos(self.ends().filter(|end| *end != NEVER).max().unwrap_or(0))
    }

    /// Whether every op ended.
    pub fn is_complete(&self) -> bool {
        self.ends().all(|end| end != NEVER)
    }

    fn ends(&self) -> impl Iterator<Item = u64> {
        self.times.values[..2 * self.times.op_count].chunks_exact(2).map(|times| times[1])
    }
}
