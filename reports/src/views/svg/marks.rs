//! The labels that point at the ops of findings.

use std::fmt;

use debubble_sim::WorkerId;

use super::canvas::{Canvas, FONT, MARGIN, Px, Rect, WIDTH, fitted, text_width};
use crate::views::scene::Scene;
use crate::views::words;

const HEIGHT: f64 = 17.0;

/// Draws a worker's labels under its row, each at the start of its op or as near as the others allow.
pub(super) fn draw(canvas: &mut Canvas, scene: &Scene<'_>, worker: WorkerId) -> fmt::Result {
    let marks = scene.marks(worker);
    let mut free = canvas.plot.start;
    for mark in &marks {
        let op = scene.program.op(mark.op);
        let text = fitted(&format!("[{}] {}", mark.finding, words::name(op)), FONT - 1.0, 220.0);
        let (width, anchor) = (text_width(&text, FONT - 1.0) + 10.0, canvas.x(mark.start));
        let rect = Rect { x: anchor.min(WIDTH - MARGIN - width).max(free), y: canvas.y + 5.0, width, height: HEIGHT };
        if rect.x + width > WIDTH {
            break;
        }
        if anchor >= rect.x {
            canvas.path("arrow", format_args!("M{} {}V{}", Px(anchor), Px(canvas.y), Px(rect.y)))?;
        }
        let hover = format!("{}\n{}", words::about(op, scene.program), words::time_range(mark.start, mark.end));
        canvas.rect("stuck marked", rect, &hover)?;
        canvas.text("mid", rect.centre(), FONT - 1.0, &text)?;
        free = rect.x + width + 6.0;
    }
    canvas.y += if marks.is_empty() { 0.0 } else { HEIGHT + 11.0 };
    Ok(())
}
