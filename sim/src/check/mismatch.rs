//! Ops that meet and disagree.

use crate::{Finding, Graph, OpKind, OpRef};

pub(super) fn find(graph: &Graph<'_>, findings: &mut Vec<Finding>) {
    let program = graph.program();
    for op in program.ops() {
        match (op.kind(), graph.partner(op.id())) {
            (OpKind::Send(_), Some(recv)) => findings.extend(compare_payloads(op, program.op(recv))),
            (OpKind::Collective(_), Some(first)) if first == op.id() => {
                findings.extend(compare_meeting(op, graph.meeting(first).iter().map(|id| program.op(*id))));
            }
            _ => {}
        }
    }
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
