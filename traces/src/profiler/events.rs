//! The events of one trace that matter, each in a few numbers. All times are microseconds on the rank's own clock.

use std::io::{BufReader, Read};
use std::sync::Arc;

use debubble_schedules::internal::Step;
use debubble_sim::internal::limits;
use debubble_sim::{Action, ActionKind, JsonError};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

use super::error::TraceError;
use super::json::{Args, Event, File, Groups, Header};

/// The most events that are kept of one trace. Each takes up to about 150 bytes.
const EVENT_LIMIT: usize = 50_000_000;

/// A trace under this size is parsed in memory, which is twice as fast.
const HELD_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interval {
    pub start: f64,
    pub end: f64,
}

/// A process group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Group {
    pub name: String,
    pub description: String,
    /// Empty where the trace does not say.
    pub ranks: Vec<u32>,
}

/// What a trace says of a collective, a send or a receive.
#[derive(Clone, Debug, Default)]
pub(crate) struct Call {
    /// In lower case and without underscores, as in `allreduce`.
    pub operation: String,
    pub group: Option<Arc<Group>>,
    pub sequence: Option<u64>,
    pub elements: Option<u64>,
    /// Counted within the group.
    pub peer: Option<u32>,
}

/// A kernel, a copy or a fill.
pub(super) struct DeviceWork {
    pub correlation: i64,
    pub ran: Interval,
    pub stream: u64,
    /// For a kernel of NCCL, what its own name and arguments say.
    pub call: Option<Box<Call>>,
}

#[derive(Default)]
pub(super) struct Events {
    pub header: Header,
    pub groups: IndexMap<String, Arc<Group>>,
    pub device_work: Vec<DeviceWork>,
    /// The `correlation` and the time of each call into CUDA.
    pub launches: Vec<(i64, f64)>,
    /// `PP:2F5` and the like.
    pub staged: Vec<(Step, Interval)>,
    /// `Forward 5` and `Backward 5`, as stage 0.
    pub unstaged: Vec<(Step, Interval)>,
    /// The first annotation that begins with `PP:` and is no action, or has no times.
    pub unknown: Option<String>,
    /// `ProfilerStep#7`.
    pub markers: Vec<(u64, Interval)>,
    pub optimizer: Vec<Interval>,
    pub autograd: Vec<Interval>,
    /// `record_param_comms`, and annotations such as `nccl:all_reduce`.
    pub calls: Vec<(Interval, Call)>,
    /// What stands in for kernels in a job without GPUs.
    pub cpu_ops: Vec<Interval>,
    pub gloo_calls: Vec<(Interval, Call)>,
    count: usize,
    error: Option<TraceError>,
}

impl<'de> Deserialize<'de> for Events {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut events = Self::default();
        events.header = deserializer.deserialize_any(File(&mut |event| events.add(event)))?;
        Ok(events)
    }
}

impl Events {
    pub fn parse(text: &str) -> Result<Self, TraceError> {
        JsonError::parse::<Self>(text, text)?.finish()
    }

    pub fn read(source: &mut dyn Read) -> Result<Self, TraceError> {
        let failed = |error: &dyn ToString| TraceError::Stream(error.to_string());
        let mut start = Vec::new();
        source.take(HELD_BYTES).read_to_end(&mut start).map_err(|error| failed(&error))?;
        let events: serde_json::Result<Self> = match (start.len() as u64) < HELD_BYTES {
            true => serde_json::from_str(str::from_utf8(&start).map_err(|error| failed(&error))?),
            false => serde_json::from_reader(BufReader::with_capacity(1 << 16, start.chain(source))),
        };
        drop(start);
        events.map_err(|error| failed(&error))?.finish()
    }

    fn finish(mut self) -> Result<Self, TraceError> {
        if let Some(error) = self.error.take().or((!self.header.has_events).then_some(TraceError::NotATrace)) {
            return Err(error);
        }
        if self.header.distributed.rank.is_some_and(|rank| rank as usize >= limits::WORKERS) {
            return Err(TraceError::RankTooHigh(limits::WORKERS));
        }
        if let Groups::List(groups) = std::mem::take(&mut self.header.distributed.pg_config) {
            for group in groups {
                let (name, description) = (group.pg_name.text().unwrap_or_default(), group.pg_desc);
                self.groups.insert(name.clone(), Arc::new(Group { name, description, ranks: group.ranks }));
            }
        }
        Ok(self)
    }

    fn add(&mut self, event: &Event<'_>) {
        let longest = limits::TOTAL_TIME.as_seconds() * 1e6;
        if event.dur > Some(longest) || event.ts.is_some_and(|start| start.abs() > longest) {
            self.error.get_or_insert(TraceError::TooLong(event.name.to_string()));
            return;
        }
        if self.count > EVENT_LIMIT {
            self.error.get_or_insert(TraceError::TooManyEvents(EVENT_LIMIT));
            return;
        }
        let times = event.ts.zip(event.dur).filter(|(_, duration)| &*event.ph == "X" && *duration >= 0.0);
        let interval = times.map(|(start, duration)| Interval { start, end: start + duration });
        // The capitalised categories are those of PyTorch 1.
        let is_kept = match &*event.cat {
            "cuda_runtime" | "cuda_driver" | "Runtime" => {
                event.args.correlation.zip(event.ts).map(|launch| self.launches.push(launch))
            }
            "kernel" | "gpu_memcpy" | "gpu_memset" | "Kernel" | "Memcpy" | "Memset" => {
                interval.and_then(|ran| self.add_device_work(event, ran))
            }
            "gpu_user_annotation" | "python_function" => None,
            _ => self.add_range(event, interval),
        };
        self.count += usize::from(is_kept.is_some());
    }

    fn add_device_work(&mut self, event: &Event<'_>, ran: Interval) -> Option<()> {
        let is_nccl = event.name.contains("nccl") || event.name.contains("rccl");
        // As in `ncclDevKernel_AllReduce_Sum_f32_RING_LL(...)`.
        let by_name = || event.name.split(['_', '(']).nth(1).unwrap_or_default();
        let call = is_nccl.then(|| Box::new(self.call(by_name(), &event.args)));
        let stream = event.tid.number().unwrap_or(0);
        self.device_work.push(DeviceWork { correlation: event.args.correlation?, ran, stream, call });
        self.cpu_ops = Vec::new();
        Some(())
    }

    fn add_range(&mut self, event: &Event<'_>, interval: Option<Interval>) -> Option<()> {
        let name = &*event.name;
        if let Some(action) = after_pp(name) {
            let step = action.parse().ok().zip(interval);
            if step.is_none() {
                self.unknown.get_or_insert_with(|| name.into());
            }
            return step.map(|step| self.staged.push(step));
        }
        let interval = interval?;
        if name.starts_with("aten::") {
            self.device_work.is_empty().then(|| self.cpu_ops.push(interval))?;
        } else if name.starts_with("autograd::engine::evaluate_function") {
            self.autograd.push(interval);
        } else if name.starts_with("Optimizer.step#") {
            self.optimizer.push(interval);
        } else if let Some(number) = name.strip_prefix("ProfilerStep#") {
            self.markers.push((number.trim().parse().ok()?, interval));
        } else if let Some(operation) = name.strip_prefix("gloo:") {
            let call = self.call(operation, &event.args);
            self.gloo_calls.push((interval, call));
        } else if let Some(operation) = name.strip_prefix("nccl:").or((name == "record_param_comms").then_some("")) {
            let call = self.call(operation, &event.args);
            self.calls.push((interval, call));
        } else {
            self.unstaged.push((gpipe_step(name)?, interval));
        }
        Some(())
    }

    fn call(&mut self, by_name: &str, args: &Args) -> Call {
        let named = args.operation.text().unwrap_or_else(|| by_name.into());
        let group = args.group.text().map(|name| {
            let group = self.groups.entry(name.clone()).or_insert_with(|| {
                let ranks = args.ranks.text().and_then(|ranks| serde_json::from_str(&ranks).ok()).unwrap_or_default();
                Arc::new(Group { name, description: args.description.text().unwrap_or_default(), ranks })
            });
            Arc::clone(group)
        });
        Call {
            operation: named.split(' ').next().unwrap_or_default().to_lowercase().replace('_', ""),
            group,
            sequence: args.sequence.number(),
            elements: args.elements.number(),
            peer: args.source.number().or(args.destination.number()).and_then(|peer| peer.try_into().ok()),
        }
    }
}

/// What follows `PP:`.
fn after_pp(name: &str) -> Option<&str> {
    name.split_once(':').filter(|(mark, _)| mark.trim().eq_ignore_ascii_case("PP")).map(|(_, step)| step.trim())
}

fn gpipe_step(name: &str) -> Option<Step> {
    let (kind, microbatch) = match name.trim().split_once(' ')? {
        (kind, microbatch) if kind.eq_ignore_ascii_case("forward") => (ActionKind::Forward, microbatch),
        (kind, microbatch) if kind.eq_ignore_ascii_case("backward") => (ActionKind::Backward, microbatch),
        _ => return None,
    };
    Some(Step::Compute(Action::new(kind, 0, microbatch.parse().ok()?).into()))
}

impl Call {
    /// Whether it is a send, a receive or a batch of them, as far as its name tells.
    pub fn is_point_to_point(&self) -> bool {
        matches!(self.operation.as_str(), "send" | "recv" | "sendrecv" | "coalesced")
    }
}

/// Sorts intervals, and joins those that overlap.
pub(super) fn union(mut intervals: Vec<Interval>) -> Vec<Interval> {
    intervals.sort_by(|a, b| a.start.total_cmp(&b.start));
    intervals.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
        overlaps
    });
    intervals
}

/// Whether one of these intervals, which are sorted and apart, holds `time`.
pub(super) fn covers(intervals: &[Interval], time: f64) -> bool {
    intervals[..intervals.partition_point(|interval| interval.start <= time)]
        .last()
        .is_some_and(|last| time <= last.end)
}
