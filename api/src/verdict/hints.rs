//! What to add to a verdict: the assumptions that would change it, and what to try.

use debubble_schedules::Transfers;
use debubble_sim::internal::BufferNeed;
use debubble_sim::{Assumptions, Bytes, Deadlock, Finding, OpKind, Program, Queues, Warning};
use serde_json::{Map, Value, json};

use super::placements;
use crate::schedule::Schedule;

/// About what NCCL buffers for one channel, going by its source.
const BUFFER_BETWEEN_NODES: Bytes = Bytes(2 << 20);
const BUFFER_ON_NVLINK: Bytes = Bytes(64 << 20);

/// What there is to add to the explanation of the first deadlock, or else of the first finding.
#[derive(Default)]
pub(super) struct Hints {
    pub notes: Vec<String>,
    pub fields: Map<String, Value>,
}

/// The options that give these assumptions.
pub(super) fn flags(assumptions: Assumptions) -> String {
    let buffer = assumptions.buffer.map(|size| format!("--buffer {}", size.to_string().replace(' ', "")));
    let queues = match assumptions.queues {
        Queues::One => Some("--one-queue"),
        Queues::Serial => Some("--serial"),
        _ => None,
    };
    let flags: Vec<&str> =
        [buffer.as_deref(), assumptions.cold.then_some("--cold"), queues].into_iter().flatten().collect();
    flags.join(" ")
}

/// Whether there may be [`warnings`]. Built-ins stay quiet, and so does a file whose transfers are the
/// ideal ones, which are not the user's own.
pub(super) fn may_warn(schedule: &Schedule) -> bool {
    let is_ideal = schedule.pipeline().is_some_and(|loaded| loaded.lowering.transfers == Transfers::Overlap);
    let mut strictest = Assumptions::default();
    (strictest.cold, strictest.queues) = (true, Queues::Serial);
    let file = schedule.file.as_ref().filter(|_| !is_ideal);
    file.is_some_and(|file| !file.never_hangs.get_or_init(|| strictest.completes(&schedule.program)))
}

/// For a safe schedule: the nearby assumptions under which it would hang.
pub(super) fn warnings(schedule: &Schedule, assumptions: Assumptions) -> Vec<Warning> {
    if !may_warn(schedule) {
        return Vec::new();
    }
    let program = &schedule.program;
    let stricter = assumptions.stricter_that_hang(program).into_iter();
    stricter.map(|other| warn_of_hang(assumptions, other)).chain(warn_of_buffering(program, assumptions)).collect()
}

fn warn_of_hang(given: Assumptions, stricter: Assumptions) -> Warning {
    let (kind, when) = match stricter.queues {
        queues if queues == given.queues => ("hangs_when_cold", "when channels are connected at their first use"),
        _ if stricter.cold != given.cold => {
            ("hangs_when_cold_and_serial", "when channels are cold and kernels cannot share the GPU")
        }
        Queues::One => ("hangs_with_one_queue", "with CUDA_DEVICE_MAX_CONNECTIONS=1"),
        _ => ("hangs_when_serial", "when its kernels cannot share the GPU"),
    };
    Warning::new(kind, format!("it hangs {when}; {} shows where", flags(stricter)))
}

fn warn_of_buffering(program: &Program, assumptions: Assumptions) -> Option<Warning> {
    let mut unbuffered = assumptions;
    let buffer = unbuffered.buffer.take()?;
    let need = (!unbuffered.completes(program)).then(|| unbuffered.buffer_need(program))??;
    let message = format!(
        "it ends only because sends are buffered, and hangs once messages are over {}",
        largest_message_for(buffer, need, program)
    );
    Some(Warning::new("needs_buffering", message))
}

/// The size of the program's messages at which `buffer` is just enough, if all grow alike.
fn largest_message_for(buffer: Bytes, need: BufferNeed, program: &Program) -> Bytes {
    let sends = program.ops().filter(|op| matches!(op.kind(), OpKind::Send(_)));
    let largest = sends.map(|send| send.bytes()).filter(|bytes| *bytes <= need.bytes).max().unwrap_or_default();
    match (u128::from(buffer.0) * u128::from(largest.0)).checked_div(need.bytes.0.into()) {
        Some(bytes) => Bytes(bytes as u64),
        None => buffer / need.messages as u64,
    }
}

/// For an unsafe schedule: what would hide or end its faults.
pub(super) fn of_faults(schedule: &Schedule, assumptions: Assumptions, findings: &[Finding]) -> Hints {
    let program = &schedule.program;
    let has = |is_wanted: fn(&Finding) -> bool| findings.iter().any(is_wanted);
    let has_cycle = has(|finding| matches!(finding, Finding::Deadlock(Deadlock::Cycle(_))));
    let mut hints = Hints::default();
    let mut plain = Assumptions::default();
    plain.buffer = assumptions.buffer;
    if has_cycle && plain != assumptions && plain.completes(program) {
        let mut breaking = assumptions;
        breaking.buffer = None;
        hints.notes.push(match schedule.capture {
            Some(_) if breaking.queues == plain.queues => {
                "it would run to the end if NCCL had connected them before".into()
            }
            _ => format!("without {} it runs to the end", flags(breaking)),
        });
    }
    // A send that has no partner ends in a buffer too, but is no better for it.
    if has_cycle
        && !has(|finding| matches!(finding, Finding::Deadlock(Deadlock::NoPartner { .. })))
        && let Some(need) = assumptions.buffer_need(program)
    {
        add_buffering(&mut hints, need, program, assumptions.buffer);
    }
    if has(|finding| !matches!(finding, Finding::OutOfMemory { .. }))
        && let Some(loaded) = schedule.pipeline().filter(|loaded| placements::has_valid_order(loaded))
    {
        if loaded.is_as_written {
            hints.notes.push("the compute order is correct: `check --fix -o FILE` places the transfers again".into());
        } else if let Some((name, _)) = placements::safe(loaded, assumptions) {
            hints.notes.push(format!("the placement is at fault: --transfers {name} is safe here"));
            hints.fields.insert("safe_transfers".into(), json!(name));
        }
    }
    hints
}

fn add_buffering(hints: &mut Hints, need: BufferNeed, program: &Program, given: Option<Bytes>) {
    let messages = format!("{} undelivered message{}", need.messages, if need.messages == 1 { "" } else { "s" });
    let size = if need.bytes.0 == 0 { String::new() } else { format!(" ({})", need.bytes) };
    hints.notes.push(format!("buffering hides the hang where a channel holds {messages}{size}"));
    let limit = |buffer| largest_message_for(buffer, need, program);
    hints.notes.push(match given {
        Some(buffer) => format!("with this buffer, it deadlocks when a message is larger than {}", limit(buffer)),
        None => format!(
            "with NCCL, it deadlocks when a message is larger than about {} between nodes, or {} on NVLink",
            limit(BUFFER_BETWEEN_NODES),
            limit(BUFFER_ON_NVLINK)
        ),
    });
    let fields = json!({
        "messages": need.messages,
        "buffer_bytes": need.bytes,
        "bites_above_message_bytes": limit(given.unwrap_or(BUFFER_BETWEEN_NODES)),
    });
    hints.fields.insert("hidden_by_buffering".into(), fields);
}
