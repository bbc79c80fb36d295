//! A deadlock's cycle, in a few lines however long it is.
//!
//! The cycle is cut into legs. A leg starts with an op that waits for its partner, and goes back
//! through the partner's worker to the op that starts the next leg.

use debubble_sim::internal::name_workers;
use debubble_sim::{Link, OpId, OpKind, Reason, WorkerId};
use serde_json::json;

use super::Explanation;
use super::words::Words;

/// The most legs that are spelt out, and the most steps in each.
const SHOWN: usize = 6;

/// The most ops that are pointed at in the file.
const MARKED: usize = 8;

/// One or more links, told as one.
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

pub(super) fn explain(links: &[Link], culprits: &[WorkerId], words: Words<'_>) -> Explanation {
    let legs: Vec<Vec<Step>> = links.chunk_by(|_, next| !next.is_meeting()).map(|leg| condense(leg, words)).collect();
    let verb = if culprits.len() == 1 { "waits for itself" } else { "wait for each other" };
    let mut explanation = Explanation::new("deadlock", format!("{} {verb}", name_workers("worker", culprits)));
    explanation.steps = abridge(&legs, |leg| tell_leg(leg, words), |count| format!("... {count} more like these ..."));
    let is_written = |step: &&Step| words.source.is_some_and(|source| source.text_of(step.op).is_some());
    for step in legs.iter().flatten().filter(is_written).take(MARKED) {
        let verb = if is_line(step.reason) || step.reason == Reason::Host { "is behind" } else { "waits for" };
        explanation = explanation.mark(step.op, format!("{verb} {}", words.name(step.waits_for)));
    }
    let cycle = legs.iter().flatten().map(
        |step| json!({"op": words.json(step.op), "waits_for": words.json(step.waits_for), "reason": rule(step.reason)}),
    );
    explanation.field("cycle", cycle.collect())
}

/// Whether ops wait in line for this reason, so that a run of such links can be told as one.
fn is_line(reason: Reason) -> bool {
    matches!(reason, Reason::Stream | Reason::Communicator | Reason::Queue | Reason::Channel)
}

/// The first few and the last, with a word on how many are left out.
fn abridge<T>(items: &[T], tell: impl Fn(&T) -> String, gap: impl Fn(usize) -> String) -> Vec<String> {
    match items {
        [.., last] if items.len() > SHOWN => {
            items[..SHOWN - 2].iter().map(&tell).chain([gap(items.len() - SHOWN + 1), tell(last)]).collect()
        }
        _ => items.iter().map(tell).collect(),
    }
}

/// Passes over records and waits, and joins the links that go down one stream.
fn condense(leg: &[Link], words: Words<'_>) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for link in leg {
        let op = words.op(link.op);
        let wait = (link.reason == Reason::Event && op.kind() == OpKind::Wait).then_some(link.op);
        let is_plumbing = matches!(op.kind(), OpKind::Record | OpKind::Wait) && op.name().is_none();
        match steps.last_mut() {
            Some(last) if is_plumbing => {
                last.waits_for = link.waits_for;
                if last.reason == Reason::Stream || matches!(link.reason, Reason::Host | Reason::Queue) {
                    (last.reason, last.wait) = (link.reason, wait);
                }
            }
            _ => steps.push(Step { op: link.op, waits_for: link.waits_for, reason: link.reason, wait, between: 0 }),
        }
    }
    for step in steps.iter_mut().filter(|step| step.reason == Reason::Stream) {
        let [op, other] = [step.op, step.waits_for].map(|op| words.op(op));
        if op.kind().communicates() && other.kind().communicates() && op.comm() == other.comm() {
            step.reason = Reason::Communicator;
        }
    }
    steps.dedup_by(|next, last| {
        let joins = is_line(next.reason) && next.reason == last.reason;
        if joins {
            (last.waits_for, last.between) = (next.waits_for, last.between + 1);
        }
        joins
    });
    steps
}

fn tell_leg(leg: &[Step], words: Words<'_>) -> String {
    let steps = abridge(leg, |step| tell(step, words), |count| format!("leads in {count} steps to an op"));
    format!("worker {}: {} {}", words.op(leg[0].op).worker(), words.name(leg[0].op), steps.join(", which "))
}

fn tell(step: &Step, words: Words<'_>) -> String {
    let (other, worker) = (words.name(step.waits_for), words.op(step.waits_for).worker());
    let behind = match step.between {
        0 => format!("is behind {other}"),
        between => format!("is {} ops behind {other}", between + 1),
    };
    match step.reason {
        Reason::Stream => format!("{behind} on worker {worker}'s {}", words.stream(step.op)),
        Reason::Communicator => format!("{behind} on worker {worker}'s {}", words.comm(step.op)),
        Reason::Queue => format!("{behind} in worker {worker}'s single queue"),
        Reason::Channel => format!("{behind} on the same channel"),
        Reason::Host => format!("worker {worker}'s host does not issue until {other} returns"),
        Reason::Event => match step.wait.and_then(|wait| written_event(wait, words)) {
            Some(event) => format!("waits for {other} through event `{event}`"),
            None => format!("waits for {other}"),
        },
        Reason::Drain => format!("waits for {other} to end"),
        Reason::Group if words.op(step.op).kind() == OpKind::Group => format!("does not end before its member {other}"),
        Reason::Group => format!("is posted with {other}"),
        Reason::BufferSpace => format!("finds the buffer full and waits for {other}"),
        Reason::Connect(_) => format!("blocks the host until the cold channel is connected by {other}"),
        _ if other == words.name(step.op) => format!("waits for worker {worker}'s {other}"),
        _ => format!("waits for {other}"),
    }
}

/// The event of a wait, if the user wrote its name. A pipeline's events are ours, and would mean nothing.
fn written_event<'a>(wait: OpId, words: Words<'a>) -> Option<&'a str> {
    let event = words.program.event_name(words.op(wait).event()?);
    words.source?.text_of(wait)?.contains(&format!("\"{event}\"")).then_some(event)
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
