//! Cutting text into lines and cells.
//!
//! No step holds a separator outside its brackets, so every usual one is taken at once, and none need be guessed.

use debubble_sim::internal::closest;

use crate::pipeline::{Step, StepError};

/// What a spreadsheet leaves in a cell whose formula failed.
const FORMULA_ERRORS: [&str; 7] = ["#N/A", "#REF!", "#NAME?", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"];

/// The lines from the first worker's on, without comments and blank ones.
pub(super) fn lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.split(['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}']).map(without_comment);
    lines.filter(|line| fields(line).next().is_some() && !is_rule(line)).skip_while(|line| is_heading(line))
}

/// Whether a line only frames a table, as `+---+---+` does.
fn is_rule(line: &str) -> bool {
    line.contains(['-', '=', '─']) && !line.contains(char::is_alphanumeric)
}

/// Where a slice of `whole` starts in it.
pub(super) fn offset(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

/// A `#` starts a comment, unless it is part of a label such as `Rank #0`, or of a failed formula.
fn without_comment(line: &str) -> &str {
    let is_in_label = |at: usize| {
        line[at + 1..].starts_with(|c: char| c.is_ascii_digit())
            && line[..at].trim_end().ends_with(char::is_alphabetic)
            && !line[..at].contains(|c: char| c.is_ascii_digit())
    };
    let is_in_cell = |at: usize| FORMULA_ERRORS.iter().any(|error| line[at..].starts_with(error));
    let start = line.match_indices('#').map(|(at, _)| at).find(|at| !is_in_label(*at) && !is_in_cell(*at));
    &line[..start.unwrap_or(line.len())]
}

fn is_separator(c: char) -> bool {
    matches!(c, ',' | ';' | '\t' | '|' | '│' | '，' | '；' | '、')
}

/// The cells of a line that are not blank.
pub(super) fn fields(line: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    pieces(line, move |c| {
        is_quoted ^= c == '"';
        !is_quoted && is_separator(c)
    })
}

/// The parts of a field that holds several cells, as when spaces separate them.
pub(super) fn words(field: &str) -> impl Iterator<Item = &str> {
    pieces(field, |c| is_separator(c) || c.is_whitespace() || matches!(c, ':' | '：'))
}

/// Splits outside brackets, and trims spaces, quotes and marks that have no width.
fn pieces(text: &str, mut splits_at: impl FnMut(char) -> bool) -> impl Iterator<Item = &str> {
    let mut is_bracketed = false;
    let pieces = text.split(move |c| {
        is_bracketed = c == '(' || (is_bracketed && c != ')');
        splits_at(c) && !is_bracketed
    });
    let is_padding =
        |c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '‘'..='„' | '\u{200b}'..='\u{200f}' | '\u{feff}');
    pieces.map(move |piece| piece.trim_matches(is_padding)).filter(|piece| !piece.is_empty())
}

/// Whether a word was meant as a step, so that it may not pass for a label or a title.
pub(super) fn resembles_step(word: &str) -> bool {
    let word = word.trim_start_matches(|c: char| !c.is_alphanumeric());
    let verb = word.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_ordinal_or_time = ["st", "nd", "rd", "th", "s", "ms", "us"].contains(&verb);
    verb.len() < word.len() && verb.starts_with(char::is_alphabetic) && !is_ordinal_or_time
}

/// Whether a line above the first worker is a title or a header. `1F1B` is a fine title.
fn is_heading(line: &str) -> bool {
    let all_words = || fields(line).flat_map(words);
    let is_pair = |word: &str| word.starts_with('(') && word.to_ascii_uppercase().ends_with("_F_B");
    !all_words().any(|word| matches!(word.parse::<Step>(), Ok(_) | Err(StepError::TooLarge)) || is_pair(word))
        && (all_words().nth(1).is_none() || !all_words().all(resembles_step))
}

/// "; did you mean `0SEND_F1`?" for a cell whose verb is misspelt.
pub(super) fn suggestion(cell: &str) -> String {
    const VERBS: [&str; 10] = [
        "SEND_F",
        "SEND_B",
        "RECV_F",
        "RECV_B",
        "WAIT_SEND_F",
        "WAIT_SEND_B",
        "UNSHARD",
        "RESHARD",
        "REDUCE_GRAD",
        "WAIT_REDUCE_GRAD",
    ];
    let is_digit = |c: char| c.is_ascii_digit();
    let (stage, rest) = cell.split_at(cell.len() - cell.trim_start_matches(is_digit).len());
    let (verb, microbatch) = rest.split_at(rest.trim_end_matches(is_digit).len());
    let corrected = closest(verb, VERBS).map(|verb| format!("{stage}{verb}{microbatch}"));
    corrected
        .filter(|cell| cell.parse::<Step>().is_ok())
        .map_or_else(String::new, |cell| format!("; did you mean `{cell}`?"))
}
