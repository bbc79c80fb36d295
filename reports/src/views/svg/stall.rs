//! The ops that never end, drawn past the end of the time axis, with arrows along their cycle.

use std::collections::BTreeMap;
use std::fmt;

use debubble_sim::{OpId, WorkerId};

use super::MOST_ROWS;
use super::sheet::{FONT, Px, Rect, Sheet, fitted};
use crate::views::scene::Scene;
use crate::views::words;

const BOX_WIDTH: f64 = 136.0;

/// The room around boxes, in which arrows run.
const GAP: f64 = 34.0;

/// The room that a scene needs to the right of the plot.
pub(super) fn width(scene: &Scene<'_>) -> f64 {
    scene.shown_stall().map_or(0.0, |stall| stall.columns as f64 * (BOX_WIDTH + GAP) + GAP)
}

/// The panel's rows start at `tops`, and it reaches from the sheet's height down to `bottom`.
pub(super) fn draw(
    sheet: &mut Sheet,
    scene: &Scene<'_>,
    tops: &BTreeMap<WorkerId, f64>,
    row_height: f64,
    bottom: f64,
) -> fmt::Result {
    let Some(stall) = scene.shown_stall() else { return Ok(()) };
    let zone = Rect { x: sheet.plot.end + 1.0, y: sheet.y, width: width(scene), height: bottom - sheet.y };
    sheet.rect("zone", zone, "")?;
    sheet.text("note mid", (zone.centre().0, zone.y - 14.0), FONT + 1.0, "stuck")?;

    let mut boxes: BTreeMap<OpId, Rect> = BTreeMap::new();
    let mut taken = None;
    for stuck in stall.ops() {
        let op = scene.program.op(stuck.op);
        let (x, y) = (zone.x + GAP + stuck.column as f64 * (BOX_WIDTH + GAP), tops[&op.worker()]);
        let rect = Rect { x, y: y + 0.14 * row_height, width: BOX_WIDTH, height: 0.72 * row_height };
        boxes.insert(stuck.op, rect);
        // Workers that share a row share its boxes.
        let place = Some((y, stuck.column, stuck.is_marked));
        if scene.workers.len() > MOST_ROWS && place <= taken {
            continue;
        }
        taken = place;
        let (name, size) = (words::name(op), FONT.min((0.8 * rect.height).floor()));
        let hover = format!("{name} on worker {}\n{}\nnever ends", op.worker(), words::about(op, scene.program));
        sheet.rect(if stuck.is_marked { "stuck marked" } else { "stuck" }, rect, &hover)?;
        if size >= 6.0 {
            let class = if stuck.is_marked { "mid" } else { "mid note" };
            sheet.text(class, rect.centre(), size, &fitted(&name, size, BOX_WIDTH - 6.0))?;
        }
    }
    let mut arrows: Vec<_> =
        stall.ops().filter_map(|stuck| Some((boxes[&stuck.op], boxes[&stuck.waits_for?]))).collect();
    if scene.workers.len() > MOST_ROWS {
        arrows.retain(|(from, to)| from.y != to.y);
    }
    arrows.into_iter().try_for_each(|(from, to)| arrow(sheet, from, to))
}

/// A curve between the sides that face each other. Within a column it bulges to the right on its
/// way down and to the left on its way up, so that two ops that wait for each other make a ring.
fn arrow(sheet: &mut Sheet, from: Rect, to: Rect) -> fmt::Result {
    let (leaves, enters) = match (to.x - from.x, to.y - from.y) {
        (0.0, down) => (down.signum(), down.signum()),
        (right, _) => (right.signum(), -right.signum()),
    };
    let side = |rect: Rect, side: f64| (rect.centre().0 + side * rect.width / 2.0, rect.centre().1);
    let ((x0, y0), (x1, y1)) = (side(from, leaves), side(to, enters));
    let reach = if to.x == from.x { 0.7 * GAP } else { 0.45 * GAP };
    let [x0, y0, c0, c1, base, tip, y1] =
        [x0, y0, x0 + leaves * reach, x1 + enters * (reach + 4.0), x1 + enters * 6.0, x1, y1].map(Px);
    sheet.path("arrow", format_args!("M{x0} {y0}C{c0} {y0} {c1} {y1} {base} {y1}"))?;
    sheet.path("alarm", format_args!("M{tip} {y1}l{} -4v8z", Px(enters * 8.0)))
}
