//! What an op waited for, in terms of the ops that a reader can see.

use std::cmp::Reverse;
use std::collections::HashMap;

use debubble_sim::internal::{Dependency, Node, Phase};
use debubble_sim::{OpId, OpKind, Reason, Timeline};

/// How many unseen ops are looked through, which keeps the work linear.
const DEPTH: usize = 64;

const MAX_SHOWN: usize = 6;

pub(super) struct Waits<'a> {
    timeline: &'a Timeline<'a>,
    /// The last to arrive at each collective, by its leader.
    last_arrivals: HashMap<OpId, Option<Node>>,
}

impl<'a> Waits<'a> {
    pub(super) fn new(timeline: &'a Timeline<'a>) -> Self {
        Self { timeline, last_arrivals: HashMap::new() }
    }

    /// The ops that held `op` up, the last to end first.
    pub(super) fn of(&mut self, op: OpId) -> Vec<OpId> {
        let graph = self.timeline.graph();
        let mut causes = Vec::new();
        let mut next = Some(op);
        for _ in 0..DEPTH {
            let Some(current) = next.take() else { break };
            let end = Node::end(graph.leader(current));
            causes.extend(if current == op { self.last_dependency(end) } else { Some(end) });
            graph.dependencies(Node::ready(current), |dependency| match dependency {
                Dependency::After(earlier, Reason::Stream | Reason::Group) if !self.is_seen(earlier) => {
                    next = Some(earlier.op)
                }
                Dependency::After(earlier, _) => causes.push(earlier),
                _ => {}
            });
        }
        let mut found: Vec<OpId> = causes.into_iter().filter_map(|cause| self.first_seen(cause)).collect();
        found.retain(|other| *other != op);
        found.sort_by_key(|other| (Reverse(self.timeline.time(Node::end(*other))), *other));
        found.dedup();
        found.truncate(MAX_SHOWN);
        found
    }

    /// Whether the node ends a box that every view has.
    fn is_seen(&self, node: Node) -> bool {
        let kind = self.timeline.program().op(node.op).kind();
        node.phase == Phase::End
            && matches!(kind, OpKind::Compute | OpKind::Send(_) | OpKind::Collective(_) | OpKind::Host)
            && self.timeline.span(node.op).is_some_and(|span| span.end > span.start)
    }

    fn first_seen(&mut self, mut node: Node) -> Option<OpId> {
        for _ in 0..DEPTH {
            if self.is_seen(node) {
                return Some(node.op);
            }
            node = self.last_dependency(node)?;
        }
        None
    }

    fn last_dependency(&mut self, node: Node) -> Option<Node> {
        let timeline = self.timeline;
        match (node.phase, timeline.program().op(node.op).kind()) {
            (Phase::End, OpKind::Collective(_)) => {
                *self.last_arrivals.entry(node.op).or_insert_with(|| timeline.last_dependency(node))
            }
            _ => timeline.last_dependency(node),
        }
    }
}
