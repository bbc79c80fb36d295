//! What a panel shows, in whatever format: its workers, their tracks, and the colours.

mod colour;
mod differences;
mod findings;
mod identical;
mod stall;
mod tracks;

use std::ops::Range;

use debubble_sim::{Bytes, Idle, MemorySample, Nanos, OpKind, OpRef, Program, Timeline, WorkerId};

pub(super) use colour::{BoxPart, Colour, Hue, Palette};
use differences::Baseline;
use findings::ShownFinding;
use identical::Identical;
pub(super) use stall::{Stall, Stuck};
pub(super) use tracks::{Item, Track, TrackKind};

use super::text::{percent, shortened};
use super::{Panel, Picture, words};

pub(super) struct Scene<'a> {
    pub title: String,
    pub timeline: &'a Timeline<'a>,
    pub program: &'a Program,
    /// The chosen workers, in rising order.
    pub workers: Vec<WorkerId>,
    pub time: Range<Nanos>,
    /// `None` if every op ended.
    pub stall: Option<Stall>,
    /// The first findings, and how many there are in all.
    pub findings: Vec<ShownFinding>,
    pub finding_count: usize,
    pub baseline: Option<Baseline<'a>>,
    pub has_only_compute: bool,
    /// Empty until [`Self::find_identical`] is called.
    pub identical: Identical,
    /// Each worker's number among its replicas. Empty if there are none.
    replica_numbers: Vec<u32>,
    /// Whether the workers hold different stages.
    is_pipeline: bool,
    /// Whether the picture has other panels, of other schedules.
    is_compared: bool,
    /// Whether there is more than one microbatch, so that their numbers tell boxes apart.
    is_numbered: bool,
}

impl Picture<'_> {
    pub(super) fn scenes(&self) -> Vec<Scene<'_>> {
        let time = self.shown_time();
        self.panels.iter().map(|panel| Scene::new(self, panel, time.clone())).collect()
    }
}

impl<'a> Scene<'a> {
    fn new(picture: &Picture<'a>, panel: &Panel<'a>, time: Range<Nanos>) -> Self {
        let (timeline, program) = (panel.timeline, panel.timeline.program());
        let workers: Vec<WorkerId> = program.workers().filter(|worker| picture.is_chosen(*worker)).collect();
        let baseline = panel.baseline.and_then(|index| {
            let other =
                picture.panels.get(index).filter(|other| other.timeline.program().op_count() == program.op_count())?;
            Some(Baseline { panel: index, title: shortened(&other.title, 80), timeline: other.timeline })
        });
        let (replica_numbers, is_pipeline) = identical::replica_numbers(program);
        Self {
            title: shortened(&panel.title, 80),
            timeline,
            program,
            stall: (!timeline.is_complete()).then(|| Stall::new(panel, &workers)),
            workers,
            time,
            findings: findings::shown(panel),
            finding_count: panel.findings.len(),
            baseline,
            has_only_compute: panel.has_only_compute,
            identical: Identical::default(),
            replica_numbers,
            is_pipeline,
            is_compared: picture.panels.len() > 1 && picture.panels.iter().all(|panel| panel.baseline.is_none()),
            is_numbered: program.ops().flat_map(OpRef::actions).any(|action| action.microbatch > 0),
        }
    }

    /// The most that any of these workers holds during the whole step.
    pub(super) fn peak_of(&self, workers: impl IntoIterator<Item = WorkerId>) -> Bytes {
        workers.into_iter().map(|worker| self.timeline.peak_memory(worker).held.total()).max().unwrap_or_default()
    }

    /// A step that never ends has no idle time to explain.
    pub(super) fn idle(&self) -> Option<Idle> {
        self.stall.is_none().then(|| self.timeline.idle())
    }

    /// The stall, unless the window ends before it.
    pub(super) fn shown_stall(&self) -> Option<&Stall> {
        self.stall.as_ref().filter(|_| self.timeline.step_time() <= self.time.end)
    }

    /// How the step went, in a few words.
    pub(super) fn outcome(&self, idle: Option<&Idle>) -> String {
        let end = self.timeline.step_time();
        match idle {
            Some(idle) => {
                let all = end * self.program.worker_count() as u64;
                let peak = self.is_compared.then(|| self.peak_of(self.program.workers())).filter(|peak| peak.0 > 0);
                let peak = peak.map(|peak| format!(", peak memory {peak}")).unwrap_or_default();
                format!("step time {end}, bubble {}{peak}", percent(idle.total().total().0, all.0))
            }
            None if end == Nanos::ZERO => "never ends".into(),
            None => format!("never ends: nothing runs after {end}"),
        }
    }

    pub(super) fn is_visible(&self, start: Nanos, end: Nanos) -> bool {
        end > self.time.start && start < self.time.end
    }

    /// A time after the end of the axis for a column of stuck ops, for formats that put everything at some time.
    pub(super) fn stuck_time(&self, column: usize) -> Range<Nanos> {
        let unit = ((self.time.end - self.time.start) / 32).max(Nanos(1));
        let start = self.time.end + unit * (1 + 6 * column as u64);
        start..start + unit * 5
    }

    pub(super) fn stuck_item(&self, stuck: &Stuck) -> Item {
        let Range { start, end } = self.stuck_time(stuck.column);
        Item { op: stuck.op, start, end }
    }

    /// What a worker holds when the window opens, and every change within it.
    pub(super) fn memory(&self, worker: WorkerId) -> impl Iterator<Item = MemorySample> {
        let mut samples = self.timeline.memory(worker).take_while(|sample| sample.time <= self.time.end).peekable();
        std::iter::from_fn(move || {
            let mut sample = samples.next()?;
            while let Some(later) = samples.next_if(|next| next.time < self.time.start) {
                sample = later;
            }
            Some(MemorySample { time: sample.time.max(self.time.start), ..sample })
        })
    }

    /// The text in a part of an op's box.
    pub(super) fn label(&self, op: OpRef<'_>, part: BoxPart) -> String {
        match part.action {
            Some(_) if part.colour.hue == Hue::Update => "U".into(),
            Some(action) if self.is_numbered => action.microbatch.to_string(),
            Some(action) => action.stage.to_string(),
            None if op.kind() == OpKind::Compute && op.name().is_none() => String::new(),
            None => op.name().or(op.data()).map_or_else(|| words::name(op), |name| shortened(name, 60)),
        }
    }

    /// What the number in a box is.
    pub(super) fn numbering(&self) -> &'static str {
        if self.is_numbered { "microbatch" } else { "stage" }
    }
}
