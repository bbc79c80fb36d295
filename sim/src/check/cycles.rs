//! Shortest cycles in a directed graph. Nothing here recurses, since a cycle may be millions long.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// Nodes are numbered in the order in which their edges are added.
#[derive(Default)]
pub(super) struct Digraph {
    /// Where each node's edges end.
    ends: Vec<u32>,
    edges: Vec<Edge>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Edge {
    pub target: u32,
    /// Above zero.
    pub length: u32,
}

const NONE: u32 = u32::MAX;

impl Digraph {
    pub(super) fn add_node(&mut self, edges: impl IntoIterator<Item = Edge>) {
        self.edges.extend(edges);
        self.ends.push(self.edges.len() as u32);
    }

    fn edges_of(&self, node: u32) -> &[Edge] {
        let start = node.checked_sub(1).map_or(0, |previous| self.ends[previous as usize]);
        &self.edges[start as usize..self.ends[node as usize] as usize]
    }

    /// For each strongly connected component, a shortest cycle through any of the nodes below
    /// `starts`, in the order of their first nodes.
    ///
    /// That takes a search from every such node. Once the searches have cost several times the
    /// graph's size, each component keeps the best cycle that it has.
    pub(super) fn shortest_cycles(&self, starts: u32) -> Vec<Vec<u32>> {
        let mut search = Search {
            graph: self,
            components: self.components(),
            reached: vec![(u64::MAX, NONE); self.ends.len()],
            steps: 0,
        };
        let budget = 4 * self.edges.len() + 1_000_000;
        let mut best: BTreeMap<u32, (u64, Vec<u32>)> = BTreeMap::new();
        for start in 0..starts {
            let component = search.components[start as usize];
            let bound = best.get(&component).map(|(length, _)| *length);
            if bound.is_none() || search.steps < budget {
                best.extend(search.cycle_through(start, bound.unwrap_or(u64::MAX)).map(|found| (component, found)));
            }
            // No better cycle passes through it.
            search.components[start as usize] = NONE;
        }
        let mut cycles: Vec<Vec<u32>> = best.into_values().map(|(_, cycle)| cycle).collect();
        cycles.sort_unstable();
        cycles
    }

    /// Each node's strongly connected component, by Tarjan's method.
    fn components(&self) -> Vec<u32> {
        let count = self.ends.len();
        let (mut components, mut lowest) = (vec![NONE; count], vec![NONE; count]);
        let mut open: Vec<u32> = Vec::new();
        // A node, its place in `open`, and how many of its edges are done.
        let mut path: Vec<(u32, u32, u32)> = Vec::new();
        for root in 0..count as u32 {
            let mut entering = (lowest[root as usize] == NONE).then_some(root);
            loop {
                if let Some(node) = entering.take() {
                    lowest[node as usize] = open.len() as u32;
                    path.push((node, open.len() as u32, 0));
                    open.push(node);
                }
                let Some((node, place, done)) = path.last_mut() else { break };
                match self.edges_of(*node).get(*done as usize).map(|edge| edge.target as usize) {
                    Some(target) if lowest[target] == NONE => entering = Some(target as u32),
                    Some(target) => {
                        if components[target] == NONE {
                            lowest[*node as usize] = lowest[*node as usize].min(lowest[target]);
                        }
                        *done += 1;
                    }
                    None => {
                        if lowest[*node as usize] == *place {
                            open.drain(*place as usize..).for_each(|member| components[member as usize] = *node);
                        }
                        path.pop();
                    }
                }
            }
        }
        components
    }
}

struct Search<'a> {
    graph: &'a Digraph,
    components: Vec<u32>,
    /// Each node's distance from the start, and the node before it.
    reached: Vec<(u64, u32)>,
    steps: usize,
}

impl Search<'_> {
    /// Dijkstra's method from `start` back to itself, for a cycle shorter than `bound`.
    fn cycle_through(&mut self, start: u32, mut bound: u64) -> Option<(u64, Vec<u32>)> {
        let component = self.components[start as usize];
        let mut queue = BinaryHeap::from([Reverse((0, start))]);
        let mut touched = Vec::new();
        let mut last = None;
        while let Some(Reverse((distance, node))) = queue.pop() {
            if distance > self.reached[node as usize].0 {
                continue;
            }
            for edge in self.graph.edges_of(node) {
                self.steps += 1;
                let (target, distance) = (edge.target as usize, distance + u64::from(edge.length));
                if distance >= bound || self.components[target] != component {
                    continue;
                }
                if edge.target == start {
                    (bound, last) = (distance, Some(node));
                } else if distance < self.reached[target].0 {
                    self.reached[target] = (distance, node);
                    touched.push(target);
                    queue.push(Reverse((distance, edge.target)));
                }
            }
        }
        let before = |node: &u32| (*node != start).then(|| self.reached[*node as usize].1);
        let mut cycle: Vec<u32> = std::iter::successors(last, before).collect();
        cycle.reverse();
        touched.into_iter().for_each(|node| self.reached[node] = (u64::MAX, NONE));
        last.map(|_| (bound, cycle))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const NODES: usize = 9;
    const FAR: u64 = 1 << 40;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, cases: 1000, ..ProptestConfig::default() })]

        #[test]
        fn cycles_are_as_short_as_floyd_and_warshall_say(
            edges in prop::collection::vec((0..NODES, 0..NODES, 1..5u64), 0..20),
            starts in 0..=NODES,
        ) {
            let mut graph = Digraph::default();
            let mut direct = [[FAR; NODES]; NODES];
            for (node, row) in direct.iter_mut().enumerate() {
                let own = || edges.iter().filter(move |edge| edge.0 == node);
                graph.add_node(own().map(|(_, target, length)| Edge { target: *target as u32, length: *length as u32 }));
                own().for_each(|(_, target, length)| row[*target] = row[*target].min(*length));
            }
            let mut far = direct;
            for via in 0..NODES {
                for (from, to) in (0..NODES * NODES).map(|pair| (pair / NODES, pair % NODES)) {
                    far[from][to] = far[from][to].min(far[from][via] + far[via][to]);
                }
            }
            let together = |one: usize, other: usize| far[one][other] < FAR && far[other][one] < FAR;

            let cycles = graph.shortest_cycles(starts as u32);
            for start in (0..starts).filter(|start| together(*start, *start)) {
                prop_assert_eq!(cycles.iter().filter(|cycle| together(cycle[0] as usize, start)).count(), 1);
            }
            for cycle in &cycles {
                let steps = cycle.iter().zip(cycle.iter().cycle().skip(1));
                let length: u64 = steps.map(|(from, to)| direct[*from as usize][*to as usize]).sum();
                let rivals = (0..starts).filter(|start| together(*start, cycle[0] as usize));
                prop_assert_eq!(Some(length), rivals.map(|start| far[start][start]).min());
            }
        }
    }
}
