//! One rank's trace, reduced to its passes and its steps.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use debubble_schedules::Work;
use debubble_schedules::internal::Step;
use debubble_sim::{Action, Nanos};

use super::error::TraceError;
use super::events::{Events, union};
pub(crate) use super::events::{Group, Interval};
use super::kernels::{self, Kernel, launched_in, nanos};
use super::passes::{self, Label, Passes, Source};
use super::segments::{self, Communication, Segment};

/// One rank's PyTorch profiler trace.
#[derive(Clone, Debug)]
pub struct Trace {
    pub(crate) rank: Option<u32>,
    pub(crate) world_size: Option<u32>,
    pub(crate) host: Option<String>,
    pub(crate) gpu: Option<String>,
    pub(crate) has_subgroups: bool,
    /// The ranks of its pipeline from first to last, if a process group tells.
    pub(crate) pipeline: Option<Vec<u32>>,
    /// The ranks that it sends to or receives from, as far as it says.
    pub(crate) neighbours: BTreeSet<u32>,
    /// If not, the times are the host's.
    pub(crate) has_kernels: bool,
    pub(crate) source: Source,
    /// In the order of their starts. None lies inside another.
    pub(crate) ranges: Vec<Range>,
    pub(crate) steps: Vec<TracedStep>,
    /// The first annotation that begins with `PP:` and is no action, or has no times.
    pub(crate) unknown: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub label: Label,
    /// How long the host was in it.
    pub host: Nanos,
    /// How long its kernels kept the device busy.
    pub busy: Nanos,
    /// From the start of its first kernel to the end of its last.
    pub span: Nanos,
}

#[derive(Clone, Debug)]
pub(crate) struct TracedStep {
    /// The number and the range of its `ProfilerStep`.
    pub marker: Option<(u64, Interval)>,
    /// Its part of [`Trace::ranges`].
    pub ranges: std::ops::Range<usize>,
    /// Whether the time since the step before it is part of it. Without markers, annotated steps may lie far apart.
    pub follows_the_last: bool,
    pub segments: Vec<Segment>,
    /// In the order of their launches.
    pub communication: Vec<Communication>,
}

impl TracedStep {
    /// When its last compute or collective ends.
    pub(crate) fn end(&self) -> f64 {
        let collectives =
            self.communication.iter().filter(|communication| !communication.is_message && !communication.outlasts_step);
        let ends =
            collectives.map(|collective| collective.ran.end).chain(self.segments.last().map(|last| last.ran.end));
        ends.fold(f64::NEG_INFINITY, f64::max)
    }
}

impl Trace {
    /// Reads what `export_chrome_trace` wrote.
    pub fn parse(text: &str) -> Result<Self, TraceError> {
        Self::new(Events::parse(text)?)
    }

    /// Reads the same as a stream, which must be strict JSON.
    pub fn read(source: &mut dyn Read) -> Result<Self, TraceError> {
        Self::new(Events::read(source)?)
    }

    fn new(mut events: Events) -> Result<Self, TraceError> {
        events.autograd = union(std::mem::take(&mut events.autograd));
        events.optimizer = union(std::mem::take(&mut events.optimizer));
        events.markers.sort_by(|(_, a), (_, b)| a.start.total_cmp(&b.start));
        events.markers.dedup_by(|(_, next), (_, kept)| (next.start + next.end) / 2.0 < kept.end);
        let annotated = passes::annotated(&events);
        let mut kernels = kernels::on_gpu(&mut events);
        let has_kernels = !kernels.is_empty();
        if !has_kernels {
            let ranges = annotated.iter().flat_map(|passes| &passes.ranges).filter(|(label, _)| label.computes());
            kernels = kernels::on_cpu(&mut events, ranges.map(|(_, host)| *host).collect());
        }
        let times_kernels = has_kernels || annotated.is_none();
        let passes = annotated.or_else(|| passes::inferred(&events, &kernels)).ok_or(TraceError::NoPasses)?;
        let measure = |(label, host): &(Label, Interval)| {
            let on_host = nanos(host.end - host.start);
            let (busy, span) =
                if times_kernels { kernels::busy_and_span(launched_in(&kernels, *host)) } else { (on_host, on_host) };
            Range { label: *label, host: on_host, busy, span }
        };
        let (pipeline, neighbours) = (pipeline_group(&events, &kernels), neighbours(&events, &kernels));
        let distributed = &events.header.distributed;
        Ok(Self {
            rank: distributed.rank,
            world_size: distributed.world_size,
            has_subgroups: distributed.pg_count.is_some_and(|count| count > 1),
            host: events.header.host,
            gpu: events.header.gpu.filter(|_| has_kernels),
            pipeline,
            neighbours,
            has_kernels,
            source: passes.source,
            ranges: passes.ranges.iter().map(measure).collect(),
            steps: steps(&passes, &kernels),
            unknown: events.unknown,
        })
    }

    /// Its annotations, as the cells of a PyTorch CSV.
    pub(crate) fn cells(&self) -> impl Iterator<Item = (Step, &Range)> {
        self.ranges.iter().filter_map(|range| match range.label {
            Label::Step(step) => Some((step, range)),
            Label::Optimizer => None,
        })
    }

    pub(crate) fn actions(&self) -> impl Iterator<Item = (Action, &Range)> {
        self.cells().filter_map(|(step, range)| match step {
            Step::Compute(Work::Single(action)) => Some((action, range)),
            _ => None,
        })
    }

    pub(crate) fn has_messages(&self) -> bool {
        self.steps.iter().flat_map(|step| &step.communication).any(|communication| communication.is_message)
    }

    /// What it computes in one of its steps, in order.
    pub(crate) fn work_in(&self, step: &TracedStep) -> impl Iterator<Item = Work> {
        self.ranges[step.ranges.clone()].iter().filter_map(|range| range.label.work())
    }

    /// Its steps, less a first or last one with fewer passes than the fullest: profiling may begin or end in the middle of one.
    pub(crate) fn whole_steps(&self) -> Vec<usize> {
        let count = |step: &TracedStep| self.work_in(step).count();
        let (most, last) = (self.steps.iter().map(count).max(), self.steps.len().saturating_sub(1));
        let is_whole = |(place, step): &(usize, &TracedStep)| {
            !step.segments.is_empty() && (Some(count(step)) == most || (0 < *place && *place < last))
        };
        self.steps.iter().enumerate().filter(is_whole).map(|(place, _)| place).collect()
    }

    /// The actions of a whole step, in order.
    pub(crate) fn actions_of_a_step(&self) -> Vec<Action> {
        let fullest = self.steps.iter().rev().max_by_key(|step| self.work_in(step).count());
        fullest.into_iter().flat_map(|step| self.work_in(step)).flat_map(Work::actions).collect()
    }
}

fn steps(passes: &Passes, kernels: &[Kernel]) -> Vec<TracedStep> {
    /// Markers follow each other if the gap is under this share of a step.
    const MARKER_GAP: f64 = 0.02;
    let begun_before = |time: f64| passes.ranges.partition_point(|(_, host)| host.start < time);
    let range_at = |time: f64| {
        let last = begun_before(time.next_up()).checked_sub(1)?;
        let (label, host) = passes.ranges[last];
        (time < host.end && label.computes()).then_some(last)
    };
    let (mut reached, mut last_marker) = (f64::NEG_INFINITY, None);
    let step = |window: &passes::Window| {
        let (segments, communication) = segments::reduce(launched_in(kernels, window.host), range_at, &mut reached);
        let ranges = begun_before(window.host.start)..begun_before(window.host.end);
        let marker = window.marker.map(|(_, marker)| marker);
        let follows_the_last = match (std::mem::replace(&mut last_marker, marker), marker) {
            (Some(last), Some(own)) => own.start - last.end < MARKER_GAP * (own.end - own.start),
            _ => passes.source == Source::Autograd,
        };
        TracedStep { marker: window.marker, follows_the_last, ranges, segments, communication }
    };
    let mut steps: Vec<TracedStep> = passes.windows.iter().map(step).collect();
    for next in 1..steps.len() {
        let Some(begun) = steps[next].segments.iter().find(|segment| segment.busy > 0.0).map(|first| first.ran.start)
        else {
            continue;
        };
        steps[next - 1]
            .communication
            .iter_mut()
            .for_each(|communication| communication.outlasts_step = communication.ran.end > begun);
    }
    steps
}

/// The group that Megatron or a device mesh calls the pipeline's, or else the smallest in which messages go.
fn pipeline_group(events: &Events, kernels: &[Kernel]) -> Option<Vec<u32>> {
    let has_rank = |group: &&Arc<Group>| events.header.distributed.rank.is_some_and(|rank| group.ranks.contains(&rank));
    let is_named =
        |group: &&Arc<Group>| matches!(group.description.as_str(), "PIPELINE_MODEL_PARALLEL_GROUP" | "mesh_pp");
    let used = message_groups(kernels).filter(has_rank).min_by_key(|group| group.ranks.len());
    // The default group also holds the replicas.
    let used = used.filter(|group| Some(group.ranks.len() as u32) != events.header.distributed.world_size);
    let named = events.groups.values().filter(has_rank).find(is_named);
    named
        .filter(|group| group.ranks.len() == 1 || kernels.iter().any(|kernel| kernel.is_message))
        .or(used)
        .map(|group| group.ranks.clone())
}

fn message_groups(kernels: &[Kernel]) -> impl Iterator<Item = &Arc<Group>> {
    kernels.iter().filter(|kernel| kernel.is_message).filter_map(|kernel| kernel.call.as_ref()?.group.as_ref())
}

fn neighbours(events: &Events, kernels: &[Kernel]) -> BTreeSet<u32> {
    let used: BTreeSet<&str> = message_groups(kernels).map(|group| group.name.as_str()).collect();
    let on_device = kernels.iter().filter_map(|kernel| kernel.call.as_deref());
    let calls = events.calls.iter().map(|(_, call)| call).chain(on_device).filter(|call| call.is_point_to_point());
    let peers = calls.filter_map(|call| {
        let name = call.group.as_ref().map(|group| group.name.as_str()).filter(|name| used.contains(name))?;
        events.groups.get(name)?.ranks.get(call.peer? as usize).copied()
    });
    peers.collect()
}
