//! Ops that touch one buffer in no fixed order.
//!
//! The accesses to a buffer are lined up in an order that the rules allow. They are free of races
//! if each follows the write before it, and each write the reads before it, which is two questions
//! for an access at most. A question is a search backwards from the later op. It is cut off at the
//! depth of the earlier op, and what it learns answers later questions about the same stream, so
//! the searches for one stream share their work. Paths within the worker are tried first, and a search
//! ends at once where [`Ancestry`] knows the answer, as at a sync of thousands of streams.

use std::collections::HashSet;

use super::ancestry::Ancestry;
use super::moments::PerMoment;
use crate::{BufferId, Cause, Finding, Graph, Moment, OpId, OpKind, Timeline, WorkerId};

/// Must the end of `first` come before the start of `second`?
#[derive(Clone, Copy)]
struct Question {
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
    let mut questions: Vec<Question> =
        program.workers().flat_map(|worker| questions(timeline, &ancestry, worker)).collect();
    questions.sort_by_key(|question| {
        let first = program.op(question.first);
        (first.worker(), first.stream(), question.first)
    });
    let mut local = Search::new(graph, &ancestry, Scope::Worker);
    questions.retain(|question| !local.is_ordered(question));

    let mut global = Search::new(graph, &ancestry, Scope::Program);
    let mut racy = HashSet::new();
    let mut races = Vec::new();
    let budget = 16 * program.op_count() + 1_000_000;
    for question in questions {
        let buffer = (program.op(question.first).worker(), question.buffer);
        if !racy.contains(&buffer) && !global.is_ordered(&question) {
            racy.insert(buffer);
            races.push((question.first.min(question.second), question.first.max(question.second), question.buffer));
        }
        // One race settles the verdict, so the hunt for more must stay cheap.
        if !races.is_empty() && global.steps > budget {
            break;
        }
    }
    races.sort_unstable();
    findings.extend(races.into_iter().map(|(first, second, buffer)| Finding::DataRace { buffer, first, second }));
}

fn questions(timeline: &Timeline<'_>, ancestry: &Ancestry, worker: WorkerId) -> Vec<Question> {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Touch {
        Write,
        Read,
    }
    let mut accesses = Vec::new();
    let ended = timeline.program().ops_of(worker).filter(|op| timeline.time(Moment::end(op.id())).is_some());
    for op in ended.filter(|op| !op.kind().is_on_host()) {
        let depth = ancestry.depth(Moment::ready(op.id()));
        accesses.extend(op.writes().iter().map(|buffer| (*buffer, depth, op.id(), Touch::Write)));
        accesses.extend(op.reads().iter().map(|buffer| (*buffer, depth, op.id(), Touch::Read)));
    }
    accesses.sort_unstable();
    accesses.dedup_by_key(|(buffer, _, op, _)| (*buffer, *op));

    let mut questions = Vec::new();
    for accesses in accesses.chunk_by(|one, other| one.0 == other.0) {
        let (mut writer, mut readers) = (None, Vec::new());
        for (buffer, _, second, touch) in accesses.iter().copied() {
            let ask = |first| Question { first, second, buffer };
            questions.extend(writer.map(ask));
            if touch == Touch::Write {
                questions.extend(readers.drain(..).map(ask));
                writer = Some(second);
            } else {
                readers.push(second);
            }
        }
    }
    questions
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
    /// An op, plus one, whose end is known to lead to the moment.
    follows: PerMoment,
    /// An op, plus one, whose end is known not to.
    escapes: PerMoment,
    steps: usize,
}

enum Visit {
    Enter(Moment),
    /// All of its causes have been searched in vain.
    Leave(Moment),
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph<'a>, ancestry: &'a Ancestry, scope: Scope) -> Self {
        Self { graph, ancestry, scope, follows: PerMoment::new(graph), escapes: PerMoment::new(graph), steps: 0 }
    }

    fn is_ordered(&mut self, question: &Question) -> bool {
        let (graph, first) = (self.graph, question.first);
        if self.call(first) != self.call(question.second) && self.ends_no_sooner(question.second, first) {
            return true;
        }
        let worker = graph.program().op(first).worker();
        let floor = self.ancestry.depth(Moment::end(first)).min(self.ancestry.depth(Moment::end(graph.leader(first))));
        let mut stack = vec![Visit::Enter(Moment::ready(question.second))];
        while let Some(visit) = stack.pop() {
            self.steps += 1;
            let moment = match visit {
                Visit::Enter(moment) => moment,
                Visit::Leave(moment) => {
                    self.escapes[moment] = first.0 + 1;
                    continue;
                }
            };
            let known = |marks: &PerMoment| marks[moment].checked_sub(1).map(OpId);
            let mut witnesses = [known(&self.follows), Some(moment.op), self.ends_with(moment.op, worker)];
            if moment != Moment::end(moment.op) {
                witnesses[1..].fill(None);
            }
            let is_below = self.ancestry.surely_leads_to(Moment::end(first), moment);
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
            stack.push(Visit::Leave(moment));
            graph.causes(moment, |cause| {
                if let Cause::After(earlier, _) = cause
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
        let lane = |op| {
            let op = self.graph.program().op(op);
            (op.worker(), op.stream(), op.kind().is_on_host())
        };
        lane(op) == lane(other) && (op == other || op == self.call(other) || self.call(op) > self.call(other))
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
