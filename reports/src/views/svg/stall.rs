//! The ops that never end, drawn past the end of the time axis, with arrows along their cycle.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use debubble_sim::{OpId, WorkerId};

use super::MAX_ROWS;
use super::canvas::{Canvas, FONT, Px, Rect, fitted, text_width};
use crate::views::scene::Scene;
use crate::views::words;

const BOX_WIDTH: f64 = 136.0;

/// The room around boxes, in which arrows run.
const GAP: f64 = 34.0;

/// The room that a scene needs to the right of the plot.
pub(super) fn width(scene: &Scene<'_>) -> f64 {
    scene.shown_stall().map_or(0.0, |stall| stall.columns() as f64 * (BOX_WIDTH + GAP) + GAP)
}

/// The background of the stuck ops, from the current height down.
pub(super) fn zone(canvas: &mut Canvas, scene: &Scene<'_>, height: f64) -> fmt::Result {
    if scene.shown_stall().is_none() {
        return Ok(());
    }
    let zone = Rect { x: canvas.plot.end + 1.0, y: canvas.y, width: width(scene), height };
    canvas.rect("zone", zone, "")?;
    canvas.text("note mid", (zone.centre().0, zone.y - 14.0), FONT + 1.0, "stuck")
}

/// The panel's rows start at `tops`.
pub(super) fn draw(
    canvas: &mut Canvas,
    scene: &Scene<'_>,
    tops: &BTreeMap<WorkerId, f64>,
    row_height: f64,
) -> fmt::Result {
    let Some(stall) = scene.shown_stall() else { return Ok(()) };
    let left = canvas.plot.end + 1.0;
    let place = |worker: WorkerId, column: usize| {
        let (x, height) = (left + GAP + column as f64 * (BOX_WIDTH + GAP), (0.8 * row_height).min(20.0));
        Rect { x, y: tops[&worker] + (row_height - height) / 2.0, width: BOX_WIDTH, height }
    };
    let mut boxes: BTreeMap<OpId, Rect> = BTreeMap::new();
    let mut taken = None;
    for stuck in scene.workers.iter().flat_map(|worker| &stall.workers[worker]) {
        let op = scene.program.op(stuck.op);
        let rect = place(op.worker(), stuck.column);
        boxes.insert(stuck.op, rect);
        // Workers that share a row share its boxes.
        let place = Some((rect.y, stuck.column, stuck.is_marked));
        if scene.workers.len() > MAX_ROWS && place <= taken {
            continue;
        }
        taken = place;
        let (name, about) = (words::name(op), words::about(op, scene.program));
        let hover = format!("{name} on worker {}\n{about}\nnever ends", op.worker());
        labelled_box(canvas, rect, stuck.is_marked, &name, &hover)?;
    }
    let mut arrows: Vec<_> =
        stall.ops().filter_map(|stuck| Some((*boxes.get(&stuck.op)?, boxes[&stuck.waits_for?]))).collect();
    for placeholder in &stall.placeholders {
        let rect = place(placeholder.worker, placeholder.column);
        labelled_box(canvas, rect, placeholder.is_marked, &placeholder.text, "")?;
        arrows.extend(boxes.get(&placeholder.awaited_by).map(|from| (*from, rect)));
    }
    if scene.workers.len() > MAX_ROWS {
        arrows.retain(|(from, to)| from.y != to.y);
    }
    arrows.into_iter().try_for_each(|(from, to)| arrow(canvas, from, to))
}

fn labelled_box(canvas: &mut Canvas, rect: Rect, is_marked: bool, text: &str, hover: &str) -> fmt::Result {
    canvas.rect(if is_marked { "stuck marked" } else { "stuck" }, rect, hover)?;
    let size = FONT.min((0.8 * rect.height).floor());
    if size < 6.0 {
        return Ok(());
    }
    let size = size.min(((BOX_WIDTH - 6.0) / text_width(text, 1.0)).floor().max(9.0));
    canvas.text(if is_marked { "mid" } else { "mid note" }, rect.centre(), size, &fitted(text, size, BOX_WIDTH - 6.0))
}

/// Neighbours in a row are joined at their sides, and boxes in other rows and columns by a straight
/// line. Within a column the arrow bulges to the right on its way down and to the left on its way
/// up, so that two ops that wait for each other make a ring.
fn arrow(canvas: &mut Canvas, from: Rect, to: Rect) -> fmt::Result {
    let sign = |difference: f64| if difference == 0.0 { 0.0 } else { difference.signum() };
    let (right, down) = (sign(to.x - from.x), sign(to.y - from.y));
    let at =
        |rect: Rect, x: f64, y: f64| (rect.centre().0 + x * rect.width / 2.0, rect.centre().1 + y * rect.height / 2.0);
    let (start, tip, bulge) = match (right, down) {
        (0.0, _) => (at(from, down, 0.0), at(to, down, 0.0), (down * GAP, 0.0)),
        (_, 0.0) if (to.x - from.x).abs() > BOX_WIDTH + GAP + 1.0 => {
            (at(from, 0.0, right), at(to, 0.0, right), (0.0, right * 16.0))
        }
        (_, 0.0) => (at(from, right, 0.3 * right), at(to, -right, 0.3 * right), (0.0, 0.0)),
        _ => (at(from, 0.5 * right, down), at(to, -0.2 * right, -down), (0.0, 0.0)),
    };
    let control = ((start.0 + tip.0) / 2.0 + 1.5 * bulge.0, (start.1 + tip.1) / 2.0 + bulge.1);
    let angle = Px((tip.1 - control.1).atan2(tip.0 - control.0).to_degrees());
    let [x0, y0, x1, y1, x2, y2] = [start.0, start.1, control.0, control.1, tip.0, tip.1].map(Px);
    canvas.path("arrow", format_args!("M{x0} {y0}Q{x1} {y1} {x2} {y2}"))?;
    writeln!(canvas, r#"<path class="alarm" d="M1 0l-9 -4v8z" transform="translate({x2} {y2}) rotate({angle})"/>"#)
}
