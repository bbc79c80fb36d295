//! The timeline as SVG.
//!
//! It has its own background and follows the reader's light or dark setting, so it reads on any
//! page. It uses no script, so it looks the same as an image.

mod frame;
mod memory;
mod merge;
mod rows;
mod sheet;
mod stall;

use std::fmt;
use std::io::{self, Write};

use debubble_sim::{Idle, Nanos};

use super::scene::Scene;
use super::text::{Markup, shortened};
use super::{Layer, Picture};
use rows::Rows;
use sheet::{FONT, MARGIN, Px, Sheet, WIDTH, fitted};

/// A panel of more workers than this merges neighbours into one row.
const MOST_ROWS: usize = 128;

impl Picture<'_> {
    /// Writes an SVG of under 5 MB. Ops too narrow to see are merged into their shares of time.
    pub fn write_svg(&self, out: &mut dyn Write) -> io::Result<()> {
        let scenes = self.scenes();
        if self.shows(Layer::Streams) && scenes.iter().any(|scene| scene.workers.len() > MOST_ROWS) {
            return Err(io::Error::other(format!("an SVG shows the streams of at most {MOST_ROWS} workers")));
        }
        let idles: Vec<Option<Idle>> = scenes.iter().map(Scene::idle).collect();
        let mut grains = (0..12).map(|doublings| f64::from(1 << doublings));
        let sheet = grains.find_map(|grain| self.draw(&scenes, &idles, grain).ok());
        let sheet =
            sheet.ok_or_else(|| io::Error::other("there are too many rows for an SVG; choose fewer workers"))?;

        let height = Px(sheet.y.ceil());
        let size = format!(r#"width="{WIDTH}" height="{height}""#);
        write!(out, r#"<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}""#)?;
        writeln!(out, r#" font-size="{FONT}" role="img">"#)?;
        writeln!(out, "<desc>{}</desc>", Markup(&shortened(&self.title, 300)))?;
        write!(out, "<style>\n{}", include_str!("style.css"))?;
        sheet.paints.iter().try_for_each(|paint| writeln!(out, ".{paint}{{fill:{}}}", paint.hex()))?;
        writeln!(out, "</style>\n<rect class=\"page\" {size}/>\n{}</svg>", sheet.body)
    }

    /// Fails if the picture grows too large.
    fn draw(&self, scenes: &[Scene<'_>], idles: &[Option<Idle>], grain: f64) -> Result<Sheet, fmt::Error> {
        let left = MARGIN + rows::gutter(self, scenes);
        let stall_width = scenes.iter().map(stall::width).fold(0.0, f64::max);
        let memory_width = if self.shows(Layer::Memory) { memory::NOTE_WIDTH } else { 0.0 };
        // Where no time passes there is no axis to draw.
        let has_axis = self.end() > Nanos::ZERO;
        let plot = left..if has_axis { WIDTH - MARGIN - stall_width.max(memory_width).max(8.0) } else { left + 1.0 };
        let mut sheet = Sheet { y: MARGIN, plot, time: self.shown_time(), grain, ..Sheet::default() };

        let title = fitted(&shortened(&self.title, 300), 17.0, WIDTH - 2.0 * MARGIN);
        sheet.text("title", (MARGIN, sheet.y + 8.0), FONT + 4.0, &title)?;
        sheet.y += 20.0;
        let row_count: usize = scenes.iter().map(|scene| scene.workers.len().min(MOST_ROWS)).sum();
        let (least, room) = if self.shows(Layer::Streams) { (22.0, 160.0) } else { (6.0, 720.0) };
        // The arrows of a stall need room between the rows.
        let most = if stall_width > 0.0 { 46.0 } else { 30.0 };
        let row_height = (room / row_count.max(1) as f64).floor().clamp(least, most);
        for (scene, idle) in scenes.iter().zip(idles) {
            heading(&mut sheet, scene, idle.as_ref())?;
            Rows::new(self, scene, idle.as_ref(), row_height).draw(&mut sheet)?;
            if self.shows(Layer::Memory) {
                memory::draw(&mut sheet, scene, self.memory_limit, row_height)?;
            }
            sheet.y += 6.0;
        }
        if has_axis {
            frame::axis(&mut sheet)?;
        }
        frame::legend(&mut sheet, self, scenes)?;
        Ok(sheet)
    }
}

fn heading(sheet: &mut Sheet, scene: &Scene<'_>, idle: Option<&Idle>) -> fmt::Result {
    let (place, outcome) = ((MARGIN, sheet.y + 12.0), scene.outcome(idle));
    sheet.y += 26.0;
    let parts = [("strong", &*scene.title), (if idle.is_some() { "note" } else { "alarm" }, &outcome)];
    sheet.phrases(place, FONT + 1.0, &parts)
}
