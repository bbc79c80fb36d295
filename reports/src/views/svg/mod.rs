//! The timeline as SVG.
//!
//! It has its own background and follows the reader's light or dark setting, so it reads on any
//! page. It uses no script, so it looks the same as an image.

mod canvas;
mod frame;
mod header;
mod marks;
mod memory;
mod merge;
mod names;
mod rows;
mod stall;

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use debubble_sim::{Idle, Nanos};

use super::scene::Scene;
use super::text::{Markup, shortened};
use super::{Layer, Picture};
use canvas::{Canvas, FONT, MARGIN, Px, WIDTH};
use rows::Rows;

/// A panel of more workers than this merges neighbours into one row.
const MAX_ROWS: usize = 128;

impl Picture<'_> {
    /// Writes an SVG of under 5 MB. Ops too narrow to see are merged into their shares of time.
    pub fn write_svg(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut scenes = self.scenes();
        if !self.shows(Layer::Replicas) && self.workers.is_none() {
            for scene in &mut scenes {
                scene.find_identical();
                scene.keep_one_of_each_group();
            }
        }
        if self.shows(Layer::Streams) && scenes.iter().any(|scene| scene.workers.len() > MAX_ROWS) {
            return Err(io::Error::other(format!("an SVG shows the streams of at most {MAX_ROWS} workers")));
        }
        let idles: Vec<Option<Idle>> = scenes.iter().map(Scene::idle).collect();
        let mut resolutions = (0..12).map(|doublings| f64::from(1 << doublings));
        let canvas = resolutions.find_map(|resolution| self.draw(&scenes, &idles, resolution).ok());
        let canvas =
            canvas.ok_or_else(|| io::Error::other("there are too many rows for an SVG; choose fewer workers"))?;

        let height = Px(canvas.y.ceil());
        let size = format!(r#"width="{WIDTH}" height="{height}""#);
        write!(out, r#"<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}""#)?;
        writeln!(out, r#" font-size="{FONT}" kind="img">"#)?;
        writeln!(out, "<desc>{}</desc>", Markup(&shortened(&self.title, 300)))?;
        write!(out, "<style>\n{}", include_str!("style.css"))?;
        canvas.colours.iter().try_for_each(|colour| writeln!(out, ".{colour}{{fill:{}}}", colour.hex()))?;
        writeln!(out, "</style>\n<rect class=\"page\" {size}/>\n{}</svg>", canvas.body)
    }

    /// Fails if the picture grows too large.
    fn draw(&self, scenes: &[Scene<'_>], idles: &[Option<Idle>], resolution: f64) -> Result<Canvas, fmt::Error> {
        let (name_width, place_width) = names::widths(scenes);
        let place_column = MARGIN + name_width;
        let left = place_column + place_width + if self.shows(Layer::Streams) { rows::STREAM_NAMES } else { 0.0 };
        let stall_width = scenes.iter().map(stall::width).fold(0.0, f64::max);
        let memory_width = if self.shows(Layer::Memory) { memory::NOTE_WIDTH } else { 0.0 };
        // Where no time passes there is no axis to draw.
        let has_axis = self.end() > Nanos::ZERO;
        let plot = left..if has_axis { WIDTH - MARGIN - stall_width.max(memory_width).max(8.0) } else { left + 1.0 };
        let mut canvas =
            Canvas { y: MARGIN, plot, place_column, time: self.shown_time(), resolution, ..Canvas::default() };

        header::title(&mut canvas, self)?;
        if let Some(heatmap) = &self.overview.heatmap {
            let top = Px(canvas.y + 6.0);
            writeln!(canvas, r#"<g transform="translate(0 {top})">"#)?;
            heatmap.write(&mut canvas)?;
            writeln!(canvas, "</g>")?;
            canvas.y += heatmap.height() + 6.0;
        }
        let row_count: usize = scenes.iter().map(|scene| scene.workers.len().min(MAX_ROWS)).sum();
        let (least, room) = if self.shows(Layer::Streams) { (22.0, 160.0) } else { (6.0, 720.0) };
        // The arrows of a stall need room between the rows.
        let most = if stall_width > 0.0 { 46.0 } else { 30.0 };
        let row_height = (room / row_count.max(1) as f64).floor().clamp(least, most);
        let memory_scale = self.shows(Layer::Memory).then(|| memory::scale(scenes, self.memory_limit));
        for (scene, idle) in scenes.iter().zip(idles) {
            header::heading(&mut canvas, scene, idle.as_ref())?;
            Rows::new(self, scene, idle.as_ref(), row_height).draw(&mut canvas)?;
            if let Some(top) = memory_scale {
                memory::draw(&mut canvas, scene, top, self.memory_limit, row_height)?;
            }
            canvas.y += 6.0;
        }
        if has_axis {
            frame::axis(&mut canvas)?;
        }
        frame::legend(&mut canvas, self, scenes)?;
        header::differences(&mut canvas, scenes)?;
        Ok(canvas)
    }
}
