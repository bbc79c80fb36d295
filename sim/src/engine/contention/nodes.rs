//! Which nodes of a graph have come, and which are free to come next.

use crate::graph::{Dependency, Node, Phase};
use crate::times::Times;
use crate::{Graph, Nanos, OpId};

const PHASES: [Phase; 4] = [Phase::Ready, Phase::End, Phase::Connected, Phase::PeersCalled];

pub(super) struct Nodes<'g> {
    graph: &'g Graph<'g>,
    /// How many of [`PHASES`] an op has here.
    phases: usize,
    /// For each node, how many dependencies have yet to come.
    pending: Vec<u32>,
    /// What waits for each node lies in `dependents`, from its entry here to the next. Every end
    /// waits for its own op's turn, which is not listed.
    firsts: Vec<u32>,
    dependents: Vec<u32>,
    due: Vec<u32>,
    pub times: Times,
}

impl<'g> Nodes<'g> {
    /// The graph must be free of deadlocks.
    pub(super) fn new(graph: &'g Graph<'g>, times: Times) -> Self {
        let ops = graph.program().op_count();
        let phases = if graph.assumptions().cold { 4 } else { 2 };
        let count = ops * phases;
        let (mut pending, mut firsts) = (vec![0; count], vec![0u32; count + 1]);
        (0..ops as u32).for_each(|op| pending[index_of(Node::end(OpId(op)), phases)] = 1);
        for_each_edge(graph, phases, |dependency, dependent| {
            firsts[dependency] += 1;
            pending[dependent] += 1;
        });
        // Each entry starts at the end of its range, and has reached its start when the range is full.
        (1..=count).for_each(|index| firsts[index] += firsts[index - 1]);
        let mut dependents = vec![0; firsts[count] as usize];
        for_each_edge(graph, phases, |dependency, dependent| {
            firsts[dependency] -= 1;
            dependents[firsts[dependency] as usize] = dependent as u32;
        });
        let due = (0..count as u32).filter(|index| pending[*index as usize] == 0).collect();
        Self { graph, phases, pending, firsts, dependents, due, times }
    }

    /// A node whose dependencies have all come.
    pub(super) fn next_due(&mut self) -> Option<Node> {
        Some(node_at(self.due.pop()? as usize, self.phases))
    }

    pub(super) fn reach(&mut self, node: Node, now: Nanos) {
        let is_kept = match node.phase {
            Phase::Connected => self.graph.connects(node.op),
            Phase::PeersCalled => self.graph.has_many_peers(node.op),
            _ => self.times.has_room_for(node),
        };
        if is_kept {
            self.times.set(node, now.into());
        }
        let index = index_of(node, self.phases);
        let own_end = (node.phase == Phase::Ready).then(|| index_of(Node::end(node.op), self.phases) as u32);
        let listed = &self.dependents[self.firsts[index] as usize..self.firsts[index + 1] as usize];
        for dependent in listed.iter().copied().chain(own_end) {
            self.pending[dependent as usize] -= 1;
            if self.pending[dependent as usize] == 0 {
                self.due.push(dependent);
            }
        }
    }
}

fn index_of(node: Node, phases: usize) -> usize {
    node.op.index() * phases + PHASES.iter().position(|phase| *phase == node.phase).unwrap_or(0)
}

fn node_at(index: usize, phases: usize) -> Node {
    Node { op: OpId((index / phases) as u32), phase: PHASES[index % phases] }
}

fn for_each_edge(graph: &Graph<'_>, phases: usize, mut visit: impl FnMut(usize, usize)) {
    for dependent in 0..graph.program().op_count() * phases {
        let node = node_at(dependent, phases);
        graph.dependencies(node, |dependency| {
            if let Dependency::After(dependency, _) = dependency
                && (dependency, node.phase) != (Node::ready(node.op), Phase::End)
            {
                visit(index_of(dependency, phases), dependent);
            }
        });
    }
}
