//! Ops that touch one buffer in no fixed order.
//!
//! The accesses to a buffer are lined up in an order that the rules allow. They are free of races
//! if each follows the write before it, and each write the reads before it, which is two queries
//! for an access at most. A query is a search backwards from the later op. It is cut off at the
//! depth of the earlier op, and what it learns answers later queries about the same stream, so
//! the searches for one stream share their work. Paths within the worker are tried first, and a search
//! ends at once where [`Ancestry`] knows the answer, as at a sync of thousands of streams.

use std::collections::HashSet;

use super::ancestry::Ancestry;
use super::per_node::PerNode;
use crate::graph::{Dependency, Node};
use crate::{BufferId, Finding, Graph, OpId, OpKind, Timeline, WorkerId};

/// Must the end of `first` come before the start of `second`?
#[derive(Clone, Copy)]
struct OrderQuery {
    first: OpId,
    second: OpId,
    buffer: BufferId,
}

/// One race for each buffer of each worker that has any. Ops that never end are left out.
pub(super) fn find(timeline: &Timeline<'_>, findings: &mut Vec<Finding>) {
    let (graph, program) = (timeline.graph(), timeline.program());
    if program.buffer_count() == 0 {
        return;
    }
    let ancestry = Ancestry::of(timeline);
    let mut queries: Vec<OrderQuery> =
        program.workers().flat_map(|worker| queries(timeline, &ancestry, worker)).collect();
    queries.sort_by_key(|query| {
        let first = program.op(query.first);
        (first.worker(), first.stream(), query.first)
    });
    let mut local = Search::new(graph, &ancestry, Scope::Worker);
    queries.retain(|query| !local.is_ordered(query));

    let mut global = Search::new(graph, &ancestry, Scope::Program);
    let mut racy = HashSet::new();
    let mut races = Vec::new();
    let budget = 16 * program.op_count() + 1_000_000;
    for query in queries {
        let buffer = (program.op(query.first).worker(), query.buffer);
        if !racy.contains(&buffer) && !global.is_ordered(&query) {
            racy.insert(buffer);
            races.push((query.first.min(query.second), query.first.max(query.second), query.buffer));
        }
        // One race settles the verdict, so the hunt for more must stay cheap.
        if !races.is_empty() && global.steps > budget {
            break;
        }
    }
    races.sort_unstable();
    findings.extend(races.into_iter().map(|(first, second, buffer)| Finding::DataRace { buffer, first, second }));
}

fn queries(timeline: &Timeline<'_>, ancestry: &Ancestry, worker: WorkerId) -> Vec<OrderQuery> {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Access {
        Write,
        Read,
    }
    let mut accesses = Vec::new();
    let ended = timeline.program().ops_of(worker).filter(|op| timeline.time(Node::end(op.id())).is_some());
    for op in ended.filter(|op| !op.kind().is_on_host()) {
        let depth = ancestry.depth(Node::ready(op.id()));
        accesses.extend(op.writes().iter().map(|buffer| (*buffer, depth, op.id(), Access::Write)));
        accesses.extend(op.reads().iter().map(|buffer| (*buffer, depth, op.id(), Access::Read)));
    }
    accesses.sort_unstable();
    accesses.dedup_by_key(|(buffer, _, op, _)| (*buffer, *op));

    let mut queries = Vec::new();
    for accesses in accesses.chunk_by(|one, other| one.0 == other.0) {
        let (mut writer, mut readers) = (None, Vec::new());
        for (buffer, _, second, touch) in accesses.iter().copied() {
            let ask = |first| OrderQuery { first, second, buffer };
            queries.extend(writer.map(ask));
            if touch == Access::Write {
                queries.extend(readers.drain(..).map(ask));
                writer = Some(second);
            } else {
                readers.push(second);
            }
        }
    }
    queries
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Worker,
    Program,
}

struct Search<'a> {
    graph: &'a Graph<'a>,
    ancestry: &'a Ancestry,
    scope: Scope,
    /// An op, plus one, whose end is known to lead to the node.
    follows: PerNode,
    /// An op, plus one, whose end is known not to.
    escapes: PerNode,
    steps: usize,
}

enum Visit {
    Enter(Node),
    /// All of its dependencies have been searched in vain.
    Leave(Node),
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph<'a>, ancestry: &'a Ancestry, scope: Scope) -> Self {
        Self { graph, ancestry, scope, follows: PerNode::new(graph), escapes: PerNode::new(graph), steps: 0 }
    }

    fn is_ordered(&mut self, query: &OrderQuery) -> bool {
        let (graph, first) = (self.graph, query.first);
        if self.call(first) != self.call(query.second) && self.ends_no_sooner(query.second, first) {
            return true;
        }
        let worker = graph.program().op(first).worker();
        let floor = self.ancestry.depth(Node::end(first)).min(self.ancestry.depth(Node::end(graph.leader(first))));
        let mut stack = vec![Visit::Enter(Node::ready(query.second))];
        while let Some(visit) = stack.pop() {
            self.steps += 1;
            let node = match visit {
                Visit::Enter(node) => node,
                Visit::Leave(node) => {
                    self.escapes[node] = first.0 + 1;
                    continue;
                }
            };
            let known = |marks: &PerNode| marks[node].checked_sub(1).map(OpId);
            let mut witnesses = [known(&self.follows), Some(node.op), self.ends_with(node.op, worker)];
            if node != Node::end(node.op) {
                witnesses[1..].fill(None);
            }
            let is_below = self.ancestry.surely_leads_to(Node::end(first), node);
            if let Some(witness) = witnesses
                .into_iter()
                .flatten()
                .chain(is_below.then_some(first))
                .find(|op| self.ends_no_sooner(*op, first))
            {
                for visit in stack {
                    if let Visit::Leave(on_path) = visit {
                        self.follows[on_path] = witness.0 + 1;
                    }
                }
                return true;
            }
            if known(&self.escapes).is_some_and(|escaped| self.ends_no_sooner(first, escaped)) {
                continue;
            }
            stack.push(Visit::Leave(node));
            graph.dependencies(node, |dependency| {
                if let Dependency::After(earlier, _) = dependency
                    && self.ancestry.depth(earlier) >= floor
                    && (self.scope == Scope::Program || graph.program().op(earlier.op).worker() == worker)
                {
                    stack.push(Visit::Enter(earlier));
                }
            });
        }
        false
    }

    fn call(&self, op: OpId) -> OpId {
        self.graph.group_of(op).unwrap_or(op)
    }

    /// Whether the order of a stream alone keeps `op` from ending before `other`.
    fn ends_no_sooner(&self, op: OpId, other: OpId) -> bool {
        let stream = |op| {
            let op = self.graph.program().op(op);
            (op.worker(), op.stream(), op.kind().is_on_host())
        };
        stream(op) == stream(other) && (op == other || op == self.call(other) || self.call(op) > self.call(other))
    }

    /// The op of `worker` that ends in the same instant as `op` by the rules.
    fn ends_with(&self, op: OpId, worker: WorkerId) -> Option<OpId> {
        let program = self.graph.program();
        match program.op(op).kind() {
            OpKind::Send(peer) if peer == worker && !self.graph.is_buffered(op) => self.graph.partner(op),
            OpKind::Collective(_) => {
                let meeting = self.graph.meeting(op);
                let place = meeting.binary_search_by_key(&worker, |member| program.op(*member).worker());
                place.ok().map(|place| meeting[place])
            }
            _ => None,
        }
    }
}
