//! The drawing surface: its geometry, and the few shapes that everything is made of.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};
use std::ops::Range;

use debubble_sim::Nanos;

use crate::views::scene::Colour;
use crate::views::text::Markup;

pub(super) const WIDTH: f64 = 1200.0;
pub(super) const MARGIN: f64 = 16.0;
pub(super) const FONT: f64 = 12.0;

/// What is drawn stays under this many bytes, so that the whole file stays under 5 MB.
const SIZE_LIMIT: usize = 4_500_000;

/// A coordinate, to a hundredth of a pixel.
pub(super) struct Px(pub f64);

impl Display for Px {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", (self.0 * 100.0).round() / 100.0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Rect {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

impl Rect {
    pub(super) fn centre(self) -> (f64, f64) {
        (self.x + self.width / 2.0, self.y + self.height / 2.0)
    }
}

/// Writing to it fails once it holds too much.
#[derive(Default)]
pub(super) struct Canvas {
    pub body: String,
    /// The top of what is drawn next.
    pub y: f64,
    /// Where the time axis begins and ends.
    pub plot: Range<f64>,
    /// Where the second part of the rows' names begins.
    pub place_column: f64,
    pub time: Range<Nanos>,
    /// The finest detail in pixels: one, unless that made too large a file.
    pub resolution: f64,
    /// The colours used so far.
    pub colours: BTreeSet<Colour>,
    /// Whether the legend must explain numbers in boxes.
    pub has_numbers: bool,
    /// Whether it must explain merged ops.
    pub has_merged: bool,
}

impl Write for Canvas {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.body.push_str(text);
        if self.body.len() > SIZE_LIMIT { Err(fmt::Error) } else { Ok(()) }
    }
}

impl Canvas {
    pub(super) fn width(&self) -> f64 {
        self.plot.end - self.plot.start
    }

    /// Times outside the window are at its edges.
    pub(super) fn x(&self, time: Nanos) -> f64 {
        let share = (time.min(self.time.end) - self.time.start).0 as f64 / (self.time.end - self.time.start).0 as f64;
        self.plot.start + share * self.width()
    }

    pub(super) fn rect_of(&self, start: Nanos, end: Nanos, y: f64, height: f64) -> Rect {
        Rect { x: self.x(start), y, width: self.x(end) - self.x(start), height }
    }

    /// `hover` must be printable, apart from its line breaks.
    pub(super) fn rect(&mut self, class: impl Display, rect: Rect, hover: &str) -> fmt::Result {
        let [x, y, width, height] = [rect.x, rect.y, rect.width, rect.height].map(Px);
        write!(self, r#"<rect class="{class}" x="{x}" y="{y}" width="{width}" height="{height}""#)?;
        if hover.is_empty() { writeln!(self, "/>") } else { writeln!(self, "><title>{}</title></rect>", Markup(hover)) }
    }

    /// Printable text whose middle is at `y`.
    pub(super) fn text(&mut self, class: &str, (x, y): (f64, f64), size: f64, text: &str) -> fmt::Result {
        write!(self, r#"<text x="{}" y="{}""#, Px(x), Px(y + 0.35 * size))?;
        if !class.is_empty() {
            write!(self, r#" class="{class}""#)?;
        }
        if size != FONT {
            write!(self, r#" font-size="{}""#, Px(size))?;
        }
        writeln!(self, ">{}</text>", Markup(text))
    }

    /// Texts in a row, each with its class. The viewer spaces them, since only it knows the font's widths.
    pub(super) fn phrases(&mut self, (x, y): (f64, f64), size: f64, parts: &[(&str, &str)]) -> fmt::Result {
        write!(self, r#"<text x="{}" y="{}" font-size="{}">"#, Px(x), Px(y + 0.35 * size), Px(size))?;
        for (index, (class, text)) in parts.iter().filter(|(_, text)| !text.is_empty()).enumerate() {
            write!(
                self,
                r#"<tspan class="{class}" dx="{}">{}</tspan>"#,
                if index == 0 { 0 } else { 10 },
                Markup(text)
            )?;
        }
        writeln!(self, "</text>")
    }

    pub(super) fn path(&mut self, class: impl Display, outline: impl Display) -> fmt::Result {
        writeln!(self, r#"<path class="{class}" d="{outline}"/>"#)
    }

    /// The area under columns of equal width, from the left of the plot. Heights are shares of the band's.
    pub(super) fn area(
        &mut self,
        class: impl Display,
        band: Rect,
        column_width: f64,
        heights: impl Iterator<Item = f64>,
    ) -> fmt::Result {
        let bottom = band.y + band.height;
        let mut outline = format!("M{} {}", Px(band.x), Px(bottom));
        let (mut level, mut is_empty) = (0.0, true);
        for (column, height) in heights.enumerate() {
            if height != level {
                let x = (band.x + column as f64 * column_width).min(band.x + band.width);
                write!(outline, "H{}V{}", Px(x), Px(bottom - height * band.height))?;
                (level, is_empty) = (height, false);
            }
        }
        if is_empty {
            Ok(())
        } else {
            self.path(class, format_args!("{outline}H{}V{}z", Px(band.x + band.width), Px(bottom)))
        }
    }
}

/// About how wide Helvetica sets `text`, erring on the wide side.
pub(super) fn text_width(text: &str, size: f64) -> f64 {
    let width = |character: char| match character {
        ' ' | '.' | ',' | ':' | ';' | '/' | '(' | ')' | 'f' | 'i' | 'j' | 'l' | 'r' | 't' | 'I' => 0.32,
        'm' | 'w' | 'M' | 'W' | '%' | '@' => 0.88,
        'A'..='Z' | '&' => 0.71,
        _ if character.is_ascii() => 0.56,
        _ => 1.0,
    };
    text.chars().map(width).sum::<f64>() * size
}

/// As much of `text` as fits in `width`, with an ellipsis if that is not all.
pub(super) fn fitted(text: &str, size: f64, width: f64) -> String {
    if text_width(text, size) <= width {
        return text.to_owned();
    }
    let mut left = width - size;
    let kept = text.chars().take_while(|character| {
        left -= text_width(character.encode_utf8(&mut [0; 4]), size);
        left >= 0.0
    });
    kept.chain(['…']).collect()
}
