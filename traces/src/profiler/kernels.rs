//! The device's work, in the order of its launches.
//!
//! A kernel belongs to the range during which it was launched, on whatever thread: autograd launches
//! the backward's kernels from its own. A launch and its kernel share a `correlation`.

use std::collections::HashSet;
use std::sync::Arc;

use debubble_sim::Nanos;

use super::events::{Call, Events, Group, Interval, covers, union};

pub(super) struct Kernel {
    pub launched: f64,
    pub ran: Interval,
    pub stream: u64,
    /// If it communicates.
    pub call: Option<Box<Call>>,
    /// Whether it sends to or receives from another stage of a pipeline.
    pub is_message: bool,
}

pub(crate) fn nanos(micros: f64) -> Nanos {
    Nanos::from_seconds(micros / 1e6)
}

/// The kernels whose launch is in the trace.
pub(super) fn on_gpu(events: &mut Events) -> Vec<Kernel> {
    // They come nearly in order, so a sorted list misses the cache less than a hash table.
    let mut launches = std::mem::take(&mut events.launches);
    launches.sort_by_key(|(correlation, _)| *correlation);
    let launch_of = |wanted: i64| {
        let up_to_it = &launches[..launches.partition_point(|(correlation, _)| *correlation <= wanted)];
        up_to_it.last().filter(|(correlation, _)| *correlation == wanted).map(|(_, time)| *time)
    };
    events.calls.sort_by(|(a, _), (b, _)| a.start.total_cmp(&b.start));
    let kernels = std::mem::take(&mut events.device_work).into_iter().filter_map(|mut work| {
        let launched = launch_of(work.correlation)?;
        work.call.iter_mut().for_each(|call| complete(call, launched, events));
        Some(Kernel { launched, ran: work.ran, stream: work.stream, call: work.call, is_message: false })
    });
    in_order(kernels.collect(), &events.autograd)
}

/// For a job without GPUs: PyTorch's operators and gloo's calls, each as a kernel that starts when it is launched.
pub(super) fn on_cpu(events: &mut Events, ranges: Vec<Interval>) -> Vec<Kernel> {
    let work = if events.cpu_ops.is_empty() { ranges } else { union(std::mem::take(&mut events.cpu_ops)) };
    let calls = events.gloo_calls.drain(..).map(|(ran, call)| (ran, Some(Box::new(call))));
    let all = work.into_iter().map(|ran| (ran, None)).chain(calls);
    let kernel = |(ran, call): (Interval, _)| Kernel { launched: ran.start, ran, stream: 0, call, is_message: false };
    in_order(all.map(kernel).collect(), &events.autograd)
}

/// Adds what the host's ranges say of a kernel's call. A batch's kernel is launched after the ranges of its members.
fn complete(call: &mut Call, launched: f64, events: &Events) {
    const LOOKED_AT: usize = 4;
    let begun = &events.calls[..events.calls.partition_point(|(range, _)| range.start <= launched)];
    let latest = || begun.iter().rev().take(LOOKED_AT);
    for (_, around) in latest().filter(|(range, _)| launched <= range.end) {
        if !around.operation.is_empty() && around.operation != "coalesced" && call.group.is_none() {
            call.operation.clone_from(&around.operation);
        }
        call.group = call.group.take().or_else(|| around.group.clone());
        (call.sequence, call.elements) = (call.sequence.or(around.sequence), call.elements.or(around.elements));
    }
    if call.group.is_none() && call.is_point_to_point() {
        call.group = latest().filter(|(_, call)| call.is_point_to_point()).find_map(|(_, call)| call.group.clone());
    }
    let listed = |group: &Arc<Group>| events.groups.get(&group.name).cloned();
    call.group = call.group.as_ref().and_then(listed);
}

/// Sends and receives that autograd launches belong to a layer, as in context parallelism, and so do the rest of their
/// group. All others are a pipeline's.
fn in_order(mut kernels: Vec<Kernel>, autograd: &[Interval]) -> Vec<Kernel> {
    kernels.sort_by(|a, b| a.launched.total_cmp(&b.launched));
    let channel = |kernel: &Kernel| {
        let call = kernel.call.as_ref().filter(|call| call.is_point_to_point())?;
        Some(call.group.as_ref().map(|group| group.name.clone()).ok_or(kernel.stream))
    };
    let within_layers: HashSet<_> =
        kernels.iter().filter(|kernel| covers(autograd, kernel.launched)).filter_map(channel).collect();
    for kernel in &mut kernels {
        kernel.is_message = channel(kernel).is_some_and(|channel| !within_layers.contains(&channel));
    }
    kernels
}

/// Those that were launched during a range of the host.
pub(super) fn launched_in(kernels: &[Kernel], host: Interval) -> &[Kernel] {
    let before = |time: f64| kernels.partition_point(|kernel| kernel.launched < time);
    &kernels[before(host.start)..before(host.end.max(host.start))]
}

/// How long these kernels kept the device busy, and the time from the first's start to the last's end.
///
/// An NCCL kernel's duration includes waiting for its peers. So it counts only where it stands between
/// two other kernels, as a tensor-parallel collective does, and not as a pipeline's message.
pub(super) fn busy_and_span(mut own: &[Kernel]) -> (Nanos, Nanos) {
    while let [Kernel { call: Some(_), .. }, rest @ ..] | [rest @ .., Kernel { call: Some(_), .. }] = own {
        own = rest;
    }
    let computing = || own.iter().filter(|kernel| kernel.call.is_none()).map(|kernel| kernel.ran);
    let first = computing().map(|ran| ran.start).fold(f64::INFINITY, f64::min);
    let last = computing().map(|ran| ran.end).fold(f64::NEG_INFINITY, f64::max);
    let intervals = union(own.iter().map(|kernel| kernel.ran).collect());
    let busy = intervals.iter().map(|ran| (ran.end.min(last) - ran.start.max(first)).max(0.0));
    (nanos(busy.sum()), nanos(last - first))
}
