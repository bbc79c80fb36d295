//! Each worker's memory over time, all to one scale that starts at zero.

use std::fmt;

use debubble_sim::{Bytes, WorkerId};

use super::canvas::{Canvas, FONT, MARGIN, Px, Rect};
use super::names;
use crate::views::scene::Scene;

/// The room to the right of the plot, for each worker's peak.
pub(super) const NOTE_WIDTH: f64 = 128.0;

/// The top of the scale, which all panels share.
pub(super) fn scale(scenes: &[Scene<'_>], limit: Option<Bytes>) -> Bytes {
    scenes.iter().map(|scene| scene.peak_of(scene.workers.iter().copied())).chain(limit).max().unwrap_or_default()
}

pub(super) fn draw(
    canvas: &mut Canvas,
    scene: &Scene<'_>,
    top: Bytes,
    limit: Option<Bytes>,
    row_height: f64,
) -> fmt::Result {
    let share = |bytes: Bytes| bytes.0 as f64 / top.0.max(1) as f64;
    let height = (1.4 * row_height).round();

    canvas.text("note", (MARGIN, canvas.y + 17.0), FONT + 1.0, &format!("memory, from 0 to {top}"))?;
    canvas.text("note", (canvas.plot.end + 8.0, canvas.y + 17.0), FONT, "peak of the step")?;
    canvas.y += 28.0;

    for (index, row) in names::rows(scene).enumerate() {
        names::draw(canvas, scene, index, row[0], height)?;
        let band =
            Rect { x: canvas.plot.start, y: canvas.y + 0.22 * height, width: canvas.width(), height: 0.78 * height };
        canvas.rect("zone", band, "")?;
        let columns = columns(canvas, scene, row);
        if limit.is_some() {
            let over = columns.iter().map(|bytes| if Some(*bytes) > limit { share(*bytes) } else { 0.0 });
            canvas.area("alarm", band, canvas.resolution, over)?;
        }
        let within = columns.iter().map(|bytes| share(limit.map_or(*bytes, |limit| limit.min(*bytes))));
        canvas.area("memory", band, canvas.resolution, within)?;
        if let Some(limit) = limit {
            let y = band.y + band.height * (1.0 - share(limit));
            canvas.path("limit", format!("M{} {}h{}", Px(band.x), Px(y), Px(band.width)))?;
        }
        if let Some(limit) = limit.filter(|_| index == 0) {
            let y = band.y + band.height * (1.0 - share(limit)) - 7.0;
            canvas.text("alarm end", (canvas.plot.end - 2.0, y), FONT - 2.0, &format!("limit {limit}"))?;
        }
        peak(canvas, scene, row, band, limit)?;
        canvas.y += height;
    }
    Ok(())
}

/// Writes the peak of the whole step beside the band, and marks its time if that is in the window.
fn peak(canvas: &mut Canvas, scene: &Scene<'_>, row: &[WorkerId], band: Rect, limit: Option<Bytes>) -> fmt::Result {
    let peaks = row.iter().rev().map(|worker| (*worker, scene.timeline.peak_memory(*worker)));
    let Some((worker, peak)) = peaks.max_by_key(|(_, peak)| peak.held.total()) else { return Ok(()) };
    let (bytes, time) = (peak.held.total(), peak.time);
    canvas.rect("gap", band, &format!("worker {}: peak {bytes} at {time}", worker))?;
    if band.height < 0.78 * FONT {
        return Ok(());
    }
    if (scene.time.start..=scene.time.end).contains(&time) {
        canvas.path("axis", format!("M{} {}v{}", Px(canvas.x(time)), Px(band.y), Px(band.height)))?;
    }
    let class = if limit.is_some_and(|limit| bytes > limit) { "alarm" } else { "note" };
    canvas.text(class, (canvas.plot.end + 8.0, band.centre().1), FONT - 1.0, &format!("{bytes} at {time}"))
}

/// The most that any of the workers holds in each column of pixels, so that no peak is lost.
fn columns(canvas: &Canvas, scene: &Scene<'_>, workers: &[WorkerId]) -> Vec<Bytes> {
    let mut columns = vec![Bytes(0); (canvas.width() / canvas.resolution).ceil() as usize];
    let (last, step_time) = (columns.len() - 1, scene.timeline.step_time());
    let column = |time| ((canvas.x(time) - canvas.plot.start) / canvas.resolution).round() as usize;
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
