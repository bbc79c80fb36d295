//! The time axis, its grid, and the legend.

use std::fmt::{self, Write};

use debubble_sim::Nanos;

use super::canvas::{Canvas, FONT, MARGIN, Px, Rect, WIDTH, text_width};
use crate::views::scene::{Colour, Scene, Stall};
use crate::views::words::Unit;
use crate::views::{Layer, Picture};

/// Round times, at least 70 pixels apart.
fn ticks(canvas: &Canvas) -> impl Iterator<Item = Nanos> + use<> {
    let least = ((canvas.time.end - canvas.time.start).0 as f64 * 70.0 / canvas.width()).ceil().max(1.0) as u64;
    let power = 10u64.pow(least.ilog10());
    let step = [1, 2, 5].map(|factor| factor * power).into_iter().find(|step| *step >= least).unwrap_or(10 * power);
    (canvas.time.start.0.div_ceil(step)..=canvas.time.end.0 / step).map(move |count| Nanos(count * step))
}

/// Faint lines at the ticks, from the current height down.
pub(super) fn grid(canvas: &mut Canvas, height: f64) -> fmt::Result {
    let lines = verticals(canvas, height)?;
    canvas.path("grid", lines)
}

fn verticals(canvas: &Canvas, height: f64) -> Result<String, fmt::Error> {
    let mut lines = String::new();
    ticks(canvas).try_for_each(|tick| write!(lines, "M{} {}v{}", Px(canvas.x(tick)), Px(canvas.y), Px(height)))?;
    Ok(lines)
}

pub(super) fn axis(canvas: &mut Canvas) -> fmt::Result {
    let marks = verticals(canvas, 4.0)?;
    canvas.path("axis", format!("M{} {}H{}{marks}", Px(canvas.plot.start), Px(canvas.y), Px(canvas.plot.end)))?;
    let (unit, y) = (Unit::for_time(canvas.time.end), canvas.y + 14.0);
    for tick in ticks(canvas) {
        canvas.text("note mid", (canvas.x(tick), y), FONT, &unit.number(tick))?;
    }
    canvas.y += 40.0;
    canvas.text("note end", (canvas.plot.end, y + 16.0), FONT, &format!("time ({})", unit.0))
}

/// Lays entries out from left to right, and on as many lines as they need.
struct Legend<'a> {
    canvas: &'a mut Canvas,
    x: f64,
}

impl Legend<'_> {
    /// Writes `text` after room for a symbol, and returns that room.
    fn entry(&mut self, class: &str, symbol_width: f64, text: &str) -> Result<Rect, fmt::Error> {
        let indent = if symbol_width > 0.0 { symbol_width + 6.0 } else { 0.0 };
        let width = indent + text_width(text, FONT);
        if self.x + width > WIDTH - MARGIN {
            (self.x, self.canvas.y) = (self.canvas.plot.start, self.canvas.y + 20.0);
        }
        let symbol = Rect { x: self.x, y: self.canvas.y, width: symbol_width, height: 12.0 };
        self.canvas.text(class, (self.x + indent, symbol.centre().1), FONT, text)?;
        self.x += width + 18.0;
        Ok(symbol)
    }

    fn line(&mut self, class: &str, text: &str) -> fmt::Result {
        let symbol = self.entry("", 22.0, text)?;
        self.canvas.path(class, format!("M{} {}h22", Px(symbol.x), Px(symbol.centre().1)))
    }
}

pub(super) fn legend(canvas: &mut Canvas, picture: &Picture<'_>, scenes: &[Scene<'_>]) -> fmt::Result {
    let colours: Vec<Colour> = canvas.colours.iter().copied().collect();
    let mut legend = Legend { x: canvas.plot.start, canvas };
    for shades in colours.chunk_by(|one, next| one.hue == next.hue) {
        let symbol = legend.entry("", 12.0 * shades.len() as f64, shades[0].hue.name())?;
        for (index, colour) in shades.iter().enumerate() {
            let swatch = Rect { x: symbol.x + 12.0 * index as f64, width: 12.0, ..symbol };
            legend.canvas.rect(format_args!("{colour} edge"), swatch, "")?;
        }
    }
    if picture.shows(Layer::CriticalPath) && scenes.iter().any(|scene| scene.stall.is_none()) {
        legend.line("path", "critical path")?;
    }
    if let Some(limit) = picture.memory_limit {
        legend.line("limit", &format!("memory limit, {limit}"))?;
    }
    let has_arrows =
        |stall: &Stall| !stall.placeholders.is_empty() || stall.ops().any(|stuck| stuck.waits_for.is_some());
    if scenes.iter().filter_map(Scene::shown_stall).any(has_arrows) {
        legend.line("arrow", "waits for")?;
    }
    let numbering = scenes.first().filter(|_| legend.canvas.has_numbers);
    if picture.panels.iter().any(|panel| panel.cycle.len() == 1 && panel.findings.is_empty()) {
        let symbol = legend.entry("", 22.0, "waits for an op that is never issued")?;
        legend.canvas.rect("stuck marked", symbol, "")?;
    }
    let notes = [
        numbering.map(|scene| format!("number: {}", scene.numbering())),
        colours.iter().any(|colour| colour.shade > 0).then(|| "darker: later chunk".into()),
        legend.canvas.has_merged.then(|| "narrow ops are merged, and height gives their share of time".into()),
    ];
    notes.iter().flatten().try_for_each(|note| legend.entry("note", 0.0, note).map(drop))?;
    canvas.y += 12.0 + MARGIN;
    Ok(())
}
