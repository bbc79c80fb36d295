//! Which moments of a graph have come, and which are free to come next.

use crate::times::Times;
use crate::{Cause, Graph, Moment, Nanos, OpId, Phase, Queues, Timeline};

const PHASES: [Phase; 3] = [Phase::Ready, Phase::End, Phase::Connected];

pub(super) struct Moments<'g> {
    graph: &'g Graph<'g>,
    /// How many of [`PHASES`] an op has here.
    phases: usize,
    /// For each moment, how many causes have yet to come.
    pending: Vec<u32>,
    /// What waits for each moment lies in `effects`, from its entry here to the next. Every end
    /// waits for its own op's turn, which is not listed.
    firsts: Vec<u32>,
    effects: Vec<u32>,
    due: Vec<u32>,
    times: Times,
}

impl<'g> Moments<'g> {
    /// The graph must be free of deadlocks.
    pub(super) fn new(graph: &'g Graph<'g>) -> Self {
        let ops = graph.program().op_count();
        let phases = if graph.assumptions().cold { 3 } else { 2 };
        let count = ops * phases;
        let (mut pending, mut firsts) = (vec![0; count], vec![0u32; count + 1]);
        (0..ops as u32).for_each(|op| pending[index_of(Moment::end(OpId(op)), phases)] = 1);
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
        let times =
            if graph.assumptions().queues == Queues::One { Times::new(ops) } else { Times::without_readies(ops) };
        Self { graph, phases, pending, firsts, effects, due, times }
    }

    /// A moment whose causes have all come.
    pub(super) fn next_due(&mut self) -> Option<Moment> {
        Some(moment_at(self.due.pop()? as usize, self.phases))
    }

    pub(super) fn reach(&mut self, moment: Moment, now: Nanos) {
        let is_kept = match moment.phase {
            Phase::Connected => self.graph.connects(moment.op),
            _ => self.times.has_room_for(moment),
        };
        if is_kept {
            self.times.set(moment, now.into());
        }
        let index = index_of(moment, self.phases);
        let own_end = (moment.phase == Phase::Ready).then(|| index_of(Moment::end(moment.op), self.phases) as u32);
        let listed = &self.effects[self.firsts[index] as usize..self.firsts[index + 1] as usize];
        for effect in listed.iter().copied().chain(own_end) {
            self.pending[effect as usize] -= 1;
            if self.pending[effect as usize] == 0 {
                self.due.push(effect);
            }
        }
    }

    pub(super) fn into_timeline(self) -> Timeline<'g> {
        drop((self.pending, self.firsts, self.effects));
        Timeline::stretched(self.graph, self.times)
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
        let moment = moment_at(effect, phases);
        graph.causes(moment, |cause| {
            if let Cause::After(cause, _) = cause
                && (cause, moment.phase) != (Moment::ready(moment.op), Phase::End)
            {
                visit(index_of(cause, phases), effect);
            }
        });
    }
}
