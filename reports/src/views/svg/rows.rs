//! The rows of a panel: ops, idle gaps and the critical path.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};

use debubble_sim::{Idle, OpId, OpKind, WorkerId};

use super::merge::Merged;
use super::sheet::{FONT, MARGIN, Px, Rect, Sheet, fitted, text_width};
use super::{MOST_ROWS, frame, stall};
use crate::views::scene::{Item, Painter, Role, Scene, Track};
use crate::views::{Layer, Picture, words};

/// The room for the names of streams.
const STREAM_NAMES: f64 = 96.0;

/// A track with more ops than this under two pixels wide merges all that get no border.
const HAIRLINES: f64 = 150.0;

/// Narrower boxes get no border, and only their name as hover text.
const BORDERED: f64 = 3.5;

const SMALLEST_FONT: f64 = 7.0;

/// The workers of each row.
pub(super) fn groups<'a>(scene: &'a Scene<'_>) -> impl ExactSizeIterator<Item = &'a [WorkerId]> {
    scene.workers.chunks(scene.workers.len().div_ceil(MOST_ROWS).max(1))
}

/// The room to the left of the time axis.
pub(super) fn gutter(picture: &Picture<'_>, scenes: &[Scene<'_>]) -> f64 {
    let last = scenes.iter().filter_map(|scene| scene.workers.last()).max().copied().unwrap_or_default();
    let names = if picture.shows(Layer::Streams) { STREAM_NAMES } else { 0.0 };
    (text_width(&format!("worker {last}"), FONT) + 10.0 + names).ceil()
}

/// Names a row, or of rows too thin for a name each every second, fourth or eighth.
pub(super) fn name_row(sheet: &mut Sheet, index: usize, worker: WorkerId, height: f64) -> fmt::Result {
    let every = ((FONT + 2.0) / height).ceil() as usize;
    if !index.is_multiple_of(every.next_power_of_two()) {
        return Ok(());
    }
    sheet.text("", (MARGIN, sheet.y + height / 2.0), FONT, &format!("worker {worker}"))
}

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
        Self { picture, scene, idle, height, critical: path.map(|path| path.iter().map(|op| (*op, None)).collect()) }
    }

    pub(super) fn draw(mut self, sheet: &mut Sheet) -> fmt::Result {
        let (top, start) = (sheet.y, sheet.body.len());
        let mut tops = BTreeMap::new();
        for (index, group) in groups(self.scene).enumerate() {
            tops.extend(group.iter().map(|worker| (*worker, sheet.y)));
            name_row(sheet, index, group[0], self.height)?;
            match group {
                [worker] => self.worker(sheet, *worker)?,
                _ => self.group(sheet, group)?,
            }
        }
        // The grid lies under the rows, but its height is known only now.
        let (rows, bottom) = (sheet.body.split_off(start), std::mem::replace(&mut sheet.y, top));
        frame::grid(sheet, bottom - top)?;
        sheet.write_str(&rows)?;
        self.critical_path(sheet)?;
        stall::draw(sheet, self.scene, &tops, self.height, bottom)?;
        sheet.y = bottom;
        Ok(())
    }

    /// Makes room for a track, and returns where it lies.
    fn band(&self, sheet: &mut Sheet, role: Role) -> Rect {
        let height = match role {
            Role::Compute => self.height,
            Role::Sends => (0.15 * self.height).max(1.5),
            Role::Transfers | Role::Host => (0.64 * self.height).round(),
        };
        if role != Role::Sends {
            sheet.y += height;
        }
        Rect { x: sheet.plot.start, y: sheet.y - height, width: sheet.width(), height }
    }

    fn worker(&mut self, sheet: &mut Sheet, worker: WorkerId) -> fmt::Result {
        let is_unfolded = self.picture.shows(Layer::Streams);
        let tracks = if is_unfolded { self.scene.unfolded(worker) } else { self.scene.folded(worker) };
        let (painter, top) = (Painter::new(self.scene.program, worker), sheet.y);
        self.gaps(sheet, worker)?;
        for track in &tracks {
            let band = self.band(sheet, track.role);
            if is_unfolded {
                let name = fitted(&track.name, FONT - 1.0, STREAM_NAMES - 4.0);
                sheet.text("note end", (band.x - 6.0, band.centre().1), FONT - 1.0, &name)?;
            }
            self.track(sheet, track, &painter, band)?;
        }
        if is_unfolded || sheet.y > top + self.height {
            sheet.y += (0.3 * self.height).round();
        }
        Ok(())
    }

    fn track(&mut self, sheet: &mut Sheet, track: &Track, painter: &Painter, band: Rect) -> fmt::Result {
        let rects: Vec<Rect> =
            track.items.iter().map(|item| sheet.rect_of(item.start, item.end, band.y, band.height)).collect();
        let is_dense =
            rects.iter().filter(|rect| rect.width < 2.0 * sheet.grain).count() as f64 > HAIRLINES / sheet.grain;
        let narrow = if is_dense { BORDERED * sheet.grain } else { 0.0 };
        if is_dense {
            let mut merged = Merged::new(band, 2.0 * sheet.grain);
            let mut count = 0;
            for (item, rect) in track.items.iter().zip(&rects) {
                if rect.width < narrow {
                    self.merge(&mut merged, painter, item.op, *rect, 1.0);
                    count += 1;
                } else {
                    merged.hide(*rect);
                }
            }
            merged.draw(sheet, &format!("{count} narrow ops, merged"))?;
        }
        for (item, rect) in track.items.iter().zip(rects) {
            self.note_critical(item.op, band);
            if rect.width >= narrow {
                self.op(sheet, item, painter, rect, track.role)?;
            }
        }
        Ok(())
    }

    /// A row of several workers has their mean shares.
    fn group(&mut self, sheet: &mut Sheet, workers: &[WorkerId]) -> fmt::Result {
        let band = self.band(sheet, Role::Compute);
        let mut merged = Merged::new(band, 2.0 * sheet.grain);
        for worker in workers {
            let painter = Painter::new(self.scene.program, *worker);
            let tracks = self.scene.folded(*worker);
            for item in tracks.iter().filter(|track| track.role == Role::Compute).flat_map(|track| &track.items) {
                let rect = sheet.rect_of(item.start, item.end, band.y, band.height);
                self.merge(&mut merged, &painter, item.op, rect, 1.0 / workers.len() as f64);
                self.note_critical(item.op, band);
            }
        }
        merged.draw(sheet, &format!("the compute of workers {} to {}, merged", workers[0], workers[workers.len() - 1]))
    }

    fn merge(&self, merged: &mut Merged, painter: &Painter, op: OpId, rect: Rect, weight: f64) {
        let pieces = painter.pieces(self.scene.program.op(op));
        let weight = weight / pieces.len() as f64;
        pieces.for_each(|piece| merged.add(rect, piece.paint.hue, weight));
    }

    fn op(&self, sheet: &mut Sheet, item: &Item, painter: &Painter, rect: Rect, role: Role) -> fmt::Result {
        let op = self.scene.program.op(item.op);
        let is_wide = rect.width >= BORDERED;
        let mut hover = words::name(op);
        if is_wide {
            let (about, stretch) = (words::about(op, self.scene.program), words::stretch(item.start, item.end));
            write!(hover, " on worker {}\n{about}\n{stretch}", op.worker())?;
        }
        let leader = self.scene.timeline.graph().leader(item.op);
        let is_faded = self.critical.as_ref().is_some_and(|critical| !critical.contains_key(&leader));
        let edge = if is_wide && role != Role::Sends { " edge" } else { "" };
        let faded = if is_faded { " faded" } else { "" };

        let pieces = painter.pieces(op);
        let height = rect.height / pieces.len() as f64;
        for (index, piece) in pieces.enumerate() {
            let rect = Rect { y: rect.y + index as f64 * height, height, ..rect };
            sheet.rect(format_args!("{}{edge}{faded}", piece.paint), rect, &hover)?;
            sheet.paints.insert(piece.paint);
            if is_wide {
                let class = match (is_faded, piece.paint.is_dark()) {
                    (true, _) => "label faded",
                    (false, true) => "label white",
                    (false, false) => "label",
                };
                let is_labelled = label(sheet, class, rect, &self.scene.label(op, piece))?;
                sheet.has_numbers |= is_labelled && piece.action.is_some();
            }
        }
        Ok(())
    }

    /// Gaps stay blank, but for their hover text and on request their main cause.
    fn gaps(&self, sheet: &mut Sheet, worker: WorkerId) -> fmt::Result {
        for gap in self.idle.iter().flat_map(|idle| idle.gaps(worker)) {
            let rect = sheet.rect_of(gap.start, gap.end, sheet.y, self.height);
            if rect.width < BORDERED * sheet.grain {
                continue;
            }
            let hover =
                format!("idle for {}\n{}", words::stretch(gap.start, gap.end), words::gap_causes(gap).join("\n"));
            sheet.rect("gap", rect, &hover)?;
            if let Some(cause) = gap.causes.largest().filter(|_| self.picture.shows(Layer::Idle)) {
                label(sheet, "label cause", rect, words::cause(cause).0)?;
            }
        }
        Ok(())
    }

    /// The line runs near the foot of a box, clear of its label, and straight across for a message.
    fn note_critical(&mut self, op: OpId, band: Rect) {
        if let Some(y) = self.critical.as_mut().and_then(|critical| critical.get_mut(&op))
            && !matches!(self.scene.program.op(op).kind(), OpKind::Send(_))
        {
            *y = Some(band.y + if self.scene.program.op(op).actions().len() > 1 { 0.99 } else { 0.86 } * band.height);
        }
    }

    fn critical_path(&self, sheet: &mut Sheet) -> fmt::Result {
        let (Some(idle), Some(heights)) = (self.idle, &self.critical) else { return Ok(()) };
        let mut outline = String::new();
        // Where the pen is, and how far it has yet to go on at that height.
        let mut pen: Option<(f64, f64, f64)> = None;
        for op in idle.critical_path() {
            let place = heights[op].zip(self.scene.timeline.span(*op));
            let place = place.map(|(y, span)| (sheet.x(span.start), y, sheet.x(span.end)));
            match (pen, place) {
                (Some((x, y, _)), Some((_, next_y, end))) if next_y == y || end < x + sheet.grain => {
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
        sheet.path("path", outline)
    }
}

/// Writes `text` in the middle of `rect`, a little smaller if need be, and says whether it fitted.
/// A long name is cut short; a number never is.
fn label(sheet: &mut Sheet, class: &str, rect: Rect, text: &str) -> Result<bool, fmt::Error> {
    let (room, largest) = (rect.width - 1.5, FONT.min((0.78 * rect.height).floor()));
    let size = largest.min((room / text_width(text, 1.0)).floor());
    if text.is_empty() || largest < SMALLEST_FONT {
        Ok(false)
    } else if size >= SMALLEST_FONT.max(largest - 4.0) {
        sheet.text(class, rect.centre(), size, text).map(|()| true)
    } else if room > 7.0 * largest {
        sheet.text(class, rect.centre(), largest, &fitted(text, largest, room)).map(|()| true)
    } else {
        Ok(false)
    }
}
