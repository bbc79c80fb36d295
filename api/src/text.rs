//! Text for people, in which the user's own text cannot steer a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use debubble_reports::Picture;
use debubble_reports::internal::{TerminalStyle, is_unprintable};

/// How a report is written as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TextStyle {
    /// The most characters in a line of a timeline.
    pub width: usize,
    /// Whether a timeline has ANSI colours.
    pub has_colour: bool,
}

impl Default for TextStyle {
    fn default() -> Self {
        Self { width: 100, has_colour: false }
    }
}

/// Text with control codes spelt out, as `\u{1b}`. Line breaks and tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_escaped = |character: char| is_unprintable(character) && !matches!(character, '\n' | '\t');
    if !text.contains(is_escaped) {
        return text.into();
    }
    text.chars().map(|c| if is_escaped(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Where every report writes its text. All that passes is made [`printable`], so no command can forget to.
pub struct Text<'a> {
    style: TextStyle,
    out: &'a mut dyn Write,
}

impl<'a> Text<'a> {
    pub(crate) fn new(style: TextStyle, out: &'a mut dyn Write) -> Self {
        Self { style, out }
    }

    /// Writes a small timeline, if it fits.
    pub(crate) fn timeline(&mut self, picture: &Picture<'_>) -> io::Result<()> {
        let style = if self.style.has_colour { TerminalStyle::Colour } else { TerminalStyle::Plain };
        picture.write_terminal(self.style.width, style, self.out)
    }

    /// For a file's content, which has its own escapes and must arrive unchanged.
    pub(crate) fn unchanged(&mut self) -> &mut dyn Write {
        self.out
    }
}

impl Write for Text<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write_all(printable(&String::from_utf8_lossy(bytes)).as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Passes JSON on, with the control codes that JSON lets stand written as its escapes. They mean the same.
pub(crate) struct JsonText<'a>(pub &'a mut dyn Write);

impl Write for JsonText<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().all(|byte| *byte < 0x7f) {
            return self.0.write(bytes);
        }
        for character in String::from_utf8_lossy(bytes).chars() {
            match character {
                '\u{7f}'.. if is_unprintable(character) => write!(self.0, "\\u{:04x}", u32::from(character))?,
                _ => write!(self.0, "{character}")?,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// `1 worker` or `4 workers`.
pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
