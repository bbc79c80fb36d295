//! Serde's errors, in the words of someone who writes JSON by hand.

use serde_json::Error;

use super::Unique;
use crate::suggest::{closest, did_you_mean};

/// Serde's names for what it wanted or found, and ours.
const WORDS: [(&str, &str); 9] = [
    ("expected a nonzero u32", "expected a whole number from 1 to 4294967295"),
    ("expected u32", "expected a whole number from 0 to 4294967295"),
    ("expected u64", "expected a whole number from 0 up"),
    ("expected i64", "expected a whole number"),
    ("expected f64", "expected a number"),
    ("expected a sequence", "expected a list"),
    ("expected a map", "expected an object"),
    ("invalid type: sequence", "invalid type: list"),
    ("invalid type: map", "invalid type: object"),
];

/// What went wrong in `json`, without its position.
pub(super) fn describe(error: &Error, json: &str) -> String {
    if error.is_eof() {
        return "the file ends too early; it may have been cut off".into();
    }
    let full = error.to_string();
    let message = full.rsplit_once(" at line ").map_or(&*full, |(message, _)| message);
    if error.is_syntax() {
        return advice(error, message, json).map_or_else(|| message.into(), |advice| format!("{message}; {advice}"));
    }
    let reworded = || WORDS.iter().fold(message.to_owned(), |message, (theirs, ours)| message.replace(theirs, ours));
    with_suggestion(message).or_else(|| with_misspelt_field(message, json)).unwrap_or_else(reworded)
}

/// The usual cause of a fault of syntax.
fn advice(error: &Error, message: &str, json: &str) -> Option<&'static str> {
    let line = json.split('\n').nth(error.line().checked_sub(1)?)?;
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    let starts = |starts: &[&str]| starts.iter().any(|start| rest.starts_with(start));
    Some(match message {
        _ if !json.trim_start().starts_with(['{', '[']) => "JSON starts with `{`, and nothing may stand before it",
        "trailing characters" => "a file holds one object, and nothing after it",
        "invalid escape" => "a backslash in text is written twice",
        _ if message.starts_with("control character") => "a closing quote may be missing",
        _ if starts(&["'", "‘", "’", "“", "”", "„"]) => "text needs straight double quotes",
        _ if starts(&["True", "False", "None"]) => "write true, false or null, or save it with Python's `json.dump`",
        "key must be a string" => "a field's name needs double quotes, and a number takes a decimal point, not a comma",
        _ if rest.starts_with(char::is_alphabetic) => "text, and a number with its unit, need double quotes",
        _ if message.starts_with("expected `,`") => "a comma may be missing before this",
        _ => return None,
    })
}

/// A suggestion in place of a long list of names.
fn with_suggestion(message: &str) -> Option<String> {
    let (unknown, expected) = message.split_once(", expected ").filter(|_| message.starts_with("unknown "))?;
    let hint = did_you_mean(unknown.split('`').nth(1)?, expected.split('`').skip(1).step_by(2));
    (!hint.is_empty()).then(|| format!("{unknown}{hint}"))
}

/// Where unknown fields are passed over, a misspelt one shows only as missing.
fn with_misspelt_field(message: &str, json: &str) -> Option<String> {
    let missing = message.strip_prefix("missing field `")?.strip_suffix('`')?;
    let Unique(fields) = serde_json::from_str(json).ok()?;
    let is_other = |name: &&str| !name.ends_with(missing);
    let found = closest(missing, fields.keys().map(String::as_str).filter(is_other))?;
    Some(format!("{message}; there is a `{found}`, did you mean `{missing}`?"))
}
