//! The table that PyTorch prints of a schedule, alone or inside a log.
//!
//! ```text
//!          Rank 0  Rank 1
//! Step 00: 0F0
//! Step 01: 0F1     1F0
//! ```
//!
//! An idle cell is only spaces, so a cell's position tells its worker. A logger may put anything before
//! a line, and every rank may print the table once more.

use std::collections::BTreeMap;

use super::cells::{offset, resembles_step};

/// The start of `<-- ERROR HERE`.
const ERROR_MARK: &str = "<--";

/// A printed table. Its texts are slices of the whole file.
pub(super) struct Table<'a> {
    /// Where each worker's column starts, counted from the first.
    columns: Vec<usize>,
    /// What follows the header.
    body: &'a str,
}

/// Text that cannot be read, and why.
pub(super) type Problem<'a> = (&'a str, String);

impl<'a> Table<'a> {
    /// The first header that has steps below it.
    pub(super) fn find(text: &'a str) -> Option<Self> {
        if !text.contains("Step") {
            return None;
        }
        let (line, columns) = lines(text).find_map(|line| Some((line, header(line)?)))?;
        let body = &text[offset(text, line) + line.len()..];
        lines(body).any(|line| step_line(line).is_some()).then_some(Self { columns, body })
    }

    /// Whether a text has a table's steps, with or without their header.
    pub(super) fn has_steps(text: &str) -> bool {
        lines(text).filter_map(step_line).nth(1).is_some()
    }

    /// Each worker's cells, in order.
    pub(super) fn rows(&self) -> Result<Vec<Vec<&'a str>>, Problem<'a>> {
        let mut steps: BTreeMap<usize, &str> = BTreeMap::new();
        for (number, cells) in lines(self.body).filter_map(step_line) {
            if *steps.entry(number).or_insert(cells) != cells {
                return Err((
                    cells,
                    format!("an earlier line has another step {number}; keep only one table in the file"),
                ));
            }
        }
        let mut rows = vec![Vec::new(); self.columns.len()];
        for (expected, (number, cells)) in steps.into_iter().enumerate() {
            if number != expected {
                return Err((cells, format!("it is step {number}, and the table has no step {expected}")));
            }
            for cell in cells.split_whitespace() {
                let Ok(worker) = self.columns.binary_search(&cells[..offset(cells, cell)].chars().count()) else {
                    return Err((
                        cell,
                        "it does not start under a `Rank` heading; copy the table with all its spaces".into(),
                    ));
                };
                rows[worker].push(cell);
            }
        }
        Ok(rows)
    }
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r'])
}

/// The columns of a line that ends in `Rank 0  Rank 1 ...`.
fn header(line: &str) -> Option<Vec<usize>> {
    let is_first = |start: &usize| line[*start..].split_whitespace().nth(1) == Some("0");
    let headings = &line[line.rmatch_indices("Rank").map(|(start, _)| start).find(is_first)?..];
    let mut words = headings.split_whitespace();
    let mut columns = Vec::new();
    while let Some(word) = words.next() {
        if word != "Rank" || words.next()?.parse() != Ok(columns.len()) {
            return None;
        }
        columns.push(headings[..offset(headings, word)].chars().count());
    }
    Some(columns)
}

/// The number and the cells of a line with `Step 07: ...`. A log's own `Step 7: loss 2.1` is no such line.
fn step_line(line: &str) -> Option<(usize, &str)> {
    let (number, rest) = line[line.rfind("Step")? + "Step".len()..].split_once(':')?;
    let rest = rest.strip_prefix(char::is_whitespace).unwrap_or(rest).trim_end();
    let cells = rest.split_once(ERROR_MARK).map_or(rest, |(cells, _)| cells).trim_end();
    cells.split_whitespace().next().is_none_or(resembles_step).then_some((number.trim_start().parse().ok()?, cells))
}
