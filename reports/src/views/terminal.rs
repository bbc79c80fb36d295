//! A small timeline in text.

use std::io::{self, Write};

use debubble_sim::{ActionKind, Nanos, OpRef};

use super::scene::{BoxPart, Colour, Item, Palette, Scene, TrackKind};
use super::text::shortened;
use super::{Picture, words};

/// The most workers in a timeline in text.
pub const TERMINAL_WORKERS: usize = 16;

/// The width of a worker's number and the bar after it.
const GUTTER: usize = 8;

/// The most characters of the name of a stuck op.
const STUCK_NAME: usize = 24;

/// How a timeline is written as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TerminalStyle {
    /// Characters alone.
    Plain,
    /// The same characters, on backgrounds from the 256 colours of ANSI terminals.
    Colour,
}

#[derive(Clone, Copy, PartialEq)]
struct Cell(char, Option<Colour>);

const IDLE: Cell = Cell('.', None);

impl Picture<'_> {
    /// Writes the compute of each panel that fits in `width` characters, each followed by a blank
    /// line. A panel fits if it has at most 16 workers and nine ops in ten get a character.
    #[doc(hidden)]
    pub fn write_terminal(&self, width: usize, style: TerminalStyle, out: &mut dyn Write) -> io::Result<()> {
        self.scenes().iter().try_for_each(|scene| write_scene(scene, width, style, out))
    }
}

fn write_scene(scene: &Scene<'_>, width: usize, style: TerminalStyle, out: &mut dyn Write) -> io::Result<()> {
    if scene.workers.len() > TERMINAL_WORKERS {
        return Ok(());
    }
    let stuck_width = if scene.shown_stall().is_some() { STUCK_NAME + 10 } else { 0 };
    let compute =
        |worker: &_| scene.tracks_by_kind(*worker).into_iter().filter(|track| track.kind == TrackKind::Compute);
    let rows: Vec<Vec<Item>> =
        scene.workers.iter().map(|w| compute(w).flat_map(|track| track.items).collect()).collect();
    let Some(scale) = scale(scene, &rows, width.saturating_sub(GUTTER + 1 + stuck_width)) else { return Ok(()) };

    if !scene.title.is_empty() {
        writeln!(out, "{}", scene.title)?;
    }
    for (worker, items) in scene.workers.iter().zip(&rows) {
        write!(out, "{:>1$} |", worker.0, GUTTER - 2)?;
        write_cells(&cells(scene, &Palette::new(scene.program, *worker), items, scale), style, out)?;
        match scene.shown_stall().and_then(|stall| stall.workers[worker].first()) {
            Some(stuck) => {
                writeln!(out, "| stuck at {}", shortened(words::name(scene.program.op(stuck.op)), STUCK_NAME))?
            }
            None => writeln!(out, "|")?,
        }
    }
    let columns = column(scene, scene.time.end, scale);
    let (start, end) = (scene.time.start.to_string(), scene.time.end.to_string());
    writeln!(out, "{:1$}{start} {end:>2$}\n", "", GUTTER - 1, (columns + 1).saturating_sub(start.len()))
}

/// The columns to a nanosecond, if the ops fit. A short op gets a whole number of them, so that
/// equal ops look equal.
fn scale(scene: &Scene<'_>, rows: &[Vec<Item>], most: usize) -> Option<f64> {
    let mut times: Vec<Nanos> = rows.iter().flatten().map(|item| item.end - item.start).collect();
    let tenth = times.len().checked_sub(1)? / 10;
    let whole = scene.time.end - scene.time.start;
    let short = whole.min(*times.select_nth_unstable(tenth).1).0 as f64;
    let each = (most as f64 * short / whole.0 as f64).floor().min(6.0);
    (each >= 1.0).then_some(each / short)
}

fn column(scene: &Scene<'_>, time: Nanos, scale: f64) -> usize {
    ((time.min(scene.time.end) - scene.time.start).0 as f64 * scale).round() as usize
}

fn cells(scene: &Scene<'_>, palette: &Palette, items: &[Item], scale: f64) -> Vec<Cell> {
    let mut cells = vec![IDLE; column(scene, scene.time.end, scale)];
    for item in items {
        let op = scene.program.op(item.op);
        let cells = &mut cells[column(scene, item.start, scale)..column(scene, item.end, scale)];
        let parts: Vec<BoxPart> = palette.parts(op).collect();
        let mut texts: Vec<String> = parts.iter().map(|part| text(scene, op, *part)).collect();
        if op.actions().len() > 0 && texts.iter().map(String::len).sum::<usize>() > cells.len() {
            texts.iter_mut().for_each(|text| text.truncate(1));
        }
        let written =
            parts.iter().zip(&texts).flat_map(|(part, text)| text.chars().map(|c| Cell(c, Some(part.colour))));
        let filled = written.chain(std::iter::repeat(Cell('-', parts.last().map(|part| part.colour))));
        cells.iter_mut().zip(filled).for_each(|(cell, written)| *cell = written);
    }
    cells
}

/// The halves of an overlapped pair are in lower case.
fn text(scene: &Scene<'_>, op: OpRef<'_>, part: BoxPart) -> String {
    match part.action.map(|action| action.kind) {
        None => ascii_name(op),
        Some(ActionKind::Update) => "U".into(),
        Some(kind) if op.actions().len() > 1 => {
            format!("{}{}", kind.letter().to_ascii_lowercase(), scene.label(op, part))
        }
        Some(kind) => format!("{}{}", kind.letter(), scene.label(op, part)),
    }
}

/// Only ASCII is sure to take one column.
fn ascii_name(op: OpRef<'_>) -> String {
    let name = op.name().map_or("#".into(), |name| shortened(name, 200));
    name.chars().map(|character| if character.is_ascii() { character } else { '?' }).collect()
}

fn write_cells(cells: &[Cell], style: TerminalStyle, out: &mut dyn Write) -> io::Result<()> {
    for run in cells.chunk_by(|one, next| one.1 == next.1) {
        let text: String = run.iter().map(|cell| cell.0).collect();
        match run[0].1.filter(|_| style == TerminalStyle::Colour) {
            Some(colour) => {
                // The colour cube has the levels 0, 95, 135, 175, 215 and 255.
                let [red, green, blue] =
                    colour.rgb().map(|value| if value < 48 { 0 } else { (value.max(75) - 35) / 40 });
                let (ink, background) = (if colour.is_dark() { 231 } else { 16 }, 16 + 36 * red + 6 * green + blue);
                write!(out, "\x1b[38;5;{ink};48;5;{background}m{text}\x1b[0m")?;
            }
            None => write!(out, "{text}")?,
        }
    }
    Ok(())
}
