//! Each worker's memory over time, all to one scale that starts at zero.

use std::fmt;

use debubble_sim::{Bytes, WorkerId};

use super::rows;
use super::sheet::{FONT, MARGIN, Px, Rect, Sheet};
use crate::views::scene::Scene;

/// The room to the right of the plot, for each worker's peak.
pub(super) const NOTE_WIDTH: f64 = 66.0;

pub(super) fn draw(sheet: &mut Sheet, scene: &Scene<'_>, limit: Option<Bytes>, row_height: f64) -> fmt::Result {
    let rows: Vec<_> = rows::groups(scene).map(|group| (group[0], columns(sheet, scene, group))).collect();
    let peak_of = |columns: &[Bytes]| columns.iter().copied().max().unwrap_or_default();
    let top = rows.iter().map(|(_, columns)| peak_of(columns)).chain(limit).max().unwrap_or_default();
    let share = |bytes: Bytes| bytes.0 as f64 / top.0.max(1) as f64;
    let height = (1.4 * row_height).round();

    sheet.text("note", (MARGIN, sheet.y + 17.0), FONT + 1.0, &format!("memory, from 0 to {top}"))?;
    sheet.text("note", (sheet.plot.end + 8.0, sheet.y + 17.0), FONT, "peak")?;
    sheet.y += 28.0;

    for (index, (worker, columns)) in rows.iter().enumerate() {
        rows::name_row(sheet, index, *worker, height)?;
        let band =
            Rect { x: sheet.plot.start, y: sheet.y + 0.22 * height, width: sheet.width(), height: 0.78 * height };
        sheet.rect("zone", band, "")?;
        let peak = peak_of(columns);
        let is_over = limit.is_some_and(|limit| peak > limit);
        if is_over {
            let over = columns.iter().map(|bytes| if Some(*bytes) > limit { share(*bytes) } else { 0.0 });
            sheet.area("alarm", band, sheet.grain, over)?;
        }
        let within = columns.iter().map(|bytes| share(limit.map_or(*bytes, |limit| limit.min(*bytes))));
        sheet.area("memory", band, sheet.grain, within)?;
        if let Some(limit) = limit {
            let y = band.y + band.height * (1.0 - share(limit));
            sheet.path("limit", format!("M{} {}h{}", Px(band.x), Px(y), Px(band.width)))?;
        }
        sheet.rect("gap", band, &format!("worker {worker}: peak {peak}"))?;
        if height >= FONT {
            let place = (sheet.plot.end + 8.0, band.centre().1);
            sheet.text(if is_over { "alarm" } else { "note" }, place, FONT - 1.0, &peak.to_string())?;
        }
        sheet.y += height;
    }
    Ok(())
}

/// The most that any of the workers holds in each column of pixels, so that no peak is lost.
fn columns(sheet: &Sheet, scene: &Scene<'_>, workers: &[WorkerId]) -> Vec<Bytes> {
    let mut columns = vec![Bytes(0); (sheet.width() / sheet.grain).ceil() as usize];
    let (last, step_time) = (columns.len() - 1, scene.timeline.step_time());
    let column = |time| ((sheet.x(time) - sheet.plot.start) / sheet.grain).round() as usize;
    for worker in workers {
        let mut samples = scene.memory(*worker).peekable();
        while let Some(sample) = samples.next() {
            let until = samples.peek().map_or(step_time, |next| next.time);
            let first = column(sample.time).min(last);
            for held in &mut columns[first..column(until).clamp(first + 1, last + 1)] {
                *held = sample.held.total().max(*held);
            }
        }
    }
    columns
}
