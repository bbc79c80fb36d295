//! A panel's findings, with the ops and the workers that each points at.

use std::collections::HashSet;

use debubble_sim::{Action, ActionKind, Finding, Nanos, OpId, OpRef, Program, Timeline, WorkerId};

use super::Scene;
use crate::explain;
use crate::views::Panel;
use crate::views::text::shortened;

const MAX_FINDINGS: usize = 50;

/// The most ops that are marked for one finding.
const MAX_OPS: usize = 6;

pub(in crate::views) struct ShownFinding {
    pub kind: &'static str,
    pub headline: String,
    pub steps: Vec<String>,
    pub ops: Vec<OpId>,
    /// The workers at fault, where the finding can tell.
    pub culprits: Vec<WorkerId>,
}

/// A label under a worker's row. It points at an op of a finding, even at one that takes no time and so has no box.
pub(in crate::views) struct Mark {
    pub op: OpId,
    /// The finding's number in the list, from 1.
    pub finding: usize,
    pub start: Nanos,
    pub end: Nanos,
}

pub(super) fn shown(panel: &Panel<'_>) -> Vec<ShownFinding> {
    let show = |finding: &Finding| {
        let explanation = explain(finding, panel.timeline.graph(), None);
        ShownFinding {
            kind: explanation.kind,
            headline: shortened(&explanation.headline, 400),
            steps: explanation.steps.iter().map(|step| shortened(step, 600)).collect(),
            ops: ops(finding, panel.timeline).into_iter().take(MAX_OPS).collect(),
            culprits: culprits(finding, panel.timeline),
        }
    };
    panel.findings.iter().take(MAX_FINDINGS).map(show).collect()
}

fn ops(finding: &Finding, timeline: &Timeline<'_>) -> Vec<OpId> {
    let program = timeline.program();
    match finding {
        Finding::OutOfMemory { worker, peak, .. } => {
            let reaches_peak = |op: &OpRef<'_>| {
                op.allocates().total().0 > 0 && timeline.span(op.id()).is_some_and(|span| span.start == peak.time)
            };
            program.ops_of(*worker).filter(reaches_peak).map(OpRef::id).collect()
        }
        Finding::Incomplete { ops, .. } if ops.is_empty() => unfinished_passes(program),
        _ => finding.ops(),
    }
}

/// The ops after which a microbatch's work on a stage stops early: an F with no backward, or an I with no W.
fn unfinished_passes(program: &Program) -> Vec<OpId> {
    let actions: HashSet<Action> = program.ops().flat_map(OpRef::actions).collect();
    let is_unfinished = |action: Action| {
        let has = |kind| actions.contains(&Action::new(kind, action.stage, action.microbatch));
        match action.kind {
            ActionKind::Forward => !has(ActionKind::Backward) && !has(ActionKind::BackwardInput),
            ActionKind::BackwardInput => !has(ActionKind::BackwardWeight),
            _ => false,
        }
    };
    program.ops().filter(|op| op.actions().any(is_unfinished)).map(OpRef::id).collect()
}

fn culprits(finding: &Finding, timeline: &Timeline<'_>) -> Vec<WorkerId> {
    match finding {
        Finding::Deadlock(deadlock) => deadlock.culprits(timeline.program()),
        Finding::OutOfMemory { worker, .. } => vec![*worker],
        _ => Vec::new(),
    }
}

impl Scene<'_> {
    /// A worker's marks within the window, in order of time. Ops that never end are shown by the stall.
    pub(in crate::views) fn marks(&self, worker: WorkerId) -> Vec<Mark> {
        let ops = self.findings.iter().zip(1..).flat_map(|(own, number)| own.ops.iter().map(move |op| (*op, number)));
        let mark = |(op, finding): (OpId, usize)| {
            let span =
                self.timeline.span(op).filter(|span| span.start <= self.time.end && span.end >= self.time.start)?;
            Some(Mark { op, finding, start: span.start, end: span.end })
        };
        let mut marks: Vec<Mark> =
            ops.filter(|(op, _)| self.program.op(*op).worker() == worker).filter_map(mark).collect();
        marks.sort_by_key(|mark| mark.start);
        marks
    }

    pub(in crate::views) fn is_at_fault(&self, worker: WorkerId) -> bool {
        self.findings.iter().any(|finding| finding.culprits.contains(&worker))
    }

    pub(in crate::views) fn is_marked(&self, op: OpId) -> bool {
        self.findings.iter().any(|finding| finding.ops.contains(&op))
    }
}
