//! Ops that meet and disagree, and ops that find nothing to meet and go on all the same.

use crate::graph::Node;
use crate::{Finding, OpKind, OpRef, Timeline, Verdict, Warning};

pub(super) fn find(timeline: &Timeline<'_>, verdict: &mut Verdict) {
    let (graph, program) = (timeline.graph(), timeline.program());
    let mut findings = Vec::new();
    let mut unbound = Vec::new();
    for op in graph.to_check() {
        match op.kind() {
            OpKind::Send(_) => match graph.partner(op.id()) {
                Some(recv) => findings.extend(compare_payloads(op, program.op(recv))),
                None => findings.extend(timeline.span(op.id()).map(|_| Finding::Unreceived(op.id()))),
            },
            OpKind::Collective(_) if graph.leader(op.id()) == op.id() => {
                findings.extend(compare_meeting(op, graph.meeting(op.id()).iter().map(|id| program.op(*id))));
            }
            OpKind::Wait | OpKind::SyncEvent if graph.partner(op.id()).is_none() => unbound.push(op),
            _ => {}
        }
    }
    // One slip puts all later messages of its channel out of step, so the earliest matters most.
    findings.sort_by_cached_key(|finding| {
        let time = timeline.time(Node::ready(finding.ops()[0]));
        (time.is_none(), time)
    });
    verdict.findings.extend(findings);
    verdict.warnings.extend(warn_of_unbound(&unbound));
}

fn warn_of_unbound(waits: &[OpRef<'_>]) -> Option<Warning> {
    let first = waits.first()?;
    let more = if waits.len() > 1 { format!(" (the first of {} such waits)", waits.len()) } else { String::new() };
    let message = format!(
        "worker {}: `{first}` does nothing, because no record of that event is issued before it{more}",
        first.worker()
    );
    Some(Warning::new("wait_without_record", message))
}

/// The gravest disagreement in one meeting.
fn compare_meeting<'a>(first: OpRef<'a>, members: impl Iterator<Item = OpRef<'a>> + Clone) -> Option<Finding> {
    if let Some(other) = members.clone().find(|other| (other.kind(), other.root()) != (first.kind(), first.root())) {
        return Some(Finding::CollectiveMismatch(first.id(), other.id()));
    }
    if let Some(other) = members.clone().find(|other| other.bytes() != first.bytes()) {
        return compare_payloads(first, other);
    }
    let mut labelled = members.filter(|member| member.data().is_some());
    let first = labelled.next()?;
    labelled.find_map(|other| compare_payloads(first, other))
}

#[inline]
fn compare_payloads(one: OpRef<'_>, other: OpRef<'_>) -> Option<Finding> {
    if one.bytes() != other.bytes() {
        return Some(Finding::SizeMismatch(one.id(), other.id()));
    }
    (one.data()? != other.data()?).then_some(Finding::WrongMessage(one.id(), other.id()))
}
