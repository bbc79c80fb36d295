//! Which moments of a graph have come, and which are free to come next.

use crate::{Cause, Graph, Moment, Nanos, OpId, Phase, Span, Timeline};

const PHASES: [Phase; 3] = [Phase::Ready, Phase::End, Phase::Connected];

pub(super) struct Moments<'g> {
    graph: &'g Graph<'g>,
    /// How many of [`PHASES`] an op has here.
    phases: usize,
    /// For each moment, how many causes have yet to come.
    pending: Vec<u32>,
    /// What waits for each moment lies in `effects`, from its entry here to the next.
    firsts: Vec<u32>,
    effects: Vec<u32>,
    due: Vec<u32>,
    /// Here `start` is when the last cause of an op's end came.
    spans: Vec<Span>,
}

impl<'g> Moments<'g> {
    /// The graph must be free of deadlocks.
    pub(super) fn new(graph: &'g Graph<'g>) -> Self {
        let ops = graph.program().op_count();
        let phases = if graph.assumptions().cold { 3 } else { 2 };
        let count = ops * phases;
        let (mut pending, mut firsts) = (vec![0; count], vec![0u32; count + 1]);
        for_each_edge(graph, phases, |cause, effect| {
            firsts[cause] += 1;
            pending[effect] += 1;
        });
        // Each entry starts at the end of its range, and has reached its start when the range is full.
        (1..=count).for_each(|index| firsts[index] += firsts[index - 1]);
        let mut effects = vec![0; firsts[count] as usize];
        for_each_edge(graph, phases, |cause, effect| {
            firsts[cause] -= 1;
            effects[firsts[cause] as usize] = effect as u32;
        });
        let due = (0..count as u32).filter(|index| pending[*index as usize] == 0).collect();
        let spans = vec![Span { ready: Nanos::ZERO, start: Nanos::ZERO, end: Nanos::ZERO }; ops];
        Self { graph, phases, pending, firsts, effects, due, spans }
    }

    /// A moment whose causes have all come by `now`.
    pub(super) fn next_due(&mut self, now: Nanos) -> Option<Moment> {
        let moment = moment_at(self.due.pop()? as usize, self.phases);
        if moment.phase == Phase::End {
            self.spans[moment.op.index()].start = now;
        }
        Some(moment)
    }

    pub(super) fn reach(&mut self, moment: Moment, now: Nanos) {
        match moment.phase {
            Phase::Ready => self.spans[moment.op.index()].ready = now,
            Phase::End => self.spans[moment.op.index()].end = now,
            Phase::Connected => {}
        }
        let index = index_of(moment, self.phases);
        for effect in &self.effects[self.firsts[index] as usize..self.firsts[index + 1] as usize] {
            self.pending[*effect as usize] -= 1;
            if self.pending[*effect as usize] == 0 {
                self.due.push(*effect);
            }
        }
    }

    pub(super) fn into_timeline(self) -> Timeline<'g> {
        use crate::OpKind::{Collective, Recv, Send};
        drop((self.pending, self.firsts, self.effects));
        let spans = self.graph.program().ops().zip(&self.spans).map(|(op, span)| {
            let start = match op.kind() {
                Send(_) | Recv(_) | Collective(_) => {
                    span.ready.max(self.spans[self.graph.leader(op.id()).index()].start)
                }
                _ => span.ready,
            };
            Some(Span { start, ..*span })
        });
        Timeline::from_spans(self.graph, spans)
    }
}

fn index_of(moment: Moment, phases: usize) -> usize {
    moment.op.index() * phases + PHASES.iter().position(|phase| *phase == moment.phase).unwrap_or(0)
}

fn moment_at(index: usize, phases: usize) -> Moment {
    Moment { op: OpId((index / phases) as u32), phase: PHASES[index % phases] }
}

fn for_each_edge(graph: &Graph<'_>, phases: usize, mut visit: impl FnMut(usize, usize)) {
    for effect in 0..graph.program().op_count() * phases {
        graph.causes(moment_at(effect, phases), |cause| {
            if let Cause::After(cause, _) = cause {
                visit(index_of(cause, phases), effect);
            }
        });
    }
}
