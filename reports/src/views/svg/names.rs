//! The names of rows, to the left of the time axis.

use std::fmt;

use debubble_sim::WorkerId;

use super::MAX_ROWS;
use super::canvas::{Canvas, FONT, MARGIN, text_width};
use crate::views::scene::Scene;

/// The workers of each row.
pub(super) fn rows<'a>(scene: &'a Scene<'_>) -> impl ExactSizeIterator<Item = &'a [WorkerId]> {
    scene.workers.chunks(scene.workers.len().div_ceil(MAX_ROWS).max(1))
}

/// The room that the names need, and the room for the places in the job that follow them.
pub(super) fn widths(scenes: &[Scene<'_>]) -> (f64, f64) {
    let names = scenes.iter().flat_map(|scene| rows(scene).map(|row| scene.group_name(row[0])));
    let room = |text: &str, size| if text.is_empty() { 0.0 } else { (text_width(text, size) + 10.0).ceil() };
    names.fold((0.0, 0.0), |(name, place), row| {
        (room(&row.name, FONT).max(name), room(&row.place, FONT - 1.0).max(place))
    })
}

/// Names a row. Of rows too thin for a name each, every second, fourth or eighth is named.
pub(super) fn draw(canvas: &mut Canvas, scene: &Scene<'_>, index: usize, worker: WorkerId, height: f64) -> fmt::Result {
    let every = ((FONT + 2.0) / height).ceil() as usize;
    if !index.is_multiple_of(every.next_power_of_two()) {
        return Ok(());
    }
    let (row, y) = (scene.group_name(worker), canvas.y + height / 2.0);
    canvas.text(if scene.is_at_fault(worker) { "strong alarm" } else { "" }, (MARGIN, y), FONT, &row.name)?;
    if row.place.is_empty() { Ok(()) } else { canvas.text("note", (canvas.place_column, y), FONT - 1.0, &row.place) }
}
