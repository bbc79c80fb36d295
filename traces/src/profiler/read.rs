//! Reading one rank's trace: its annotated ranges, and the device time that each one launched.
//!
//! A kernel belongs to the range during which it was launched, on whatever thread: autograd launches
//! the backward's kernels from its own. A launch and its kernel share a `correlation`.

use std::borrow::Cow;

use debubble_schedules::internal::Step;
use debubble_sim::internal::limits;
use debubble_sim::{Action, ActionKind, JsonError, Nanos};
use serde::Deserialize;

use super::TraceError;

/// One rank's PyTorch profiler trace, reduced to its pipeline actions.
#[derive(Clone, Debug)]
pub struct Trace {
    pub(super) rank: Option<u32>,
    pub(super) world_size: Option<u32>,
    pub(super) has_subgroups: bool,
    pub(super) gpu: Option<String>,
    /// If not, the ranges' times are the host's.
    pub(super) has_kernels: bool,
    /// If not, every action says stage 0, and the rank has to tell.
    pub(super) names_stages: bool,
    /// In the order of their starts. None lies inside another.
    pub(super) ranges: Vec<Range>,
    /// The first annotation that begins with `PP:` and is no action, or has no times.
    pub(super) unknown: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    Step(Step),
    Optimizer,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Range {
    pub label: Label,
    /// How long the host was in it.
    pub host: Nanos,
    /// How long its kernels kept the device busy.
    pub busy: Nanos,
    /// From the start of its first kernel to the end of its last.
    pub span: Nanos,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a PyTorch profiler trace, which is an object with `traceEvents`")]
struct TraceJson<'a> {
    #[serde(borrow)]
    trace_events: Option<Vec<Event<'a>>>,
    #[serde(default)]
    distributed_info: Distributed,
    #[serde(default)]
    device_properties: Vec<Device>,
}

#[derive(Default, Deserialize)]
struct Distributed {
    rank: Option<u32>,
    world_size: Option<u32>,
    pg_count: Option<u32>,
}

#[derive(Deserialize)]
struct Device {
    name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow)]
    ph: Cow<'a, str>,
    #[serde(borrow)]
    cat: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    /// In microseconds, as is `dur`.
    ts: Option<f64>,
    dur: Option<f64>,
    args: Option<EventArgs>,
}

#[derive(Clone, Copy, Deserialize)]
struct EventArgs {
    correlation: Option<i64>,
}

/// A stretch of time in microseconds.
#[derive(Clone, Copy)]
struct Interval {
    start: f64,
    end: f64,
}

struct Kernel {
    launched: f64,
    ran: Interval,
    is_nccl: bool,
}

impl Event<'_> {
    fn interval(&self) -> Option<Interval> {
        let (start, duration) = self.ts.zip(self.dur).filter(|(_, duration)| self.ph == "X" && *duration >= 0.0)?;
        Some(Interval { start, end: start + duration })
    }

    fn correlation(&self) -> Option<i64> {
        self.args?.correlation
    }

    /// The capitalised categories are those of PyTorch 1.
    fn is_launch(&self) -> bool {
        matches!(&*self.cat, "cuda_runtime" | "cuda_driver" | "Runtime")
    }

    fn is_device_work(&self) -> bool {
        matches!(&*self.cat, "kernel" | "gpu_memcpy" | "gpu_memset" | "Kernel" | "Memcpy" | "Memset")
    }
}

impl Trace {
    /// Reads what `export_chrome_trace` wrote. It must have actions annotated as PyTorch's pipeline runtime
    /// does, `PP:2F5`, or as its GPipe does, `Forward 5` and `Backward 5`.
    pub fn parse(text: &str) -> Result<Self, TraceError> {
        // The trace format also allows the list of events alone.
        let file: TraceJson<'_> = if text.trim_start().starts_with('[') {
            TraceJson { trace_events: JsonError::parse(text, text)?, ..TraceJson::default() }
        } else {
            JsonError::parse(text, text)?
        };
        let events = file.trace_events.ok_or(TraceError::NotATrace)?;
        if let Some(event) = events.iter().find(|event| event.dur > Some(limits::TOTAL_TIME.as_seconds() * 1e6)) {
            return Err(TraceError::TooLong(event.name.to_string()));
        }
        let on_host = || events.iter().filter(|event| event.cat != "gpu_user_annotation" && !event.is_device_work());
        let annotated = |read: fn(&str) -> Option<Step>| {
            let label = |name: &str| match read(name) {
                Some(step) => Some(Label::Step(step)),
                None => name.starts_with("Optimizer.step#").then_some(Label::Optimizer),
            };
            let found: Vec<_> = on_host().filter_map(|event| Some((label(&event.name)?, event.interval()?))).collect();
            found.iter().any(|(label, _)| matches!(label, Label::Step(Step::Compute(_)))).then_some(found)
        };
        let with_stages = annotated(runtime_step);
        let names_stages = with_stages.is_some();
        let annotations = with_stages.or_else(|| annotated(gpipe_step)).ok_or(TraceError::NotAnnotated)?;

        let kernels = kernels(&events);
        let unknown = on_host().find(|event| {
            annotation(&event.name).is_some() && runtime_step(&event.name).and(event.interval()).is_none()
        });
        Ok(Self {
            rank: file.distributed_info.rank,
            world_size: file.distributed_info.world_size,
            has_subgroups: file.distributed_info.pg_count.is_some_and(|count| count > 1),
            gpu: file.device_properties.into_iter().find_map(|device| device.name).filter(|_| !kernels.is_empty()),
            has_kernels: !kernels.is_empty(),
            names_stages,
            ranges: outermost(annotations).into_iter().map(|(label, host)| measure(label, host, &kernels)).collect(),
            unknown: unknown.map(|event| event.name.to_string()),
        })
    }
}

/// What follows `PP:`.
fn annotation(name: &str) -> Option<&str> {
    name.split_once(':').filter(|(mark, _)| mark.trim().eq_ignore_ascii_case("PP")).map(|(_, step)| step.trim())
}

fn runtime_step(name: &str) -> Option<Step> {
    annotation(name)?.parse().ok()
}

fn gpipe_step(name: &str) -> Option<Step> {
    let (kind, microbatch) = match name.trim().split_once(' ')? {
        (kind, microbatch) if kind.eq_ignore_ascii_case("forward") => (ActionKind::Forward, microbatch),
        (kind, microbatch) if kind.eq_ignore_ascii_case("backward") => (ActionKind::Backward, microbatch),
        _ => return None,
    };
    Some(Step::Compute(Action::new(kind, 0, microbatch.parse().ok()?).into()))
}

fn outermost(mut annotations: Vec<(Label, Interval)>) -> Vec<(Label, Interval)> {
    annotations.sort_by(|(_, a), (_, b)| a.start.total_cmp(&b.start).then(b.end.total_cmp(&a.end)));
    // By its middle, since rounding can make one range seem to start before the last has ended.
    annotations.dedup_by(|(_, next), (_, kept)| (next.start + next.end) / 2.0 < kept.end);
    annotations
}

/// The device's work, in the order of its launches.
fn kernels(events: &[Event<'_>]) -> Vec<Kernel> {
    let launches = events.iter().filter(|event| event.is_launch());
    // They come nearly in order, so a sorted list misses the cache less than a hash table.
    let mut launches: Vec<(i64, f64)> = launches.filter_map(|event| event.correlation().zip(event.ts)).collect();
    launches.sort_by_key(|(correlation, _)| *correlation);
    let launch_of = |wanted: i64| {
        let up_to_it = &launches[..launches.partition_point(|(correlation, _)| *correlation <= wanted)];
        up_to_it.last().filter(|(correlation, _)| *correlation == wanted).map(|(_, time)| *time)
    };
    let kernel = |event: &Event<'_>| {
        let is_nccl = event.name.contains("nccl") || event.name.contains("rccl");
        Some(Kernel { launched: launch_of(event.correlation()?)?, ran: event.interval()?, is_nccl })
    };
    let mut kernels: Vec<Kernel> = events.iter().filter(|event| event.is_device_work()).filter_map(kernel).collect();
    kernels.sort_by(|a, b| a.launched.total_cmp(&b.launched));
    kernels
}

fn nanos(micros: f64) -> Nanos {
    Nanos::from_seconds(micros / 1e6)
}

/// An NCCL kernel's duration includes waiting for its peers. So it counts only where it stands between
/// two other kernels of the range, as a tensor-parallel collective does, and not as a pipeline's message.
fn measure(label: Label, host: Interval, kernels: &[Kernel]) -> Range {
    let on_host = nanos(host.end - host.start);
    if kernels.is_empty() {
        return Range { label, host: on_host, busy: on_host, span: on_host };
    }
    let before = |time: f64| kernels.partition_point(|kernel| kernel.launched < time);
    let mut own = &kernels[before(host.start)..before(host.end)];
    while let [Kernel { is_nccl: true, .. }, rest @ ..] | [rest @ .., Kernel { is_nccl: true, .. }] = own {
        own = rest;
    }
    let computing = || own.iter().filter(|kernel| !kernel.is_nccl).map(|kernel| kernel.ran);
    let first = computing().map(|ran| ran.start).fold(f64::INFINITY, f64::min);
    let last = computing().map(|ran| ran.end).fold(f64::NEG_INFINITY, f64::max);

    let mut intervals: Vec<Interval> = own.iter().map(|kernel| kernel.ran).collect();
    intervals.sort_by(|a, b| a.start.total_cmp(&b.start));
    let (mut busy, mut reached) = (0.0, first);
    for Interval { start, end } in intervals {
        busy += (end.min(last) - start.max(reached)).max(0.0);
        reached = reached.max(end);
    }
    Range { label, host: on_host, busy: nanos(busy), span: nanos(last - first) }
}
