//! The text around the rows: the title, the notes, each panel's verdict and findings, and its largest differences.

use std::fmt;

use debubble_sim::Idle;

use super::canvas::{Canvas, FONT, MARGIN, WIDTH, fitted};
use crate::views::Picture;
use crate::views::scene::Scene;
use crate::views::text::shortened;

const MAX_FINDINGS: usize = 12;
const MAX_DIFFERENCES: usize = 5;

pub(super) fn title(canvas: &mut Canvas, picture: &Picture<'_>) -> fmt::Result {
    let title = fitted(&shortened(&picture.title, 300), 17.0, WIDTH - 2.0 * MARGIN);
    canvas.text("title", (MARGIN, canvas.y + 8.0), FONT + 4.0, &title)?;
    canvas.y += 20.0;
    let overview = &picture.overview;
    overview.answer.iter().take(4).try_for_each(|(label, value)| line(canvas, "", &format!("{label}: {value}")))?;
    overview.findings.iter().try_for_each(|finding| line(canvas, "strong alarm", &format!("unsafe: {finding}")))?;
    overview.warnings.iter().try_for_each(|warning| line(canvas, "alarm", warning))?;
    picture.notes().iter().try_for_each(|note| line(canvas, "note", note))
}

pub(super) fn heading(canvas: &mut Canvas, scene: &Scene<'_>, idle: Option<&Idle>) -> fmt::Result {
    let (place, outcome) = ((MARGIN, canvas.y + 12.0), scene.outcome(idle));
    let verdict = if scene.finding_count > 0 { "unsafe" } else { "" };
    let parts = [
        ("strong", &*scene.title),
        ("strong alarm", verdict),
        (if idle.is_some() { "note" } else { "alarm" }, &outcome),
    ];
    canvas.phrases(place, FONT + 1.0, &parts)?;
    canvas.y += 22.0;
    for (finding, number) in scene.findings.iter().take(MAX_FINDINGS).zip(1..) {
        line(canvas, "alarm", &format!("[{number}] {}: {}", finding.kind, finding.headline))?;
        if scene.finding_count <= 3 {
            finding.steps.iter().try_for_each(|step| indented(canvas, "note", 20.0, step))?;
        }
    }
    if scene.finding_count > MAX_FINDINGS {
        line(canvas, "alarm", &format!("and {} more findings", scene.finding_count - MAX_FINDINGS))?;
    }
    // The zone of stuck ops has its name above the first row.
    canvas.y += if scene.finding_count > 0 && scene.shown_stall().is_some() { 26.0 } else { 4.0 };
    Ok(())
}

pub(super) fn differences(canvas: &mut Canvas, scenes: &[Scene<'_>]) -> fmt::Result {
    for scene in scenes {
        let differences = scene.largest_differences(MAX_DIFFERENCES);
        if !differences.is_empty() {
            line(canvas, "strong", "Largest differences in the time of an op")?;
            differences.iter().try_for_each(|(_, text)| line(canvas, "note", text))?;
            canvas.y += MARGIN;
        }
    }
    Ok(())
}

fn line(canvas: &mut Canvas, class: &str, text: &str) -> fmt::Result {
    indented(canvas, class, 0.0, text)
}

fn indented(canvas: &mut Canvas, class: &str, indent: f64, text: &str) -> fmt::Result {
    let text = fitted(&shortened(text, 400), FONT, WIDTH - 2.0 * MARGIN - indent);
    canvas.text(class, (MARGIN + indent, canvas.y + 9.0), FONT, &text)?;
    canvas.y += 17.0;
    Ok(())
}
