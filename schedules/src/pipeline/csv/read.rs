//! From text to rows of steps.
//!
//! Only four things that are not steps may appear: `#` comments, the rules of a table, title or header
//! rows above the first worker, and a label at the start of every worker's row.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use debubble_sim::internal::limits;
use debubble_sim::{Action, ActionKind};

use super::CsvError;
use super::cells::{fields, lines, offset, resembles_step, suggestion, words};
use super::table::Table;
use crate::pipeline::{ACTION_LIMIT, Step, StepError, Work, check_size};

/// How many unreadable cells are reported.
const REPORTED: usize = 10;

/// Room for a send and a receive beside each action, and more.
const CELL_LIMIT: usize = 4 * ACTION_LIMIT as usize;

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
    let table = Table::find(text);
    read(text, table.as_ref()).map_err(|error| match table.is_none() && Table::has_steps(text) {
        true => CsvError::Cells(vec![
            "it seems to be PyTorch's printed table, but the line `Rank 0  Rank 1 ...` above its steps is missing"
                .into(),
        ]),
        false => error,
    })
}

fn read<'a>(text: &'a str, table: Option<&Table<'a>>) -> Result<Vec<Row<'a>>, CsvError> {
    check_length(text)?;
    let mut reader = Reader { text, unreadable: Vec::new(), unreadable_count: 0 };
    let mut rows: Vec<Row<'_>> = match table {
        Some(table) => reader.table_rows(table)?,
        None => lines(text).map(|line| reader.row(line)).collect(),
    };

    let all_are_labelled = rows.iter().all(|row| row.label.is_some() || row.steps.is_empty());
    for row in rows.iter().filter(|row| !all_are_labelled || row.steps.is_empty()) {
        row.label.inspect(|label| reader.reject(label, StepError::Malformed));
    }
    if reader.unreadable_count > 0 {
        return Err(reader.into_error());
    }
    reader.check_numbers(&rows)?;
    if is_transposed(&rows) {
        return Err(CsvError::Transposed);
    }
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
        row.steps.shrink_to_fit();
        row.cells.shrink_to_fit();
        row
    }

    fn table_rows(&mut self, table: &Table<'a>) -> Result<Vec<Row<'a>>, CsvError> {
        let columns =
            table.rows().map_err(|(text, why)| CsvError::Cells(vec![format!("{}: {why}", self.quote(text))]))?;
        let row = |cells: Vec<&'a str>| {
            let mut row = Row::default();
            for cell in cells {
                match cell.parse() {
                    Ok(step) => self.accept(&mut row, cell, step),
                    Err(error) => self.reject(cell, error),
                }
            }
            row
        };
        Ok(columns.into_iter().map(row).collect())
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
        let describe = |(cell, error): &(&str, StepError)| format!("{}: {error}{}", self.quote(cell), suggestion(cell));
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

/// Counts only where the text is long enough to be over a limit.
fn check_length(text: &str) -> Result<(), CsvError> {
    const SHORTEST_CELL: usize = "0F0,".len();
    let is_over = |limit: usize, items: &mut dyn Iterator<Item = &str>| {
        text.len() / SHORTEST_CELL >= limit && items.nth(limit).is_some()
    };
    if is_over(limits::WORKERS, &mut lines(text)) {
        Err(CsvError::TooLarge { what: "rows", limit: limits::WORKERS })
    } else if is_over(CELL_LIMIT, &mut lines(text).flat_map(words)) {
        Err(CsvError::TooLarge { what: "cells", limit: CELL_LIMIT })
    } else {
        Ok(())
    }
}

/// Whether a row is a moment and a column a worker, as in PyTorch's log. A worker's row comes back to its
/// stages, and no stage has more than two workers.
fn is_transposed(rows: &[Row<'_>]) -> bool {
    let mut rows_of_stage: HashMap<u32, usize> = HashMap::new();
    for row in rows {
        let mut seen = HashSet::new();
        for stage in row.steps.iter().filter_map(|step| Some(step.actions().next()?.stage)) {
            if !seen.insert(stage) {
                return false;
            }
            *rows_of_stage.entry(stage).or_default() += 1;
        }
    }
    rows_of_stage.len() > 1 && rows_of_stage.values().any(|count| *count > 2)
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
