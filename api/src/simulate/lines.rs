//! The details as lines of the text summary.

use debubble_schedules::Transfers;
use debubble_schedules::internal::Layout;
use debubble_sim::internal::Contention;
use debubble_sim::{Assumptions, Bytes, Nanos};

use super::communication::Communication;
use super::details::{Details, HostLoad, SliceReport, StageReport, Throughput};
use crate::schedule::Schedule;

/// A label and its text.
pub(crate) type Line = (&'static str, String);

pub(super) fn lines(details: &Details, step_time: Nanos, schedule: &Schedule, assumptions: Assumptions) -> Vec<Line> {
    let lines = [
        ("actors", details.actors.as_deref().map(actors)),
        ("transfers", details.transfers.map(|name| transfers(name, schedule))),
        ("in PyTorch", in_pytorch(schedule, assumptions)),
        ("communication", details.communication.map(communication)),
        ("slices", details.slices.as_deref().zip(details.slices_option.as_deref()).map(slices)),
        ("buckets", details.buckets.as_deref().map(buckets)),
        ("host", details.host.map(host)),
        ("contention", details.step_time_without_contention.map(|time| contention(&schedule.timing.contention, time))),
        ("stragglers", details.noise.map(|noise| noise.describe(step_time))),
        ("layers", details.layers.as_deref().map(layers)),
        ("a stage", details.stage_costs.as_deref().zip(details.message).map(stage_costs)),
        ("throughput", details.throughput.map(throughput)),
    ];
    lines.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

/// The first few items, and dots for any others.
fn first_few(most: usize, items: impl ExactSizeIterator<Item = String>) -> String {
    let rest = (items.len() > most).then(|| "...".to_owned());
    items.take(most).chain(rest).collect::<Vec<_>>().join(", ")
}

fn actors(names: &[String]) -> String {
    first_few(8, names.iter().enumerate().map(|(worker, name)| format!("{worker} {name}")))
}

fn transfers(name: &str, schedule: &Schedule) -> String {
    let Some(loaded) = schedule.pipeline() else { return name.into() };
    match loaded.lowering.transfers {
        Transfers::Overlap => format!("{name}, the ideal: results leave at once and never hold up compute"),
        Transfers::Blocking | Transfers::Batched => format!("{name}, on the compute stream"),
        transfers => format!("{name}, on {}", loaded.describe_communicators(transfers)),
    }
}

/// This takes a second simulation, so only the text has it.
fn in_pytorch(schedule: &Schedule, assumptions: Assumptions) -> Option<String> {
    let outcome = schedule.step_time_in_pytorch(assumptions)?.map_or("a deadlock".into(), |time| time.to_string());
    let communicators = schedule.pipeline()?.describe_communicators(Transfers::PyTorch);
    Some(format!("{outcome} with --transfers pytorch-2.11, on {communicators}"))
}

fn communication(Communication { hidden, exposed, worker }: Communication) -> String {
    if hidden + exposed == Nanos::ZERO {
        return "takes no time".into();
    }
    let share = 100.0 * hidden.as_seconds() / (hidden + exposed).as_seconds();
    format!("{hidden} hidden ({share:.0}%), {exposed} exposed, on worker {worker}")
}

fn slices((slices, option): (&[SliceReport], &str)) -> String {
    const LONGEST_TEXT: usize = 160;
    let lengths = || slices.iter().map(|slice| slice.tokens);
    match lengths().min().zip(lengths().max()).filter(|_| option.len() > LONGEST_TEXT) {
        Some((least, most)) if least == most => format!("{} of {most} tokens each", slices.len()),
        Some((least, most)) => format!("{} of {least} to {most} tokens; --json lists them", slices.len()),
        None => option.into(),
    }
}

fn buckets(sizes: &[Bytes]) -> String {
    match sizes.len() {
        0 => "none".into(),
        count => format!("{count}: {}", first_few(6, sizes.iter().map(Bytes::to_string))),
    }
}

fn host(HostLoad { launch_time, waiting, is_bottleneck }: HostLoad) -> String {
    let verdict = if is_bottleneck { "the bottleneck" } else { "keeps ahead" };
    format!("{verdict}: launching takes {launch_time}, and the last device waits {waiting} for it")
}

fn contention(contention: &Contention, without: Nanos) -> String {
    let causes = [
        contention.shared_links.as_ref().map(|_| "shared links".into()),
        (contention.slowdown > 1.0).then(|| format!("compute {} times slower under transfers", contention.slowdown)),
    ];
    let causes = causes.into_iter().flatten().collect::<Vec<String>>().join(" and ");
    format!("{causes}; without that, as in an exported program, the step takes {without}")
}

fn layers(layers: &[u32]) -> String {
    let layout = Layout::new(layers.to_vec());
    match layers {
        [first, rest @ ..] if rest.iter().all(|other| other == first) => {
            format!("{}, {first} on each stage", layout.total())
        }
        _ => format!("{}, split {layout}", layout.total()),
    }
}

fn stage_costs((stages, message): (&[StageReport], Bytes)) -> String {
    let range = |name: &str, time: fn(&StageReport) -> Nanos| {
        let (least, most) = (stages.iter().map(time).min()?, stages.iter().map(time).max()?);
        let (least, most) = (least.to_string(), Some(most).filter(|most| *most > Nanos::ZERO)?.to_string());
        Some(if least == most { format!("{name} {most}") } else { format!("{name} {least} to {most}") })
    };
    let parts = [
        range("F", |stage| stage.forward),
        range("B", |stage| stage.backward),
        range("update", |stage| stage.update),
        (message.0 > 0).then(|| format!("a message of {message}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn throughput(Throughput { tokens_per_second, tokens_per_second_per_gpu, gpus }: Throughput) -> String {
    let shared =
        if gpus > 1 { format!(" on {gpus} GPUs, {tokens_per_second_per_gpu:.0} on each") } else { String::new() };
    format!("{tokens_per_second:.0} tokens/s{shared}")
}
