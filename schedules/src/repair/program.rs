//! Repairing a program, one fault at a time.
//!
//! The checker names a fault, the fault suggests a few moves, and the one after which the program
//! gets furthest is kept. Programs are loops, so the move is also tried wherever else the same ops
//! stand in the same order. Every step is checked by the checker itself, under the given assumptions.

use debubble_sim::internal::Node;
use debubble_sim::{
    Assumptions, Deadlock, Finding, Graph, Link, OpId, OpKind, OpRef, Program, ProgramError, WorkerId, check,
};

use super::Change;
use super::op_lists::{Built, Move, MoveKind, OpLists};
use super::rules::share_channel;

/// The most segments of a cycle, ops of a segment and members of a group that suggest moves.
const BREADTH: usize = 6;

/// The longest stretch of ops that is looked for elsewhere.
const PATTERN: usize = 64;

/// A safe program that differs from a given one only in the order and grouping of its transfers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProgramRepair {
    /// The safe program.
    pub program: Program,
    /// The moves that made it, in order.
    pub changes: Vec<Change>,
}

/// Why a program was not repaired.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum RepairError {
    #[error("an op has no partner, and no order gives it one")]
    NoPartner,
    #[error("it has a data race, which needs an event or a sync")]
    Race,
    #[error("ops that meet disagree, and their `data` shows no better partner that can be moved up")]
    Mismatch,
    #[error("no transfer of the cycle can be moved or grouped without changing what is computed")]
    Cycle,
    #[error("it has too many different faults; {0} moves did not reach its end")]
    TooManyFaults(usize),
    #[error(transparent)]
    Program(#[from] ProgramError),
}

impl ProgramRepair {
    /// Reorders and groups transfers until the checker finds nothing. It may miss a repair that exists.
    pub fn find(program: &Program, assumptions: Assumptions) -> Result<Self, RepairError> {
        let mut search = Search { assumptions, effort: 0 };
        let budget = 10_000_000 + 40 * program.op_count();
        let mut state = search.check(OpLists::new(program))?;
        while !state.findings.is_empty() {
            if search.effort > budget {
                return Err(RepairError::TooManyFaults(state.lists.changes.len()));
            }
            state = search.improve(&state)?;
        }
        let changes = state.lists.changes.iter().map(|(op, kind, beside)| {
            let (op, beside) = (program.op(*op), program.op(*beside));
            let verb = match kind {
                MoveKind::Join => "is now grouped with",
                MoveKind::Earlier | MoveKind::Rematch => "now comes before",
                MoveKind::Later => "now comes after",
            };
            Change { worker: op.worker(), description: format!("`{op}` {verb} `{beside}`") }
        });
        Ok(Self { changes: changes.collect(), program: state.built.program })
    }
}

struct State<'p> {
    lists: OpLists<'p>,
    built: Built,
    findings: Vec<Finding>,
    /// The mismatches, and then the ops that never end.
    faults: (usize, usize),
    /// For each worker, the place of its first item that never ends.
    stuck_from: Vec<usize>,
}

impl State<'_> {
    fn has(&self, is_wanted: impl Fn(&Finding) -> bool) -> bool {
        self.findings.iter().any(is_wanted)
    }

    fn step(&self, from: OpId, kind: MoveKind, to: OpId) -> Move {
        let (worker, places) = (self.built.program.op(from).worker(), &self.built.places);
        Move { worker, from: places[from.index()], to: places[to.index()], kind }
    }
}

fn is_race(finding: &Finding) -> bool {
    matches!(finding, Finding::DataRace { .. })
}

struct Search {
    assumptions: Assumptions,
    /// The ops that have been built and checked.
    effort: usize,
}

impl Search {
    fn check<'p>(&mut self, lists: OpLists<'p>) -> Result<State<'p>, ProgramError> {
        let built = lists.build()?;
        let program = &built.program;
        self.effort += program.op_count() + program.worker_count() + 1000;
        let graph = Graph::new(program, self.assumptions);
        let timeline = graph.simulate();
        let findings = check(&timeline, None).findings;
        let is_stuck = |op: &OpRef<'_>| op.kind() != OpKind::Group && timeline.time(Node::end(op.id())).is_none();
        let first_stuck =
            |worker| program.ops_of(worker).find(is_stuck).map_or(usize::MAX, |op| built.places[op.id().index()]);
        let faults =
            (findings.iter().filter_map(Finding::mismatched_ops).count(), program.ops().filter(is_stuck).count());
        let stuck_from = program.workers().map(first_stuck).collect();
        Ok(State { lists, built, findings, faults, stuck_from })
    }

    fn improve<'p>(&mut self, state: &State<'p>) -> Result<State<'p>, RepairError> {
        if state
            .has(|finding| matches!(finding, Finding::Unreceived(_) | Finding::Deadlock(Deadlock::NoPartner { .. })))
        {
            return Err(RepairError::NoPartner);
        }
        // Mending the first mismatch of a channel is progress, even if it leaves as many.
        let (moves, to_beat, failure) =
            match (state.findings.iter().filter_map(Finding::mismatched_ops).min(), &state.findings[0]) {
                _ if state.has(is_race) => return Err(RepairError::Race),
                (Some(pair), _) => (rematchings(state, pair), (usize::MAX, 0), RepairError::Mismatch),
                (None, Finding::Deadlock(Deadlock::Cycle(links))) => {
                    (breaks(state, links), state.faults, RepairError::Cycle)
                }
                (None, _) => return Err(RepairError::Cycle),
            };
        let mut best: Option<(State<'p>, Move)> = None;
        for step in moves.into_iter().filter(|step| state.lists.allows(*step)) {
            let mut lists = state.lists.clone();
            lists.apply(step);
            let tried = self.check(lists)?;
            let is_better = match &best {
                Some((best, _)) => tried.faults < best.faults,
                // An op may lie on two cycles. Grouping can be tried in hope, as there is only so much to group.
                None => tried.faults < to_beat || tried.faults == to_beat && step.kind == MoveKind::Join,
            };
            if is_better && !tried.has(is_race) {
                best = Some((tried, step));
            }
        }
        let (mut best, step) = best.ok_or(failure)?;
        let everyone: Vec<WorkerId> = state.built.program.workers().collect();
        for workers in [&[step.worker][..], &everyone].into_iter().filter(|_| length(step) <= PATTERN) {
            let tried = self.check(repeat(state, step, workers))?;
            // Workers that run the same code should all group, even if one would be enough.
            let is_as_good = step.kind == MoveKind::Join && tried.faults == best.faults;
            if !tried.has(is_race) && (tried.faults < best.faults || is_as_good) {
                best = tried;
            }
        }
        Ok(best)
    }
}

/// Moves that bring up, on either side of a mismatch, the op that the other side is meant to meet.
fn rematchings(state: &State<'_>, (one, other): (OpId, OpId)) -> Vec<Move> {
    let program = &state.built.program;
    let bring_up = |wrong: OpId, partner: OpId| {
        let (wrong, partner) = (program.op(wrong), program.op(partner));
        let content =
            |op: OpRef<'_>| (matches!(op.kind(), OpKind::Collective(_)).then(|| op.kind()), op.root(), op.bytes());
        let mut later = program.ops_of(wrong.worker()).filter(|op| op.id() > wrong.id() && share_channel(*op, wrong));
        let right = later.find(|op| op.data() == partner.data() && content(*op) == content(partner))?;
        Some(state.step(right.id(), MoveKind::Rematch, wrong.id()))
    };
    bring_up(other, one).into_iter().chain(bring_up(one, other)).collect()
}

/// Moves that take one segment out of a cycle. Grouping comes first, as it forces no new order.
fn breaks(state: &State<'_>, cycle: &[Link]) -> Vec<Move> {
    let program = &state.built.program;
    let mut moves = Vec::new();
    for segment in cycle.chunk_by(|_, next| !next.is_meeting()).take(BREADTH) {
        let (awaited, blocked) = (program.op(segment[0].waits_for), segment[segment.len() - 1].waits_for);
        let obstacles =
            segment[1..].iter().rev().map(|link| link.waits_for).filter(|op| program.op(*op).kind().communicates());
        let movers = (0..=awaited.members().len().min(BREADTH) as u32).map(|member| OpId(awaited.id().0 + member));
        for (obstacle, mover) in
            obstacles.take(BREADTH).flat_map(|obstacle| movers.clone().map(move |mover| (obstacle, mover)))
        {
            moves.extend([MoveKind::Join, MoveKind::Earlier].map(|kind| state.step(mover, kind, obstacle)));
        }
        moves.push(state.step(blocked, MoveKind::Later, awaited.id()));
        // A cold group waits for all its peers at once, and its members alone would not.
        for group in [awaited, program.op(blocked)] {
            moves.extend(
                group.members().take(BREADTH).map(|member| state.step(member.id(), MoveKind::Earlier, group.id())),
            );
        }
    }
    let mut distinct = Vec::new();
    moves.sort_by_key(|step| step.kind != MoveKind::Join);
    for step in moves {
        distinct.extend((!distinct.contains(&step)).then_some(step));
    }
    distinct
}

fn length(step: Move) -> usize {
    step.from.abs_diff(step.to) + 1
}

/// Makes `step` at every place of these workers where ops of the same sorts stand in the same order.
fn repeat<'p>(state: &State<'p>, step: Move, workers: &[WorkerId]) -> OpLists<'p> {
    let before = &state.lists;
    let sort = |worker: WorkerId, place: usize| {
        let op = before.op(worker, place);
        let count = before.rows.len();
        let distance = match op.kind() {
            OpKind::Send(peer) | OpKind::Recv(peer) => (count + peer.index() - worker.index()) % count,
            _ => 0,
        };
        (std::mem::discriminant(&op.kind()), distance, op.stream(), before.row(worker)[place].group.is_some())
    };
    let (start, length) = (step.from.min(step.to), length(step));
    let mut lists = before.clone();
    for worker in workers.iter().copied() {
        let mut place = if step.kind == MoveKind::Rematch { 0 } else { state.stuck_from[worker.index()] };
        while place.saturating_add(length) <= before.row(worker).len() {
            let copy = Move { worker, from: place + step.from - start, to: place + step.to - start, ..step };
            let is_alike = (0..length).all(|offset| sort(worker, place + offset) == sort(step.worker, start + offset));
            if is_alike && lists.allows(copy) {
                lists.apply(copy);
                place += length;
            } else {
                place += 1;
            }
        }
    }
    lists
}
