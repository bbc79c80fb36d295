//! What is said of each kind of finding.

use debubble_sim::internal::name_workers;
use debubble_sim::{BufferId, Bytes, Deadlock, Finding, Graph, MemorySample, OpId, OpKind, OpRef, WorkerId};
use serde_json::json;

use super::names::OpNames;
use super::{Explanation, SourceText, cycle};

/// The most ops of a finding that are pointed at.
const MARKED: usize = 4;

/// Puts a finding in the names that the program's author gave its ops.
pub fn explain(finding: &Finding, graph: &Graph<'_>, source: Option<&SourceText<'_>>) -> Explanation {
    let names = OpNames { program: graph.program(), source };
    let kind = finding.kind();
    let explanation = match finding {
        Finding::Deadlock(deadlock) => {
            let culprits = deadlock.culprits(names.program);
            let explanation = match deadlock {
                Deadlock::Cycle(links) => cycle::explain(links, &culprits, names),
                _ => no_partner(kind, deadlock.ops()[0], culprits[0], graph, names),
            };
            explanation.field("culprits", json!(culprits))
        }
        Finding::CollectiveMismatch(one, other) => mismatch(kind, [*one, *other], graph, names, |op| {
            let root = op.root().map(|root| format!(" with root {root}")).unwrap_or_default();
            ("call", format!("{}{root}", op.kind().name()))
        }),
        Finding::SizeMismatch(one, other) => {
            mismatch(kind, [*one, *other], graph, names, |op| (verb(op), format!("{} bytes", op.bytes().0)))
                .field("bytes", json!([names.op(*one).bytes(), names.op(*other).bytes()]))
        }
        Finding::WrongMessage(one, other) => mismatch(kind, [*one, *other], graph, names, |op| {
            (verb(op), op.data().map(|data| format!("`{data}`")).unwrap_or_default())
        }),
        Finding::DataRace { buffer, first, second } => race(kind, *buffer, [*first, *second], names),
        Finding::Unreceived(send) => {
            Explanation::new(kind, format!("{} is buffered and never received", names.name_on_worker(*send)))
                .mark(*send, "has no partner")
        }
        Finding::Incomplete { message, ops } => {
            ops.iter().take(MARKED).fold(Explanation::new(kind, message), |explanation, op| explanation.mark(*op, ""))
        }
        Finding::OutOfMemory { worker, peak, limit } => out_of_memory(kind, *worker, peak, *limit),
        _ => Explanation::new(kind, "the schedule is unsafe"),
    };
    if explanation.fields.contains_key("cycle") {
        return explanation;
    }
    explanation.field("ops", finding.ops().into_iter().map(|op| names.json(op)).collect())
}

fn verb(op: OpRef<'_>) -> &'static str {
    match op.kind() {
        OpKind::Send(_) => "send",
        OpKind::Recv(_) => "expect",
        _ => "bring",
    }
}

fn no_partner(kind: &'static str, id: OpId, absent: WorkerId, graph: &Graph<'_>, names: OpNames<'_>) -> Explanation {
    let op = names.op(id);
    let (what, counterpart) = match op.kind() {
        OpKind::Send(_) => (format!("receives from worker {}", op.worker()), OpKind::Recv(op.worker())),
        OpKind::Recv(_) => (format!("sends to worker {}", op.worker()), OpKind::Send(op.worker())),
        kind => ("collectives".into(), kind),
    };
    let like = |worker, like: OpKind| {
        let is_like =
            move |kind| kind == like || matches!((kind, like), (OpKind::Collective(_), OpKind::Collective(_)));
        names.program.ops_of(worker).filter(move |other| is_like(other.kind()))
    };
    let count = |worker, kind| like(worker, kind).filter(|other| other.comm() == op.comm()).count();
    let headline = format!("{} has no partner", names.name_on_worker(id));
    let mut explanation = Explanation::new(kind, headline).mark(id, "has no partner");
    explanation.steps.push(format!(
        "worker {absent} issues too few {what} on {}: {} of the {} that are needed",
        names.comm(id),
        count(absent, counterpart),
        count(op.worker(), op.kind()),
    ));
    match like(absent, counterpart).find(|other| graph.partner(other.id()).is_none()).map(OpRef::id) {
        Some(unmatched) if unmatched != id => explanation.mark(unmatched, "is on another communicator").note(format!(
            "{} has none either, but it is on {}",
            names.name_on_worker(unmatched),
            names.comm(unmatched)
        )),
        _ => explanation,
    }
}

/// `describe` gives a verb and its object for what an op does.
fn mismatch(
    kind: &'static str,
    ops: [OpId; 2],
    graph: &Graph<'_>,
    names: OpNames<'_>,
    describe: impl Fn(OpRef<'_>) -> (&'static str, String),
) -> Explanation {
    let [first, second] = ops.map(|op| names.name_on_worker(op));
    let mut explanation = Explanation::new(kind, format!("{first} meets {second}"));
    let meeting = graph.meeting(ops[0]);
    let members = if meeting.is_empty() { &ops[..] } else { meeting };
    for op in ops {
        let description = describe(names.op(op));
        let alike = members.iter().map(|op| names.op(*op)).filter(|op| describe(*op) == description);
        let workers: Vec<WorkerId> = alike.map(OpRef::worker).collect();
        let ((verb, object), ending) = (description, if workers.len() == 1 { "s" } else { "" });
        explanation.steps.push(format!("{} {verb}{ending} {object}", name_workers("worker", &workers)));
        explanation = explanation.mark(op, format!("{verb}s {object}"));
    }
    let rule = match (meeting.is_empty(), kind) {
        (true, "wrong_message") => "a channel's k-th send meets its k-th receive: there are no tags",
        (true, _) => "a send and the receive that it meets must have the same size",
        (false, _) => "the k-th collectives on a communicator meet, whatever they are: has a worker skipped one?",
    };
    explanation.note(rule)
}

fn race(kind: &'static str, buffer: BufferId, ops: [OpId; 2], names: OpNames<'_>) -> Explanation {
    let name = names.program.buffer_name(buffer);
    let touch = |op| format!("{} `{name}`", if names.op(op).writes().contains(&buffer) { "writes" } else { "reads" });
    let [first, second] = ops;
    let headline = format!("nothing orders two uses of buffer `{name}` on worker {}", names.op(first).worker());
    let mut explanation = Explanation::new(kind, headline);
    explanation.steps = ops.map(|op| format!("{} {} on {}", names.name(op), touch(op), names.stream(op))).into();
    let advice = if names.op(first).stream() == names.op(second).stream() {
        "the members of a group run at once: give each a buffer of its own".into()
    } else {
        format!("record an event after {}, and wait for it on {}", names.name(first), names.stream(second))
    };
    explanation.mark(first, touch(first)).mark(second, touch(second)).note(advice).field("buffer", json!(name))
}

fn out_of_memory(kind: &'static str, worker: WorkerId, peak: &MemorySample, limit: Bytes) -> Explanation {
    let total = peak.held.total();
    let headline =
        format!("worker {worker} holds {total} at {}, which is {} over the limit of {limit}", peak.time, total - limit);
    let mut explanation = Explanation::new(kind, headline);
    let parts = peak.held.parts().into_iter().filter(|(_, bytes)| bytes.0 > 0);
    let parts: Vec<String> = parts.map(|(name, bytes)| format!("{bytes} of {}", name.replace('_', " "))).collect();
    explanation.steps.push(parts.join(", "));
    explanation
        .field("worker", json!(worker))
        .field("peak_memory_bytes", json!(total))
        .field("limit_bytes", json!(limit))
}
