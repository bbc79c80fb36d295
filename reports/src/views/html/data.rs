//! The picture as the JSON that `model.js` reads, written one worker at a time.

use std::io::{self, Write};

use debubble_sim::{Idle, IdleCause, Nanos, OpKind, WorkerId};
use serde::Serialize;
use serde_json::{Value, json};

use super::waits::Waits;
use crate::views::StepReport;
use crate::views::scene::{Hue, Item, Paint, Painter, Scene, Track};
use crate::views::text::shortened;
use crate::views::{Layer, Picture, words};

/// An op, as an array: id, start, end, how long it was posted before its start, name, what it
/// does, its pieces, and the ids of what it waited for.
#[derive(Serialize)]
struct OpRow(u32, Nanos, Nanos, Nanos, String, String, Vec<PieceRow>, Vec<u32>);

/// Paint, label and microbatch.
#[derive(Serialize)]
struct PieceRow(usize, String, Option<u32>);

pub(super) fn count_ops(scene: &Scene<'_>) -> usize {
    scene.workers.iter().flat_map(|worker| scene.unfolded(*worker)).map(|track| track.items.len()).sum()
}

pub(super) fn write(picture: &Picture<'_>, scenes: &[Scene<'_>], out: &mut dyn Write) -> io::Result<()> {
    let paints =
        Paint::all().map(|paint| json!({"name": paint.hue.name(), "fill": paint.hex(), "isDark": paint.is_dark()}));
    let layers = [Layer::Streams, Layer::CriticalPath, Layer::Memory, Layer::Idle];
    let time = picture.shown_time();
    let head = json!({
        "title": shortened(&picture.title, 300),
        "start": time.start,
        "end": time.end,
        "memoryLimit": picture.memory_limit,
        "layers": Vec::from_iter(layers.into_iter().filter(|layer| picture.shows(*layer))),
        "paints": Vec::from_iter(paints),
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
    let head = json!({
        "title": scene.title,
        "outcome": scene.outcome(idle.as_ref()),
        "why": idle.as_ref().and_then(|idle| words::why(&StepReport::with_idle(scene.timeline, idle))),
        "end": scene.timeline.step_time(),
        "critical": idle.as_ref().map_or(&[][..], Idle::critical_path),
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
    let unfolded = scene.unfolded(worker);
    let gaps = idle.iter().flat_map(|idle| idle.gaps(worker)).filter(|gap| scene.is_visible(gap.start, gap.end));
    let gaps = gaps.map(|gap| json!([gap.start, gap.end, Vec::from_iter(gap.causes.parts().map(|(_, time)| time))]));
    let stuck = scene.shown_stall().into_iter().flat_map(|stall| &stall.workers[&worker]).map(|stuck| {
        let (op, Item { start, end, .. }) = (scene.program.op(stuck.op), scene.stuck_item(stuck));
        json!({
            "id": stuck.op,
            "start": start,
            "end": end,
            "name": words::name(op),
            "about": words::about(op, scene.program),
            "isMarked": stuck.is_marked,
            "waits": Vec::from_iter(stuck.waits_for),
        })
    });
    let head = json!({
        "id": worker,
        "folded": tracks_json(&scene.folded(worker)),
        "unfolded": tracks_json(&unfolded),
        "gaps": Vec::from_iter(gaps),
        "memory": Vec::from_iter(scene.memory(worker).map(|sample| (sample.time, sample.held.total()))),
        "stuck": Vec::from_iter(stuck),
    });
    let painter = Painter::new(scene.program, worker);
    let items: Vec<Item> = unfolded.into_iter().flat_map(|track| track.items).collect();
    write_with_list(&head, &items, out, |item, out| {
        Ok(serde_json::to_writer(out, &op_row(scene, &painter, waits, item))?)
    })
}

fn tracks_json(tracks: &[Track]) -> Value {
    let ids = |track: &Track| Vec::from_iter(track.items.iter().map(|item| item.op));
    tracks.iter().map(|track| json!({"role": track.role, "name": track.name, "ops": ids(track)})).collect()
}

fn op_row(scene: &Scene<'_>, painter: &Painter, waits: &mut Waits<'_>, item: &Item) -> OpRow {
    let op = scene.program.op(item.op);
    let pieces = painter.pieces(op).map(|piece| {
        let microbatch = piece.action.filter(|_| piece.paint.hue != Hue::Update).map(|action| action.microbatch);
        PieceRow(piece.paint.index(), scene.label(op, piece), microbatch)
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
        pieces.collect(),
        waits.of(item.op).into_iter().map(|other| other.0).collect(),
    )
}
