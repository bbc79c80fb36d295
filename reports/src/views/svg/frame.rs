//! The time axis, its grid, and the legend.

use std::fmt::{self, Write};

use debubble_sim::Nanos;

use super::sheet::{FONT, MARGIN, Px, Rect, Sheet, WIDTH, text_width};
use crate::views::scene::{Paint, Scene};
use crate::views::words::Unit;
use crate::views::{Layer, Picture};

/// Round times, at least 70 pixels apart.
fn ticks(sheet: &Sheet) -> impl Iterator<Item = Nanos> + use<> {
    let least = ((sheet.time.end - sheet.time.start).0 as f64 * 70.0 / sheet.width()).ceil().max(1.0) as u64;
    let power = 10u64.pow(least.ilog10());
    let step = [1, 2, 5].map(|factor| factor * power).into_iter().find(|step| *step >= least).unwrap_or(10 * power);
    (sheet.time.start.0.div_ceil(step)..=sheet.time.end.0 / step).map(move |count| Nanos(count * step))
}

/// Faint lines at the ticks, from the current height down.
pub(super) fn grid(sheet: &mut Sheet, height: f64) -> fmt::Result {
    let lines = verticals(sheet, height)?;
    sheet.path("grid", lines)
}

fn verticals(sheet: &Sheet, height: f64) -> Result<String, fmt::Error> {
    let mut lines = String::new();
    ticks(sheet).try_for_each(|tick| write!(lines, "M{} {}v{}", Px(sheet.x(tick)), Px(sheet.y), Px(height)))?;
    Ok(lines)
}

pub(super) fn axis(sheet: &mut Sheet) -> fmt::Result {
    let marks = verticals(sheet, 4.0)?;
    sheet.path("axis", format!("M{} {}H{}{marks}", Px(sheet.plot.start), Px(sheet.y), Px(sheet.plot.end)))?;
    let (unit, y) = (Unit::for_time(sheet.time.end), sheet.y + 14.0);
    for tick in ticks(sheet) {
        sheet.text("note mid", (sheet.x(tick), y), FONT, &unit.number(tick))?;
    }
    sheet.y += 40.0;
    sheet.text("note end", (sheet.plot.end, y + 16.0), FONT, &format!("time ({})", unit.0))
}

/// Lays entries out from left to right, and on as many lines as they need.
struct Legend<'a> {
    sheet: &'a mut Sheet,
    x: f64,
}

impl Legend<'_> {
    /// Writes `text` after room for a symbol, and returns that room.
    fn entry(&mut self, class: &str, symbol_width: f64, text: &str) -> Result<Rect, fmt::Error> {
        let indent = if symbol_width > 0.0 { symbol_width + 6.0 } else { 0.0 };
        let width = indent + text_width(text, FONT);
        if self.x + width > WIDTH - MARGIN {
            (self.x, self.sheet.y) = (self.sheet.plot.start, self.sheet.y + 20.0);
        }
        let symbol = Rect { x: self.x, y: self.sheet.y, width: symbol_width, height: 12.0 };
        self.sheet.text(class, (self.x + indent, symbol.centre().1), FONT, text)?;
        self.x += width + 18.0;
        Ok(symbol)
    }

    fn line(&mut self, class: &str, text: &str) -> fmt::Result {
        let symbol = self.entry("", 22.0, text)?;
        self.sheet.path(class, format!("M{} {}h22", Px(symbol.x), Px(symbol.centre().1)))
    }
}

pub(super) fn legend(sheet: &mut Sheet, picture: &Picture<'_>, scenes: &[Scene<'_>]) -> fmt::Result {
    let paints: Vec<Paint> = sheet.paints.iter().copied().collect();
    let mut legend = Legend { x: sheet.plot.start, sheet };
    for shades in paints.chunk_by(|one, next| one.hue == next.hue) {
        let symbol = legend.entry("", 12.0 * shades.len() as f64, shades[0].hue.name())?;
        for (index, paint) in shades.iter().enumerate() {
            let swatch = Rect { x: symbol.x + 12.0 * index as f64, width: 12.0, ..symbol };
            legend.sheet.rect(format_args!("{paint} edge"), swatch, "")?;
        }
    }
    if picture.shows(Layer::CriticalPath) && scenes.iter().any(|scene| scene.stall.is_none()) {
        legend.line("path", "critical path")?;
    }
    if let Some(limit) = picture.memory_limit {
        legend.line("limit", &format!("memory limit, {limit}"))?;
    }
    if scenes.iter().filter_map(Scene::shown_stall).any(|stall| stall.ops().any(|stuck| stuck.waits_for.is_some())) {
        legend.line("arrow", "waits for")?;
    }
    let numbering = scenes.first().filter(|_| legend.sheet.has_numbers);
    if picture.panels.iter().any(|panel| panel.cycle.len() == 1) {
        let symbol = legend.entry("", 22.0, "waits for an op that is never issued")?;
        legend.sheet.rect("stuck marked", symbol, "")?;
    }
    let notes = [
        numbering.map(|scene| format!("number: {}", scene.numbering())),
        paints.iter().any(|paint| paint.shade > 0).then(|| "darker: later chunk".into()),
        legend.sheet.has_merged.then(|| "narrow ops are merged, and height gives their share of time".into()),
    ];
    notes.iter().flatten().try_for_each(|note| legend.entry("note", 0.0, note).map(drop))?;
    sheet.y += 12.0 + MARGIN;
    Ok(())
}
