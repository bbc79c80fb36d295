//! Why a command could not give its answer.

use std::fmt::{self, Display};
use std::ops::Range;

use debubble_reports::internal::printable;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or a file is wrong, or is past a limit of size.
    BadInput,
    /// No schedule is safe, or none fits the memory limit.
    Unsafe,
    /// There is no usable GPU or library.
    NoGpu,
    /// The [`Monitor`](crate::Monitor) asked to stop.
    Cancelled,
}

/// Why a command could not give its answer.
///
/// It displays a field as the option `--time-limit`. [`Self::spelled`] writes fields in any other way.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    text: String,
    /// Where the cause starts in `text`. Before it stands the place, such as a file's name.
    cause_start: usize,
    /// The fields that `text` names, in order.
    fields: Vec<(Range<usize>, &'static str)>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, text: fit_to_print(message), cause_start: 0, fields: Vec::new() }
    }

    /// Bad input or usage. The message may name fields as options.
    pub(crate) fn input(message: impl Display) -> Self {
        Self::new(ErrorKind::BadInput, message)
    }

    /// Bad input in a file, or at some other named place.
    pub(crate) fn at(place: impl Display, cause: impl Display) -> Self {
        let place = fit_to_print(printable(place)) + ": ";
        Self { cause_start: place.len(), text: place + &fit_to_print(cause), ..Self::input("") }
    }

    /// A bad value in one field.
    pub(crate) fn in_field(field: &'static str, cause: impl Display) -> Self {
        let option = option_name(field);
        Self { fields: vec![(0..option.len(), field)], ..Self::at(option, cause) }
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "interrupted")
    }

    /// Marks the options in the cause that `field_of` knows. What stands in quotes is the user's own text.
    pub(crate) fn naming(mut self, field_of: impl Fn(&str) -> Option<&'static str>) -> Self {
        let (mut start, mut is_quoted) = (self.cause_start, false);
        self.fields.retain(|(range, _)| range.end <= start);
        for piece in self.text[start..].split_inclusive(|c: char| !c.is_alphanumeric() && !"-_/".contains(c)) {
            let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            let field = field_of(word).filter(|_| !is_quoted);
            self.fields.extend(field.map(|field| (start..start + word.len(), field)));
            is_quoted ^= piece.ends_with('`');
            start += piece.len();
        }
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The field at fault, or the first that the message gives advice on.
    pub fn field(&self) -> Option<&'static str> {
        self.fields.first().map(|(_, field)| *field)
    }

    /// The message without the file or the field that it is about.
    pub fn cause(&self) -> &str {
        &self.text[self.cause_start..]
    }

    /// The message, with each field written as `spell` writes its name.
    pub fn spelled(&self, spell: impl Fn(&str) -> String) -> String {
        let (mut text, mut start) = (String::new(), 0);
        for (range, field) in &self.fields {
            text.extend([&self.text[start..range.start], &spell(field)]);
            start = range.end;
        }
        text + &self.text[start..]
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Error {}

/// How messages and warnings write a field.
pub(crate) fn option_name(field: &str) -> String {
    format!("--{}", field.replace('_', "-"))
}

/// Messages quote input, which may be of any length, and may hold a terminal's control codes.
fn fit_to_print(message: impl Display) -> String {
    const KEPT_AT_EACH_END: usize = 300;
    let shortened = |line: &str| {
        let starts = || line.char_indices().map(|(at, _)| at);
        match starts().nth(KEPT_AT_EACH_END).zip(starts().nth_back(KEPT_AT_EACH_END)) {
            Some((head, tail)) if head < tail => format!("{} ... {}", &line[..head], &line[tail..]),
            _ => line.into(),
        }
    };
    crate::text::printable(&message.to_string().lines().map(shortened).collect::<Vec<_>>().join("\n")).into_owned()
}
