//! Finding the lines to change in a captured script.
//!
//! Each fault suggests a few edits. An edit is made wherever its lines ran, the program is built again with the
//! communicators and setups that the new order would get, and the checker judges it. The search goes on from
//! whichever program gets furthest.

mod edit;
mod script;
mod sentence;

use std::collections::HashSet;

use debubble_schedules::internal::Change;
use debubble_sim::internal::Node;
use debubble_sim::{
    Assumptions, Deadlock, Finding, Graph, Link, OpId, OpKind, OpRef, Program, ProgramError, Timeline, WorkerId, check,
};
use debubble_traces::{Capture, RankEnding};

use edit::{Edit, Line, content};
use script::{Built, Call, Script, Step};
pub(super) use sentence::what_must_change;

/// The most findings, ranks of a cycle and calls of a rank that suggest edits.
const BREADTH: usize = 6;

/// How many ops are built and checked before the search gives up. Each program counts as at least `LEAST_EFFORT`.
const EFFORT: usize = 10_000_000;
const LEAST_EFFORT: usize = 20_000;

/// Changes after which the recorded calls are safe. It may miss some that exist.
pub(super) fn find(
    program: &Program,
    capture: &Capture,
    assumptions: Assumptions,
) -> Result<Option<Vec<Change>>, ProgramError> {
    let script = Script::new(program, capture);
    let rows = program.workers().map(|worker| script.steps(worker)).collect();
    let (mut open, mut effort) = (vec![State::new(&script, rows, Vec::new(), assumptions)?], 0);
    while let Some(best) = (0..open.len()).min_by_key(|index| open[*index].faults) {
        let state = open.remove(best);
        for (edit, only) in state.edits(&script) {
            effort += program.op_count().max(LEAST_EFFORT);
            if effort > EFFORT {
                return Ok(None);
            }
            let Some((rows, changes)) = state.edited(&script, &edit, only) else { continue };
            let next = State::new(&script, rows, changes, assumptions)?;
            if next.findings.is_empty() {
                return Ok(Some(next.changes));
            }
            open.extend((next.faults <= state.faults).then_some(next));
        }
        open.sort_by_key(|state| state.faults);
        open.truncate(BREADTH);
    }
    Ok(None)
}

type Rows<'p> = Vec<Vec<Step<'p>>>;

struct State<'p> {
    rows: Rows<'p>,
    changes: Vec<Change>,
    built: Built,
    findings: Vec<Finding>,
    /// The mismatches, and then the calls that never end.
    faults: (usize, usize),
}

fn is_cut_short(script: &Script<'_>, worker: WorkerId) -> bool {
    script.capture.ranks[worker.index()].ending != RankEnding::Finished
}

/// Whether ranks lack partners only because the recording ends: one that was cut short has done all its calls, and no
/// two stand at calls that the other never makes.
fn has_run_out(script: &Script<'_>, timeline: &Timeline<'_>, findings: &[Finding]) -> bool {
    let program = timeline.program();
    let is_done = |worker| program.ops_of(worker).all(|op| timeline.time(Node::end(op.id())).is_some());
    let stands_at = |op: OpId| {
        let mut earlier = program.ops_of(program.op(op).worker()).take_while(|each| each.id() < op);
        earlier.all(|each| each.kind() == OpKind::Group || timeline.time(Node::end(each.id())).is_some())
    };
    let waits = findings.iter().filter_map(|finding| match finding {
        Finding::Deadlock(Deadlock::NoPartner { op, worker }) if stands_at(*op) => {
            Some((program.op(*op).worker(), *worker))
        }
        _ => None,
    });
    let waits: HashSet<(WorkerId, WorkerId)> = waits.collect();
    program.workers().any(|worker| is_cut_short(script, worker) && is_done(worker))
        && !waits.iter().any(|(one, other)| waits.contains(&(*other, *one)))
}

/// For each rank of a cycle, the op at which it stands and the later one that the others need.
fn stuck_and_needed(cycle: &[Link]) -> impl Iterator<Item = (OpId, OpId)> {
    let ranks = cycle.chunk_by(|_, next| !next.is_meeting());
    ranks.map(|links| (links[links.len() - 1].waits_for, links[0].waits_for)).filter(|(stuck, needed)| stuck < needed)
}

impl<'p> State<'p> {
    fn new(
        script: &Script<'p>,
        rows: Rows<'p>,
        changes: Vec<Change>,
        assumptions: Assumptions,
    ) -> Result<Self, ProgramError> {
        let built = script.build(&rows)?;
        let (program, graph) = (&built.program, Graph::new(&built.program, assumptions));
        let timeline = graph.simulate();
        let is_stuck = |op: OpRef<'_>| timeline.time(Node::end(op.id())).is_none();
        let mut findings = check(&timeline, None).findings;
        if has_run_out(script, &timeline, &findings) {
            findings.retain(|finding| match finding {
                Finding::Deadlock(Deadlock::NoPartner { worker, .. }) => !is_cut_short(script, *worker),
                finding => !matches!(finding, Finding::Unreceived(_)),
            });
        }
        let stuck = program.ops().filter(|op| op.name().is_some() && op.kind().communicates() && is_stuck(*op));
        let faults = (findings.iter().filter_map(Finding::mismatched_ops).count(), stuck.count());
        Ok(Self { rows, changes, built, findings, faults })
    }

    /// The edit on one rank, or on all that can make it.
    fn edited(&self, script: &Script<'p>, edit: &Edit<'p>, only: Option<WorkerId>) -> Option<(Rows<'p>, Vec<Change>)> {
        let (mut rows, mut added) = (self.rows.clone(), Vec::new());
        for worker in script.program.workers().filter(|worker| only.is_none_or(|only| only == *worker)) {
            if let Some(edited) = edit.apply(script, &rows[worker.index()], is_cut_short(script, worker)) {
                rows[worker.index()] = edited.row;
                added.extend(edited.descriptions.into_iter().map(|description| Change::new(worker, description)));
            }
        }
        added.sort_by(|one, other| one.description.cmp(&other.description));
        let is_new = !added.is_empty() && !added.iter().any(|change| self.changes.contains(change));
        is_new.then(|| (rows, [self.changes.clone(), added].concat()))
    }

    /// The calls of an op's rank, from its own on, with their places.
    fn calls_from(&self, op: OpId) -> impl Iterator<Item = (usize, &Call<'p>)> {
        let row = self.rows[self.built.program.op(op).worker().index()].iter().enumerate();
        row.skip(self.built.places[op.index()]).filter_map(|(place, step)| Some((place, step.call()?)))
    }

    /// Batches come first, as they force no order on the ranks, and then edits that need no branch on the rank.
    fn edits(&self, script: &Script<'p>) -> Vec<(Edit<'p>, Option<WorkerId>)> {
        let (mut batches, mut delays) = (Vec::new(), Vec::new());
        let mut batch = |mut calls: Vec<&Call<'p>>| {
            calls.retain(|call| script.batch_comm(call).is_some());
            batches.extend((!calls.is_empty()).then(|| Edit::Batch(Line::of(&calls))));
        };
        let mut delay = |call: &Call<'p>, after: &Call<'p>| {
            delays.extend(Edit::delay(script, call, after).map(|edit| (edit, call.ops[0].worker())));
        };
        for finding in self.findings.iter().take(BREADTH) {
            if let Some((one, other)) = finding.mismatched_ops() {
                for (own, partner) in [(other, one), (one, other)] {
                    let wanted = content(self.built.program.op(partner));
                    let mut calls = self.calls_from(own).map(|(_, call)| call);
                    let Some(wrong) = calls.next() else { continue };
                    let fits =
                        |call: &&Call<'_>| call.comm == wrong.comm && call.parts().any(|op| content(op) == wanted);
                    calls.find(fits).into_iter().for_each(|right| delay(wrong, right));
                }
            }
            match finding {
                Finding::Deadlock(Deadlock::NoPartner { op, .. }) => {
                    batch(self.calls_from(*op).take(1).map(|(_, call)| call).collect());
                }
                Finding::Deadlock(Deadlock::Cycle(cycle)) => {
                    let stretches = stuck_and_needed(cycle).map(|(stuck, needed)| {
                        let calls =
                            self.calls_from(stuck).take_while(|(at, _)| *at <= self.built.places[needed.index()]);
                        calls.map(|(_, call)| call).collect::<Vec<_>>()
                    });
                    let stretches: Vec<_> = stretches.collect();
                    batch(stretches.concat());
                    for (needed, earlier) in stretches.iter().take(BREADTH).filter_map(|calls| calls.split_last()) {
                        earlier.iter().take(BREADTH).for_each(|call| delay(call, needed));
                    }
                }
                _ => {}
            }
        }
        let everywhere =
            batches.into_iter().chain(delays.iter().map(|(edit, _)| edit.clone())).map(|edit| (edit, None));
        let mut distinct = Vec::new();
        for edit in everywhere.chain(delays.iter().map(|(edit, worker)| (edit.clone(), Some(*worker)))) {
            distinct.extend((!distinct.contains(&edit)).then_some(edit));
        }
        distinct
    }
}
