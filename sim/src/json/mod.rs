//! What every reader of JSON shares: errors that point into the text, and the header.

mod describe;
mod unique;

use std::ops::Range;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use describe::describe;
pub use unique::Unique;

/// A fault in a JSON file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
#[non_exhaustive]
pub struct JsonError {
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in bytes.
    pub column: usize,
    /// What is wrong there.
    pub message: String,
}

impl JsonError {
    /// A fault at the start of `part`, which is a slice of `text`.
    #[doc(hidden)]
    pub fn at(text: &str, part: &str, message: impl ToString) -> Self {
        let before = &text[..place(text, part).start];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Self {
            line: before.matches('\n').count() + 1,
            column: before.len() - line_start + 1,
            message: message.to_string(),
        }
    }

    /// Parses `part`, a slice of `text`. An error is placed in `text`, and suggests a misspelt name.
    #[doc(hidden)]
    pub fn parse<'a, T: Deserialize<'a>>(text: &str, part: &'a str) -> Result<T, Self> {
        serde_json::from_str(part).map_err(|error| {
            let start = Self::at(text, part, describe(&error, part));
            let line = error.line().max(1) - 1;
            let column = if line == 0 { start.column - 1 } else { 0 } + error.column();
            Self { line: start.line + line, column: column.max(1), ..start }
        })
    }

    /// Checks that `text` is of `format`, if it says, and of `version`. This comes before all else,
    /// because other versions may have other fields.
    #[doc(hidden)]
    pub fn check_header(text: &str, format: &str, version: u32) -> Result<(), Self> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with a `version`")]
        struct Header<'a> {
            #[serde(borrow)]
            format: Option<&'a RawValue>,
            #[serde(borrow)]
            version: &'a RawValue,
        }
        if text.trim_start().starts_with('[') {
            return Err(Self::at(
                text,
                text,
                format!("this is a list, and a {format} file is an object with a `version`"),
            ));
        }
        let header: Header<'_> = Self::parse(text, text)?;
        if let Some(found) = header.format.map(RawValue::get).filter(|found| found.trim_matches('"') != format) {
            return Err(Self::at(text, found, format!("the format is {found}, and \"{format}\" is needed here")));
        }
        match header.version.get() {
            found if found == version.to_string() => Ok(()),
            found if found.trim_matches('"') == version.to_string() => {
                Err(Self::at(text, found, format!("the version is a number; write {version} without quotes")))
            }
            found => {
                Err(Self::at(text, found, format!("version {found} is unknown; this debubble reads version {version}")))
            }
        }
    }
}

/// Where `part`, a slice of `text`, stands in it.
pub(crate) fn place(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr() as usize - text.as_ptr() as usize;
    start..start + part.len()
}

/// For `#[serde(default, deserialize_with = "null_as_default")]`: reads `null` as if the field were absent.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(field: D) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}
