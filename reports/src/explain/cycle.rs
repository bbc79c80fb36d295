//! A deadlock's cycle, in a few lines however long it is.
//!
//! The cycle is cut into segments. A segment starts with an op that waits for its partner, and goes back
//! through the partner's worker to the op that starts the next segment.

use debubble_sim::internal::name_workers;
use debubble_sim::{Link, OpId, OpKind, Reason, WorkerId};
use serde_json::json;

use super::Explanation;
use super::names::OpNames;

/// The most segments that are spelt out, and the most steps in each.
const SHOWN: usize = 6;

/// The most ops that are pointed at in the file.
const MARKED: usize = 8;

/// One or more links, described as one.
#[derive(Clone, Copy)]
struct Step {
    op: OpId,
    waits_for: OpId,
    reason: Reason,
    /// The wait on the way, if there is one.
    wait: Option<OpId>,
    /// The ops in between on a stream.
    between: usize,
}

pub(super) fn explain(links: &[Link], culprits: &[WorkerId], names: OpNames<'_>) -> Explanation {
    let segments: Vec<Vec<Step>> =
        links.chunk_by(|_, next| !next.is_meeting()).map(|segment| condense(segment, names)).collect();
    let verb = if culprits.len() == 1 { "waits for itself" } else { "wait for each other" };
    let mut explanation = Explanation::new("deadlock", format!("{} {verb}", name_workers("worker", culprits)));
    explanation.steps = shorten(
        &segments,
        |segment| describe_segment(segment, names),
        |count| format!("... {count} more like these ..."),
    );
    let is_written = |step: &&Step| names.source.is_some_and(|source| source.text_of(step.op).is_some());
    for step in segments.iter().flatten().filter(is_written).take(MARKED) {
        let verb = if is_queue_order(step.reason) || step.reason == Reason::Host { "is behind" } else { "waits for" };
        explanation = explanation.mark(step.op, format!("{verb} {}", names.name(step.waits_for)));
    }
    let cycle = segments.iter().flatten().map(
        |step| json!({"op": names.json(step.op), "waits_for": names.json(step.waits_for), "reason": rule(step.reason)}),
    );
    explanation.field("cycle", cycle.collect())
}

/// Whether ops wait in a queue for this reason, so that a run of such links can be described as one.
fn is_queue_order(reason: Reason) -> bool {
    matches!(reason, Reason::Stream | Reason::Communicator | Reason::Queue | Reason::Channel)
}

/// The first few and the last, with a word on how many are left out.
fn shorten<T>(items: &[T], describe: impl Fn(&T) -> String, gap: impl Fn(usize) -> String) -> Vec<String> {
    match items {
        [.., last] if items.len() > SHOWN => {
            items[..SHOWN - 2].iter().map(&describe).chain([gap(items.len() - SHOWN + 1), describe(last)]).collect()
        }
        _ => items.iter().map(describe).collect(),
    }
}

/// Passes over records and waits, and joins the links that go down one stream.
fn condense(segment: &[Link], names: OpNames<'_>) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for link in segment {
        let op = names.op(link.op);
        let wait = (link.reason == Reason::Event && op.kind() == OpKind::Wait).then_some(link.op);
        let is_unnamed_event = matches!(op.kind(), OpKind::Record | OpKind::Wait) && op.name().is_none();
        match steps.last_mut() {
            Some(last) if is_unnamed_event => {
                last.waits_for = link.waits_for;
                if last.reason == Reason::Stream || matches!(link.reason, Reason::Host | Reason::Queue) {
                    (last.reason, last.wait) = (link.reason, wait);
                }
            }
            _ => steps.push(Step { op: link.op, waits_for: link.waits_for, reason: link.reason, wait, between: 0 }),
        }
    }
    for step in steps.iter_mut().filter(|step| step.reason == Reason::Stream) {
        let [op, other] = [step.op, step.waits_for].map(|op| names.op(op));
        if op.kind().communicates() && other.kind().communicates() && op.comm() == other.comm() {
            step.reason = Reason::Communicator;
        }
    }
    steps.dedup_by(|next, last| {
        let joins = is_queue_order(next.reason) && next.reason == last.reason;
        if joins {
            (last.waits_for, last.between) = (next.waits_for, last.between + 1);
        }
        joins
    });
    steps
}

fn describe_segment(segment: &[Step], names: OpNames<'_>) -> String {
    let steps = shorten(segment, |step| describe_step(step, names), |count| format!("leads in {count} steps to an op"));
    format!("worker {}: {} {}", names.op(segment[0].op).worker(), names.name(segment[0].op), steps.join(", which "))
}

fn describe_step(step: &Step, names: OpNames<'_>) -> String {
    let (other, worker) = (names.name(step.waits_for), names.op(step.waits_for).worker());
    let behind = match step.between {
        0 => format!("is behind {other}"),
        between => format!("is {} ops behind {other}", between + 1),
    };
    match step.reason {
        Reason::Stream => format!("{behind} on worker {worker}'s {}", names.stream(step.op)),
        Reason::Communicator => format!("{behind} on worker {worker}'s {}", names.comm(step.op)),
        Reason::Queue => format!("{behind} in worker {worker}'s single queue"),
        Reason::Channel => format!("{behind} on the same channel"),
        Reason::Host => format!("worker {worker}'s host does not issue until {other} returns"),
        Reason::Event => match step.wait.and_then(|wait| written_event(wait, names)) {
            Some(event) => format!("waits for {other} through event `{event}`"),
            None => format!("waits for {other}"),
        },
        Reason::Drain => format!("waits for {other} to end"),
        Reason::Group if names.op(step.op).kind() == OpKind::Group => format!("does not end before its member {other}"),
        Reason::Group => format!("is posted with {other}"),
        Reason::BufferSpace => format!("finds the buffer full and waits for {other}"),
        Reason::Connect(_) => format!("blocks the host until the cold channel is connected by {other}"),
        _ if other == names.name(step.op) => format!("waits for worker {worker}'s {other}"),
        _ => format!("waits for {other}"),
    }
}

/// The event of a wait, if the user wrote its name. A pipeline's events are ours, and would mean nothing.
fn written_event<'a>(wait: OpId, names: OpNames<'a>) -> Option<&'a str> {
    let event = names.program.event_name(names.op(wait).event()?);
    names
        .source
        .filter(|source| !source.is_captured())?
        .text_of(wait)?
        .contains(&format!("\"{event}\""))
        .then_some(event)
}

fn rule(reason: Reason) -> &'static str {
    match reason {
        Reason::Host => "host",
        Reason::Stream => "stream",
        Reason::Communicator => "communicator",
        Reason::Queue => "queue",
        Reason::Event => "event",
        Reason::Drain => "sync",
        Reason::Group => "group",
        Reason::Channel => "channel",
        Reason::BufferSpace => "buffer",
        Reason::Connect(_) => "connect",
        _ => "partner",
    }
}
