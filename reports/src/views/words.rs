//! Ops, times and causes in the reader's words.

use std::cmp::Reverse;

use debubble_sim::{Action, ActionKind, IdleCause, IdleGap, Nanos, OpKind, OpRef, Program};

use super::step::{LargestIdle, StepReport};
use super::text::{percent, shortened};

/// The most characters of a name that a picture keeps.
const NAME_LIMIT: usize = 120;

/// A unit of time, with its length in nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct Unit(pub &'static str, u64);

impl Unit {
    /// The unit in which `time` is a number from 2 to 2,000, or as near to that as there is one.
    pub(super) fn for_time(time: Nanos) -> Self {
        let units = [Self("s", 1_000_000_000), Self("ms", 1_000_000), Self("us", 1_000)];
        units.into_iter().find(|unit| time.0 >= 2 * unit.1).unwrap_or(Self("ns", 1))
    }

    /// `time` as a number of this unit, with every digit.
    pub(super) fn number(self, time: Nanos) -> String {
        let text = format!("{}.{:02$}", time.0 / self.1, time.0 % self.1, self.1.ilog10() as usize);
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}

/// How long something took, and when.
pub(super) fn time_range(start: Nanos, end: Nanos) -> String {
    let unit = Unit::for_time(end);
    format!("{}, from {} to {} {}", end - start, unit.number(start), unit.number(end), unit.0)
}

pub(super) fn name(op: OpRef<'_>) -> String {
    shortened(op, NAME_LIMIT)
}

/// What an op does, beyond its name.
pub(super) fn about(op: OpRef<'_>, program: &Program) -> String {
    let purpose = match op.kind() {
        OpKind::Compute if op.actions().len() > 0 => {
            return op.actions().map(action).collect::<Vec<_>>().join(", overlapped with ");
        }
        OpKind::Send(peer) => format!("send to worker {peer}"),
        OpKind::Recv(peer) => format!("receive from worker {peer}"),
        OpKind::Collective(collective) => {
            format!("{} over {}", collective.name(), shortened(program.comm_name(op.comm()), NAME_LIMIT))
        }
        OpKind::Host => "work on the host".into(),
        kind if kind.is_on_host() => "the host waits".into(),
        kind => format!("{} on stream {}", kind.name(), shortened(program.stream_name(op.stream()), NAME_LIMIT)),
    };
    let size = (op.bytes().0 > 0).then(|| op.bytes().to_string());
    let data = op.data().map(|data| shortened(data, NAME_LIMIT));
    [Some(purpose), size, data].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn action(Action { kind, stage, microbatch }: Action) -> String {
    let work = match kind {
        ActionKind::Forward => "forward",
        ActionKind::BackwardInput => "input gradient",
        ActionKind::BackwardWeight => "weight gradient",
        ActionKind::Update => return format!("update of stage {stage}"),
        _ => "backward",
    };
    format!("{work} of microbatch {microbatch} on stage {stage}")
}

/// A cause in a word or two, and as a phrase.
pub(super) fn cause(cause: IdleCause) -> (&'static str, &'static str) {
    match cause {
        IdleCause::FillAndDrain => ("fill/drain", "filling and draining the pipeline"),
        IdleCause::SlowerStage => ("slower stage", "waiting for a slower stage"),
        IdleCause::Dependency => ("dependency", "waiting for another stage's result in the middle of the step"),
        IdleCause::Transfer => ("transfer", "transfers in flight"),
        IdleCause::Queueing => ("queueing", "transfers stuck behind others on their stream or communicator"),
        IdleCause::Host => ("host", "work on the host"),
        _ => ("overhead", "launch and synchronisation overhead"),
    }
}

/// A line for each cause of a gap, the largest first.
pub(super) fn gap_causes(gap: &IdleGap) -> Vec<String> {
    let mut parts: Vec<_> = gap.causes.parts().filter(|(_, time)| time.0 > 0).collect();
    parts.sort_by_key(|(_, time)| Reverse(*time));
    parts.into_iter().map(|(part, time)| format!("{time}: {}", cause(part).1)).collect()
}

/// The largest cause of idle time and what the step would take without it, unless none is idle.
pub(super) fn why(step: &StepReport) -> Option<String> {
    let total = step.idle.as_ref()?.total;
    let LargestIdle { cause: largest, step_time_without: without } = step.idle.as_ref()?.largest?;
    let share = |part| percent(total[part].0, total.total().0);
    let mut phrase = cause(largest).1.to_owned();
    if largest == IdleCause::SlowerStage {
        let slowest = (0..step.workers.len()).rev().max_by_key(|worker| step.workers[*worker].critical_compute)?;
        phrase += &format!(", on worker {slowest}");
    }
    let remedy = match largest {
        IdleCause::SlowerStage => "With the work spread evenly",
        IdleCause::Transfer => "With instant transfers",
        IdleCause::Queueing => "If none had to queue",
        _ => "Without it",
    };
    let outcome = if without < step.step_time { format!("take {without}") } else { "be no shorter".into() };
    let amount = if total[largest] == total.total() { "All".into() } else { share(largest) + " of" };
    let mut text = format!("{amount} idle time is {phrase}. {remedy} the step would {outcome}.");

    let mut others: Vec<_> =
        total.parts().filter(|(other, time)| *other != largest && time.0 > total.total().0 / 2000).collect();
    others.sort_by_key(|(_, time)| Reverse(*time));
    if !others.is_empty() {
        let others: Vec<_> = others.iter().map(|(other, _)| format!("{} {}", cause(*other).0, share(*other))).collect();
        text += &format!(" The rest: {}.", others.join(", "));
    }
    Some(text)
}
