//! The rows of a panel: ops, idle gaps and the critical path.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};

use debubble_sim::{Idle, OpId, OpKind, WorkerId};

use super::canvas::{Canvas, FONT, Px, Rect, fitted, text_width};
use super::merge::Merged;
use super::{frame, marks, names, stall};
use crate::views::scene::{Item, Palette, Scene, Track, TrackKind};
use crate::views::{Layer, Picture, words};

/// The room for the names of streams.
pub(super) const STREAM_NAMES: f64 = 96.0;

/// A track with more ops than this under two pixels wide merges all that get no border.
const MAX_THIN_BOXES: f64 = 150.0;

/// Narrower boxes get no border, and only their name as hover text.
const BORDERED: f64 = 3.5;

const SMALLEST_FONT: f64 = 7.0;

pub(super) struct Rows<'a> {
    picture: &'a Picture<'a>,
    scene: &'a Scene<'a>,
    idle: Option<&'a Idle>,
    /// The height of a track of compute.
    height: f64,
    /// The ops of the critical path, if it is shown, each with the height of the line once it is drawn.
    critical: Option<HashMap<OpId, Option<f64>>>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(picture: &'a Picture<'a>, scene: &'a Scene<'a>, idle: Option<&'a Idle>, height: f64) -> Self {
        let path = idle.filter(|_| picture.shows(Layer::CriticalPath)).map(Idle::critical_path);
        Self {
            picture,
            scene,
            idle,
            height,
            critical: path.map(|path| path.iter().map(|op| (scene.drawn_op(*op), None)).collect()),
        }
    }

    pub(super) fn draw(mut self, canvas: &mut Canvas) -> fmt::Result {
        let (top, start) = (canvas.y, canvas.body.len());
        let mut tops = BTreeMap::new();
        for (index, group) in names::rows(self.scene).enumerate() {
            tops.extend(group.iter().map(|worker| (*worker, canvas.y)));
            names::draw(canvas, self.scene, index, group[0], self.height)?;
            match group {
                [worker] => self.worker(canvas, *worker)?,
                _ => self.group(canvas, group)?,
            }
        }
        // The grid lies under the rows, but its height is known only now.
        let (rows, bottom) = (canvas.body.split_off(start), std::mem::replace(&mut canvas.y, top));
        frame::grid(canvas, bottom - top)?;
        stall::zone(canvas, self.scene, bottom - top)?;
        canvas.write_str(&rows)?;
        self.critical_path(canvas)?;
        stall::draw(canvas, self.scene, &tops, self.height)?;
        canvas.y = bottom;
        Ok(())
    }

    /// Makes room for a track, and returns where it lies.
    fn band(&self, canvas: &mut Canvas, kind: TrackKind) -> Rect {
        let height = match kind {
            TrackKind::Compute => self.height,
            TrackKind::Sends => (0.15 * self.height).max(1.5),
            TrackKind::Transfers | TrackKind::Host => (0.64 * self.height).round(),
        };
        if kind != TrackKind::Sends {
            canvas.y += height;
        }
        Rect { x: canvas.plot.start, y: canvas.y - height, width: canvas.width(), height }
    }

    fn worker(&mut self, canvas: &mut Canvas, worker: WorkerId) -> fmt::Result {
        let shows_streams = self.picture.shows(Layer::Streams);
        let tracks =
            if shows_streams { self.scene.tracks_by_stream(worker) } else { self.scene.tracks_by_kind(worker) };
        let (palette, top) = (Palette::new(self.scene.program, worker), canvas.y);
        self.gaps(canvas, worker)?;
        for track in &tracks {
            let band = self.band(canvas, track.kind);
            if shows_streams {
                let name = fitted(&track.name, FONT - 1.0, STREAM_NAMES - 4.0);
                canvas.text("note end", (band.x - 6.0, band.centre().1), FONT - 1.0, &name)?;
            }
            self.track(canvas, track, &palette, band)?;
        }
        let needs_gap = shows_streams || canvas.y > top + self.height;
        marks::draw(canvas, self.scene, worker)?;
        if needs_gap {
            canvas.y += (0.3 * self.height).round();
        }
        Ok(())
    }

    fn track(&mut self, canvas: &mut Canvas, track: &Track, palette: &Palette, band: Rect) -> fmt::Result {
        let rects: Vec<Rect> =
            track.items.iter().map(|item| canvas.rect_of(item.start, item.end, band.y, band.height)).collect();
        let is_dense = rects.iter().filter(|rect| rect.width < 2.0 * canvas.resolution).count() as f64
            > MAX_THIN_BOXES / canvas.resolution;
        let narrow = if is_dense { BORDERED * canvas.resolution } else { 0.0 };
        if is_dense {
            let mut merged = Merged::new(band, 2.0 * canvas.resolution);
            let mut count = 0;
            for (item, rect) in track.items.iter().zip(&rects) {
                if rect.width < narrow {
                    self.merge(&mut merged, palette, item.op, *rect, 1.0);
                    count += 1;
                } else {
                    merged.hide(*rect);
                }
            }
            merged.draw(canvas, &format!("{count} narrow ops, merged"))?;
        }
        for (item, rect) in track.items.iter().zip(rects) {
            self.note_critical(item.op, band);
            if rect.width >= narrow {
                self.op(canvas, item, palette, rect, track.kind)?;
            }
        }
        Ok(())
    }

    /// A row of several workers has their mean shares.
    fn group(&mut self, canvas: &mut Canvas, workers: &[WorkerId]) -> fmt::Result {
        let band = self.band(canvas, TrackKind::Compute);
        let mut merged = Merged::new(band, 2.0 * canvas.resolution);
        for worker in workers {
            let palette = Palette::new(self.scene.program, *worker);
            let tracks = self.scene.tracks_by_kind(*worker);
            for item in tracks.iter().filter(|track| track.kind == TrackKind::Compute).flat_map(|track| &track.items) {
                let rect = canvas.rect_of(item.start, item.end, band.y, band.height);
                self.merge(&mut merged, &palette, item.op, rect, 1.0 / workers.len() as f64);
                self.note_critical(item.op, band);
            }
        }
        merged.draw(canvas, &format!("the compute of workers {} to {}, merged", workers[0], workers[workers.len() - 1]))
    }

    fn merge(&self, merged: &mut Merged, palette: &Palette, op: OpId, rect: Rect, weight: f64) {
        let parts = palette.parts(self.scene.program.op(op));
        let weight = weight / parts.len() as f64;
        parts.for_each(|part| merged.add(rect, part.colour.hue, weight));
    }

    fn op(&self, canvas: &mut Canvas, item: &Item, palette: &Palette, rect: Rect, kind: TrackKind) -> fmt::Result {
        let op = self.scene.program.op(item.op);
        let is_wide = rect.width >= BORDERED;
        let mut hover = words::name(op);
        if is_wide {
            let (about, range) = (words::about(op, self.scene.program), words::time_range(item.start, item.end));
            write!(hover, " on worker {}\n{about}\n{range}", op.worker())?;
            self.scene.difference(item.op).iter().try_for_each(|difference| write!(hover, "\n{difference}"))?;
        }
        let leader = self.scene.timeline.graph().leader(item.op);
        let is_faded =
            self.critical.as_ref().is_some_and(|critical| !critical.contains_key(&self.scene.drawn_op(leader)));
        let edge = if is_wide && kind != TrackKind::Sends { " edge" } else { "" };
        let faded = if is_faded { " faded" } else { "" };

        let parts = palette.parts(op);
        let height = rect.height / parts.len() as f64;
        for (index, part) in parts.enumerate() {
            let rect = Rect { y: rect.y + index as f64 * height, height, ..rect };
            canvas.rect(format_args!("{}{edge}{faded}", part.colour), rect, &hover)?;
            canvas.colours.insert(part.colour);
            if is_wide {
                let class = match (is_faded, part.colour.is_dark()) {
                    (true, _) => "label faded",
                    (false, true) => "label white",
                    (false, false) => "label",
                };
                let is_labelled = label(canvas, class, rect, &self.scene.label(op, part))?;
                canvas.has_numbers |= is_labelled && part.action.is_some();
            }
        }
        if self.scene.is_marked(item.op) { canvas.rect("finding", rect, "") } else { Ok(()) }
    }

    /// Gaps stay blank, but for their hover text and on request their main cause.
    fn gaps(&self, canvas: &mut Canvas, worker: WorkerId) -> fmt::Result {
        for gap in self.idle.iter().flat_map(|idle| idle.gaps(worker)) {
            let rect = canvas.rect_of(gap.start, gap.end, canvas.y, self.height);
            if rect.width < BORDERED * canvas.resolution {
                continue;
            }
            let hover =
                format!("idle for {}\n{}", words::time_range(gap.start, gap.end), words::gap_causes(gap).join("\n"));
            canvas.rect("gap", rect, &hover)?;
            if let Some(cause) = gap.causes.largest().filter(|_| self.picture.shows(Layer::Idle)) {
                label(canvas, "label cause", rect, words::cause(cause).0)?;
            }
        }
        Ok(())
    }

    /// The line runs near the bottom of a box, clear of its label, and straight across for a message.
    fn note_critical(&mut self, op: OpId, band: Rect) {
        if let Some(y) = self.critical.as_mut().and_then(|critical| critical.get_mut(&op))
            && !matches!(self.scene.program.op(op).kind(), OpKind::Send(_))
        {
            *y = Some(band.y + if self.scene.program.op(op).actions().len() > 1 { 0.99 } else { 0.86 } * band.height);
        }
    }

    fn critical_path(&self, canvas: &mut Canvas) -> fmt::Result {
        let (Some(idle), Some(heights)) = (self.idle, &self.critical) else { return Ok(()) };
        let mut outline = String::new();
        // Where the pen is, and how far it has yet to go on at that height.
        let mut pen: Option<(f64, f64, f64)> = None;
        for op in idle.critical_path() {
            let place = heights[&self.scene.drawn_op(*op)].zip(self.scene.timeline.span(*op));
            let place = place.map(|(y, span)| (canvas.x(span.start), y, canvas.x(span.end)));
            match (pen, place) {
                (Some((x, y, _)), Some((_, next_y, end))) if next_y == y || end < x + canvas.resolution => {
                    pen = Some((x, y, end));
                }
                (_, None) if matches!(self.scene.program.op(*op).kind(), OpKind::Send(_)) => {}
                _ => {
                    pen.iter().try_for_each(|(_, _, end)| write!(outline, "H{}", Px(*end)))?;
                    let verb = if pen.is_some() { 'L' } else { 'M' };
                    place.iter().try_for_each(|(x, y, _)| write!(outline, "{verb}{} {}", Px(*x), Px(*y)))?;
                    pen = place;
                }
            }
        }
        pen.iter().try_for_each(|(_, _, end)| write!(outline, "H{}", Px(*end)))?;
        canvas.path("path", outline)
    }
}

/// Writes `text` in the middle of `rect`, a little smaller if need be, and says whether it fitted.
/// A long name is cut short; a number never is.
fn label(canvas: &mut Canvas, class: &str, rect: Rect, text: &str) -> Result<bool, fmt::Error> {
    let (room, largest) = (rect.width - 1.5, FONT.min((0.78 * rect.height).floor()));
    let size = largest.min((room / text_width(text, 1.0)).floor());
    if text.is_empty() || largest < SMALLEST_FONT {
        Ok(false)
    } else if size >= SMALLEST_FONT.max(largest - 4.0) {
        canvas.text(class, rect.centre(), size, text).map(|()| true)
    } else if room > 7.0 * largest {
        canvas.text(class, rect.centre(), largest, &fitted(text, largest, room)).map(|()| true)
    } else {
        Ok(false)
    }
}
