//! The picture as the JSON that `model.js` reads, written one worker at a time.

use std::io::{self, Write};

use debubble_sim::{Idle, IdleCause, Nanos, OpKind, WorkerId};
use serde::Serialize;
use serde_json::{Value, json};

use super::waits::Waits;
use crate::views::StepReport;
use crate::views::scene::{Colour, Hue, Item, Palette, Scene, Track};
use crate::views::text::shortened;
use crate::views::{Layer, Picture, words};

const MAX_DIFFERENCES: usize = 10;

/// An op, as an array: id, start, end, how long it was posted before its start, name, what it
/// does, its parts, and the ids of what it waited for.
#[derive(Serialize)]
struct OpRow(u32, Nanos, Nanos, Nanos, String, String, Vec<PartRow>, Vec<u32>);

/// Colour, label, microbatch and stage.
#[derive(Serialize)]
struct PartRow(usize, String, Option<u32>, Option<u32>);

pub(super) fn count_ops(scene: &Scene<'_>) -> usize {
    scene.workers.iter().flat_map(|worker| scene.tracks_by_stream(*worker)).map(|track| track.items.len()).sum()
}

pub(super) fn write(picture: &Picture<'_>, scenes: &[Scene<'_>], out: &mut dyn Write) -> io::Result<()> {
    let colours = Colour::all()
        .map(|colour| json!({"name": colour.hue.name(), "fill": colour.hex(), "isDark": colour.is_dark()}));
    let layers = [Layer::Streams, Layer::CriticalPath, Layer::Memory, Layer::Idle, Layer::Replicas];
    let is_on = |layer: &Layer| picture.shows(*layer) || (*layer == Layer::Replicas && picture.workers.is_some());
    let time = picture.shown_time();
    let head = json!({
        "title": shortened(&picture.title, 300),
        "notes": picture.notes(),
        "overview": picture.overview,
        "start": time.start,
        "end": time.end,
        "memoryLimit": picture.memory_limit,
        "layers": Vec::from_iter(layers.into_iter().filter(is_on)),
        "colours": Vec::from_iter(colours),
        "causes": Vec::from_iter(IdleCause::ALL.iter().copied().map(words::cause)),
    });
    write_with_list(&head, scenes, out, write_scene)
}

/// Writes `[head, [item, ...]]`.
fn write_with_list<T>(
    head: &Value,
    items: &[T],
    out: &mut dyn Write,
    mut write_item: impl FnMut(&T, &mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    write!(out, "[{head},[")?;
    for (index, item) in items.iter().enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        write_item(item, out)?;
    }
    write!(out, "]]")
}

fn write_scene(scene: &Scene<'_>, out: &mut dyn Write) -> io::Result<()> {
    let idle = scene.idle();
    let outcome = scene.outcome(idle.as_ref());
    let idle = idle.filter(|_| !scene.has_only_compute);
    let findings = scene
        .findings
        .iter()
        .map(|own| json!({"kind": own.kind, "headline": own.headline, "steps": own.steps, "ops": own.ops}));
    let critical = idle.iter().flat_map(Idle::critical_path).map(|op| scene.drawn_op(*op));
    let head = json!({
        "title": scene.title,
        "findings": Vec::from_iter(findings),
        "findingCount": scene.finding_count,
        "baseline": scene.baseline.as_ref().map(|baseline| baseline.panel),
        "differences": scene.largest_differences(MAX_DIFFERENCES),
        "outcome": outcome,
        "why": idle.as_ref().and_then(|idle| words::why(&StepReport::with_idle(scene.timeline, idle))),
        "end": scene.timeline.step_time(),
        "critical": Vec::from_iter(critical),
    });
    let mut waits = Waits::new(scene.timeline);
    write_with_list(&head, &scene.workers, out, |worker, out| {
        write_worker(scene, *worker, idle.as_ref(), &mut waits, out)
    })
}

fn write_worker(
    scene: &Scene<'_>,
    worker: WorkerId,
    idle: Option<&Idle>,
    waits: &mut Waits<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let by_stream = scene.tracks_by_stream(worker);
    let gaps = idle.iter().flat_map(|idle| idle.gaps(worker)).filter(|gap| scene.is_visible(gap.start, gap.end));
    let gaps = gaps.map(|gap| json!([gap.start, gap.end, Vec::from_iter(gap.causes.parts().map(|(_, time)| time))]));
    let marks = scene.marks(worker).into_iter().map(|mark| {
        let op = scene.program.op(mark.op);
        let (name, about) = (words::name(op), words::about(op, scene.program));
        json!({"id": mark.op, "finding": mark.finding, "start": mark.start, "end": mark.end, "name": name, "about": about})
    });
    let peak = scene.timeline.peak_memory(worker);
    let head = json!({
        "id": worker,
        "name": scene.row_name(&[worker]),
        "groupName": scene.identical.groups.contains_key(&worker).then(|| scene.group_name(worker)),
        "sameAs": scene.identical.first.get(&worker),
        "isAtFault": scene.is_at_fault(worker),
        "peak": peak.held.total(),
        "peakTime": peak.time,
        "marks": Vec::from_iter(marks),
        "byKind": tracks_json(&scene.tracks_by_kind(worker)),
        "byStream": tracks_json(&by_stream),
        "gaps": Vec::from_iter(gaps),
        "memory": Vec::from_iter(scene.memory(worker).map(|sample| (sample.time, sample.held.total()))),
        "stuck": stuck_json(scene, worker),
    });
    let palette = Palette::new(scene.program, worker);
    let items: Vec<Item> = by_stream.into_iter().flat_map(|track| track.items).collect();
    write_with_list(&head, &items, out, |item, out| {
        Ok(serde_json::to_writer(out, &op_row(scene, &palette, waits, item))?)
    })
}

/// The boxes after the end of the axis. A placeholder has no op, so its id is negative.
fn stuck_json(scene: &Scene<'_>, worker: WorkerId) -> Vec<Value> {
    let Some(stall) = scene.shown_stall() else { return Vec::new() };
    let ops = stall.workers[&worker].iter().map(|stuck| {
        let op = scene.program.op(stuck.op);
        let placeholder = stall.placeholders.iter().find(|own| own.awaited_by == stuck.op);
        let waits =
            stuck.waits_for.map(|op| json!(op)).or(placeholder.map(|own| json!(-1 - i64::from(own.awaited_by.0))));
        json!({
            "id": stuck.op,
            "time": scene.stuck_time(stuck.column),
            "name": words::name(op),
            "about": words::about(op, scene.program),
            "isMarked": stuck.is_marked,
            "waits": Vec::from_iter(waits),
        })
    });
    let placeholders = stall.placeholders_of(worker).map(|own| {
        json!({
            "id": -1 - i64::from(own.awaited_by.0),
            "time": scene.stuck_time(own.column),
            "name": own.text,
            "isPlaceholder": true,
            "isMarked": own.is_marked,
            "waits": [],
        })
    });
    ops.chain(placeholders).collect()
}

fn tracks_json(tracks: &[Track]) -> Value {
    let ids = |track: &Track| Vec::from_iter(track.items.iter().map(|item| item.op));
    tracks.iter().map(|track| json!({"kind": track.kind, "name": track.name, "ops": ids(track)})).collect()
}

fn op_row(scene: &Scene<'_>, palette: &Palette, waits: &mut Waits<'_>, item: &Item) -> OpRow {
    let op = scene.program.op(item.op);
    let parts = palette.parts(op).map(|part| {
        let action = part.action.filter(|_| part.colour.hue != Hue::Update);
        PartRow(
            part.colour.index(),
            scene.label(op, part),
            action.map(|own| own.microbatch),
            action.map(|own| own.stage),
        )
    });
    let posted =
        scene.timeline.span(item.op).filter(|_| op.kind() != OpKind::Compute).map(|span| span.start - span.ready);
    OpRow(
        item.op.0,
        item.start,
        item.end,
        posted.unwrap_or_default(),
        words::name(op),
        words::about(op, scene.program),
        parts.collect(),
        waits.of(item.op).into_iter().map(|other| scene.drawn_op(other).0).collect(),
    )
}
