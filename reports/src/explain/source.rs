//! Pointing at ops in the file that they came from.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use debubble_sim::{OpId, Places, Program};

use super::script::{self, Script};
use crate::printable;

/// The most bytes quoted of one line, its margins apart. A line may be megabytes long.
const WIDTH: usize = 96;

/// The bytes quoted on either side of the marks, where a line is cut.
const MARGIN: usize = 16;

/// The text of a file, and where each op stands in it.
#[derive(Debug)]
pub struct SourceText<'a> {
    path: &'a str,
    text: &'a str,
    places: &'a Places,
    lines: OnceCell<Vec<Line>>,
    script: Option<Script<'a>>,
}

#[derive(Debug)]
struct Line {
    bytes: Range<usize>,
    is_ascii: bool,
}

impl<'a> SourceText<'a> {
    /// `places` holds the bytes of `text` that each op came from.
    pub fn new(path: &'a str, text: &'a str, places: &'a Places) -> Self {
        Self { path, text, places, lines: OnceCell::new(), script: None }
    }

    /// Quotes the script in place of the file, where the ops of `program` have a `source`. `lines` has its code.
    #[doc(hidden)]
    pub fn with_script(self, program: &'a Program, lines: Option<&'a BTreeMap<String, String>>) -> Self {
        Self { script: Some(Script { program, lines }), ..self }
    }

    /// Whether the program was recorded from a script, so that the names of its events are not the user's.
    pub(super) fn is_captured(&self) -> bool {
        self.script.is_some_and(|script| script.lines.is_some())
    }

    /// The `source` of `op`: its place in a script, and then its callers'.
    pub(super) fn script_places(&self, op: OpId) -> Vec<String> {
        self.text_of(op).map(script::places).unwrap_or_default()
    }

    fn place(&self, op: OpId) -> Option<Range<usize>> {
        self.places.get(op).filter(|place| self.text.get(place.clone()).is_some())
    }

    pub(super) fn text_of(&self, op: OpId) -> Option<&'a str> {
        self.place(op).map(|place| &self.text[place])
    }

    /// The line and the column at which `op` starts, counted from 1.
    pub(super) fn position_of(&self, op: OpId) -> Option<(usize, usize)> {
        self.place(op).map(|place| self.position(place.start))
    }

    fn position(&self, offset: usize) -> (usize, usize) {
        let (number, line) = self.line_at(offset);
        let before = &self.text[line.bytes.start..offset];
        (number, 1 + if line.is_ascii { before.len() } else { before.chars().count() })
    }

    fn line_at(&self, offset: usize) -> (usize, &Line) {
        let lines = self.lines.get_or_init(|| {
            let ending = if self.text.contains('\n') { '\n' } else { '\r' };
            let lines = self.text.split(ending).scan(0, |start, line| {
                let bytes = *start..*start + line.trim_end().len();
                *start += line.len() + 1;
                Some(Line { bytes, is_ascii: line.is_ascii() })
            });
            lines.collect()
        });
        let number = lines.partition_point(|line| line.bytes.start <= offset);
        (number, &lines[number - 1])
    }

    /// The lines that hold these ops, with each underlined. Of an op that spans lines, the first is shown.
    pub(super) fn quote(&self, marks: &[(OpId, String)]) -> Option<String> {
        let places = marks.iter().map(|(op, _)| (*op, self.script_places(*op)));
        if let Some(quote) = self.script.and_then(|script| script.quote(places)) {
            return Some(quote);
        }
        let mut marks: Vec<(Range<usize>, &str)> =
            marks.iter().filter_map(|(op, words)| Some((self.clipped(self.place(*op)?), words.as_str()))).collect();
        let (line, column) = self.position(marks.first()?.0.start);
        marks.sort_by_key(|(place, _)| place.start);
        marks.dedup_by_key(|(place, _)| place.start);

        let mut group = Group::with_level(Level::ERROR).element(Origin::path(self.path).line(line).char_column(column));
        let mut rest = &marks[..];
        while let Some((first, _)) = rest.first() {
            let end = self.line_at(first.start).1.bytes.end.min(first.start + WIDTH);
            let (near, far) = rest.split_at(rest.iter().take_while(|(place, _)| place.end <= end).count().max(1));
            group = group.element(self.excerpt(near));
            rest = far;
        }
        let quote = Renderer::plain().term_width(usize::from(u16::MAX)).render(&[group]);
        let lines = quote.lines().filter(|line| !matches!(line.trim(), "|" | ":::"));
        Some(lines.map(|line| format!("  {}", line.trim_end())).collect::<Vec<_>>().join("\n"))
    }

    fn clipped(&self, place: Range<usize>) -> Range<usize> {
        let end = place.end.min(self.line_at(place.start).1.bytes.end).min(place.start + WIDTH);
        place.start..self.boundary_before(end).max(place.start)
    }

    /// A piece of one line, around marks that are near each other.
    fn excerpt(&self, marks: &[(Range<usize>, &str)]) -> Snippet<'static, annotate_snippets::Annotation<'static>> {
        let first = marks[0].0.start;
        let last = marks.iter().map(|(place, _)| place.end).max().unwrap_or(first);
        let (number, Line { bytes, .. }) = self.line_at(first);
        let margin = if bytes.len() <= WIDTH + MARGIN { WIDTH + MARGIN } else { MARGIN };
        let start = self.boundary_before(first.saturating_sub(margin).max(bytes.start));
        let end = self.boundary_before((last + margin).min(bytes.end).max(last));
        let dots = |is_cut| if is_cut { "..." } else { "" };
        let (before, after) = (dots(start > bytes.start), dots(end < bytes.end));
        let shift = |offset: usize| offset - start + before.len();
        let annotations = marks.iter().map(|(place, words)| {
            let label = Some(printable(words).to_string()).filter(|label| !label.is_empty());
            AnnotationKind::Primary.span(shift(place.start)..shift(place.end)).label(label)
        });
        let text = format!("{before}{}{after}", &self.text[start..end]);
        Snippet::source(text).line_start(number).annotations(annotations)
    }

    fn boundary_before(&self, offset: usize) -> usize {
        (0..=offset).rfind(|offset| self.text.is_char_boundary(*offset)).unwrap_or(0)
    }
}
