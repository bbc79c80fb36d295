//! What a panel shows, in whatever format: its workers, their tracks, and the colours.

mod paint;
mod stall;
mod tracks;

use std::ops::Range;

use debubble_sim::{Idle, MemorySample, Nanos, OpKind, OpRef, Program, Timeline, WorkerId};

pub(super) use paint::{Hue, Paint, Painter, Piece};
pub(super) use stall::{Stall, Stuck};
pub(super) use tracks::{Item, Role, Track};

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
    fn new(picture: &Picture<'_>, panel: &Panel<'a>, time: Range<Nanos>) -> Self {
        let (timeline, program) = (panel.timeline, panel.timeline.program());
        let is_chosen =
            |worker: &WorkerId| picture.workers.as_ref().is_none_or(|all| all.iter().any(|some| some.contains(worker)));
        let workers: Vec<WorkerId> = program.workers().filter(is_chosen).collect();
        Self {
            title: shortened(&panel.title, 80),
            timeline,
            program,
            stall: (!timeline.is_complete()).then(|| Stall::new(panel, &workers)),
            workers,
            time,
            is_numbered: program.ops().flat_map(OpRef::actions).any(|action| action.microbatch > 0),
        }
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
                format!("step time {end}, bubble {}", percent(idle.total().total().0, all.0))
            }
            None if end == Nanos::ZERO => "never ends".into(),
            None => format!("never ends: nothing runs after {end}"),
        }
    }

    pub(super) fn is_visible(&self, start: Nanos, end: Nanos) -> bool {
        end > self.time.start && start < self.time.end
    }

    /// A place after the end of the time axis, for formats that put everything at some time.
    pub(super) fn stuck_item(&self, stuck: &Stuck) -> Item {
        let unit = ((self.time.end - self.time.start) / 32).max(Nanos(1));
        let start = self.time.end + unit * (1 + 6 * stuck.column as u64);
        Item { op: stuck.op, start, end: start + unit * 5 }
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

    /// The text in a piece of an op's box.
    pub(super) fn label(&self, op: OpRef<'_>, piece: Piece) -> String {
        match piece.action {
            Some(_) if piece.paint.hue == Hue::Update => "U".into(),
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
