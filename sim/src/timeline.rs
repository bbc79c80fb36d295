//! When each op ran, whether that was simulated or measured.

use serde::{Deserialize, Serialize};

use crate::{Graph, Moment, Nanos, OpId, OpKind, Phase, Program};

/// The time of a moment that never comes. Saturating sums keep it.
pub(crate) const NEVER: u64 = u64::MAX;

/// The time of a moment that has not been given one.
pub(crate) const UNSEEN: u64 = NEVER - 1;

/// A time for every moment of a graph.
#[derive(Clone, Debug)]
pub(crate) struct Times {
    /// Each op's `Ready` and `End`, side by side; then, only if channels are cold, each `Connected`.
    /// They are kept less `UNSEEN`, wrapping, so that fresh zeroed pages need no filling.
    values: Vec<u64>,
    op_count: usize,
}

impl Times {
    pub(crate) fn new(graph: &Graph<'_>) -> Self {
        let op_count = graph.program().op_count();
        let phases = if graph.assumptions().cold { 3 } else { 2 };
        Self { values: vec![0; phases * op_count], op_count }
    }

    #[inline]
    pub(crate) fn get(&self, moment: Moment) -> u64 {
        self.values.get(self.position(moment)).unwrap_or(&0).wrapping_add(UNSEEN)
    }

    #[inline]
    pub(crate) fn set(&mut self, moment: Moment, time: u64) {
        let position = self.position(moment);
        self.values[position] = time.wrapping_sub(UNSEEN);
    }

    #[inline]
    pub(crate) fn set_both(&mut self, op: OpId, ready: u64, end: u64) {
        self.set(Moment::end(op), end);
        self.set(Moment::ready(op), ready);
    }

    #[inline]
    pub(crate) fn prefetch(&self, op: usize) {
        prefetch_index::prefetch_index(&self.values, 2 * op);
    }

    #[inline]
    fn position(&self, moment: Moment) -> usize {
        match moment.phase {
            Phase::Ready => 2 * moment.op.index(),
            Phase::End => 2 * moment.op.index() + 1,
            Phase::Connected => 2 * self.op_count + moment.op.index(),
        }
    }

    /// The latest end that came, and whether all did.
    fn last_end(&self) -> (Nanos, bool) {
        let stored = self.values[..2 * self.op_count].chunks_exact(2).map(|times| times[1]);
        let (least, most) = stored.fold((u64::MAX, 0), |(least, most), end| (least.min(end), most.max(end)));
        let time_zero = 0u64.wrapping_sub(UNSEEN);
        (Nanos(most.saturating_sub(time_zero)), least >= time_zero)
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
    step_time: Nanos,
    is_complete: bool,
}

impl<'g> Timeline<'g> {
    pub(crate) fn new(graph: &'g Graph<'g>, times: Times, starts: Vec<Nanos>) -> Self {
        let (step_time, is_complete) = times.last_end();
        Self { graph, times, starts, step_time, is_complete }
    }

    /// A timeline from one span for each op, in the order of their ids. `None` is an op that never
    /// ended, and so is any op past the last span.
    pub fn from_spans(graph: &'g Graph<'g>, spans: impl IntoIterator<Item = Option<Span>>) -> Self {
        let mut times = Times::new(graph);
        let mut starts = vec![Nanos::ZERO; times.op_count];
        for (op, span) in graph.program().ops().zip(spans) {
            let Some(span) = span else { continue };
            times.set_both(op.id(), span.ready.0, span.end.0);
            if graph.assumptions().cold {
                times.set(Moment { op: op.id(), phase: Phase::Connected }, span.ready.0);
            }
            starts[op.id().index()] = span.start;
        }
        Self::new(graph, times, starts)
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
        Some(self.times.get(moment)).filter(|time| *time < UNSEEN).map(Nanos)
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
        self.step_time
    }

    /// Whether every op ended.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}
