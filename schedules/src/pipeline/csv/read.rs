//! From text to rows of steps.
//!
//! No step holds a separator outside its brackets, so every usual one is taken at once, and none
//! need be guessed. Only three things that are not steps may appear: `#` comments, title or header
//! rows above the first worker, and a label at the start of every worker's row.

use std::ops::Range;

use debubble_sim::{Action, ActionKind};

use super::CsvError;
use crate::pipeline::{Step, StepError, Work, check_size};

/// How many unreadable cells are reported.
const REPORTED: usize = 10;

#[derive(Default)]
pub(super) struct Row<'a> {
    pub steps: Vec<Step>,
    pub cells: Vec<Range<usize>>,
    label: Option<&'a str>,
}

struct Reader<'a> {
    text: &'a str,
    /// The first few unreadable cells. They are slices of `text`.
    unreadable: Vec<(&'a str, StepError)>,
    unreadable_count: usize,
}

pub(super) fn rows(text: &str) -> Result<Vec<Row<'_>>, CsvError> {
    let mut reader = Reader { text, unreadable: Vec::new(), unreadable_count: 0 };
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(without_comment);
    let lines = lines.filter(|line| fields(line).next().is_some()).skip_while(|line| is_heading(line));
    let mut rows: Vec<Row<'_>> = lines.map(|line| reader.row(line)).collect();

    let all_are_labelled = rows.iter().all(|row| row.label.is_some() || row.steps.is_empty());
    for row in rows.iter().filter(|row| !all_are_labelled || row.steps.is_empty()) {
        row.label.inspect(|label| reader.reject(label, StepError::Malformed));
    }
    if reader.unreadable_count > 0 {
        return Err(reader.into_error());
    }
    reader.check_numbers(&rows)?;
    order_by_label(&mut rows);
    reader.respell_old_backwards(&mut rows);
    Ok(rows)
}

impl<'a> Reader<'a> {
    fn row(&mut self, line: &'a str) -> Row<'a> {
        let mut row = Row::default();
        for (position, field) in fields(line).enumerate() {
            if let Ok(step) = field.parse() {
                self.accept(&mut row, field, step);
                continue;
            }
            let mut rest = field;
            if position == 0 && !words(field).next().is_some_and(resembles_step) {
                let end =
                    words(field).find(|word| resembles_step(word)).map_or(field.len(), |word| offset(field, word));
                (row.label, rest) = (Some(field[..end].trim_end()), &field[end..]);
            }
            for word in words(rest) {
                match word.parse() {
                    Ok(step) => self.accept(&mut row, word, step),
                    Err(error) => self.reject(word, error),
                }
            }
        }
        row
    }

    fn accept(&self, row: &mut Row<'a>, cell: &'a str, step: Step) {
        let start = offset(self.text, cell);
        row.steps.push(step);
        row.cells.push(start..start + cell.len());
    }

    fn reject(&mut self, cell: &'a str, error: StepError) {
        self.unreadable_count += 1;
        if self.unreadable.len() < REPORTED {
            self.unreadable.push((cell, error));
        }
    }

    fn into_error(mut self) -> CsvError {
        self.unreadable.sort_by_key(|(cell, _)| offset(self.text, cell));
        let describe = |(cell, error): &(&str, StepError)| format!("{}: {error}", self.quote(cell));
        let mut lines: Vec<String> = self.unreadable.iter().map(describe).collect();
        if self.unreadable_count > REPORTED {
            lines.push(format!("and {} more cells", self.unreadable_count - REPORTED));
        }
        CsvError::Cells(lines)
    }

    fn quote(&self, cell: &str) -> String {
        const SHOWN: usize = 40;
        let before = &self.text[..offset(self.text, cell)];
        let line = 1 + before.matches('\n').count().max(before.matches('\r').count());
        let column = 1 + before.chars().rev().take_while(|c| !matches!(c, '\n' | '\r')).count();
        let shown: String = cell.chars().take(SHOWN).flat_map(char::escape_debug).collect();
        let cut = if cell.chars().nth(SHOWN).is_some() { "..." } else { "" };
        format!("line {line}, column {column}: cannot read `{shown}{cut}`")
    }

    /// Refuses a stage or microbatch so large that nearly every action would be missing, before
    /// anything is allocated for it.
    fn check_numbers(&self, rows: &[Row<'_>]) -> Result<(), CsvError> {
        const ALWAYS_FINE: u64 = 1 << 16;
        let actions = || {
            let cells = rows.iter().flat_map(|row| row.steps.iter().zip(&row.cells));
            cells.flat_map(|(step, cell)| step.actions().map(move |action| (action, cell)))
        };
        let (top_stage, stage_cell) = actions().max_by_key(|(action, _)| action.stage).ok_or(CsvError::Empty)?;
        let (top_batch, batch_cell) = actions().max_by_key(|(action, _)| action.microbatch).ok_or(CsvError::Empty)?;
        let (stages, microbatches) = (u64::from(top_stage.stage) + 1, u64::from(top_batch.microbatch) + 1);
        let count = actions().count() as u64;
        if stages * microbatches > ALWAYS_FINE.max(8 * count) {
            let cell = if stages > microbatches { stage_cell } else { batch_cell };
            return Err(CsvError::Cells(vec![format!(
                "{}: it makes {stages} stages with {microbatches} microbatches, and the file has only {count} actions",
                self.quote(&self.text[cell.clone()])
            )]));
        }
        Ok(check_size(stages, microbatches)?)
    }

    /// Old files spell the whole backward `BW`, and the input gradient `B`.
    fn respell_old_backwards(&self, rows: &mut [Row<'_>]) {
        let says_bw = |cell: &Range<usize>| {
            self.text.as_bytes()[cell.clone()].windows(2).any(|letters| letters.eq_ignore_ascii_case(b"BW"))
        };
        let has = |kind| rows.iter().flat_map(|row| &row.steps).flat_map(|step| step.actions()).any(|a| a.kind == kind);
        let is_old = rows.iter().flat_map(|row| &row.cells).any(says_bw)
            || (has(ActionKind::BackwardWeight) && !has(ActionKind::BackwardInput));
        if !is_old {
            return;
        }
        for (step, cell) in rows.iter_mut().flat_map(|row| row.steps.iter_mut().zip(&row.cells)) {
            if let Step::Compute(Work::Single(Action { kind, .. }) | Work::Pair(_, Action { kind, .. })) = step
                && *kind == ActionKind::Backward
                && !says_bw(cell)
            {
                *kind = ActionKind::BackwardInput;
            }
        }
    }
}

/// Where a slice of `whole` starts in it.
fn offset(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

/// A `#` starts a comment, unless it is part of a label such as `Rank #0`.
fn without_comment(line: &str) -> &str {
    let is_in_label = |at: usize| {
        line[at + 1..].starts_with(|c: char| c.is_ascii_digit())
            && line[..at].trim_end().ends_with(char::is_alphabetic)
            && !line[..at].contains(|c: char| c.is_ascii_digit())
    };
    let start = line.match_indices('#').map(|(at, _)| at).find(|at| !is_in_label(*at));
    &line[..start.unwrap_or(line.len())]
}

fn is_separator(c: char) -> bool {
    matches!(c, ',' | ';' | '\t' | '|')
}

/// The cells of a line that are not blank.
fn fields(line: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    pieces(line, move |c| {
        is_quoted ^= c == '"';
        !is_quoted && is_separator(c)
    })
}

/// The parts of a field that holds several cells, as when spaces separate them.
fn words(field: &str) -> impl Iterator<Item = &str> {
    pieces(field, |c| is_separator(c) || c.is_whitespace() || c == ':')
}

/// Splits outside brackets, and trims spaces and quotes.
fn pieces(text: &str, mut splits_at: impl FnMut(char) -> bool) -> impl Iterator<Item = &str> {
    let mut is_bracketed = false;
    let pieces = text.split(move |c| {
        is_bracketed = c == '(' || (is_bracketed && c != ')');
        splits_at(c) && !is_bracketed
    });
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '"' | '\'');
    pieces.map(move |piece| piece.trim_matches(is_padding)).filter(|piece| !piece.is_empty())
}

/// Whether a word was meant as a step, so that it may not pass for a label or a title.
fn resembles_step(word: &str) -> bool {
    let word = word.trim_start_matches(['(', '-']);
    let verb = word.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_ordinal = ["st", "nd", "rd", "th"].contains(&verb);
    verb.len() < word.len() && verb.starts_with(char::is_alphabetic) && !is_ordinal
}

/// Whether a line above the first worker is a title or a header. `1F1B` is a fine title.
fn is_heading(line: &str) -> bool {
    let all_words = || fields(line).flat_map(words);
    let is_pair = |word: &str| word.starts_with('(') && word.to_ascii_uppercase().ends_with("_F_B");
    !all_words().any(|word| matches!(word.parse::<Step>(), Ok(_) | Err(StepError::TooLarge)) || is_pair(word))
        && (all_words().nth(1).is_none() || !all_words().all(resembles_step))
}

/// Puts the rows in the order of their labels, if those number them from 0 or from 1.
fn order_by_label(rows: &mut [Row<'_>]) {
    let number = |row: &Row<'_>| row.label?.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().ok();
    let Some(mut numbers) = rows.iter().map(number).collect::<Option<Vec<_>>>() else { return };
    numbers.sort_unstable();
    if numbers[0] <= 1 && numbers.iter().copied().eq(numbers[0]..numbers[0] + rows.len()) {
        rows.sort_by_key(number);
    }
}
