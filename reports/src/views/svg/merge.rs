//! Ops too narrow to see, drawn as the share of time that each kind of work takes.

use std::fmt;

use super::canvas::{Canvas, Rect};
use crate::views::scene::{Colour, Hue};

/// Shares are rounded to so many levels, which keeps a steady phase one flat range.
const LEVELS: f64 = 16.0;

/// Shares are averaged over so many columns to each side, or a regular schedule would beat against them.
const BLUR: usize = 3;

/// The pixels that each hue covers in a column.
#[derive(Clone, Copy, Default)]
struct Column {
    hues: [f64; Hue::ALL.len()],
    /// What ops drawn as boxes will hide.
    hidden: f64,
}

/// One band of a row, cut into columns.
pub(super) struct Merged {
    band: Rect,
    column_width: f64,
    columns: Vec<Column>,
}

impl Merged {
    pub(super) fn new(band: Rect, column_width: f64) -> Self {
        Self { band, column_width, columns: vec![Column::default(); (band.width / column_width).ceil() as usize] }
    }

    /// Adds an op, or with a weight under one a part of it or of the row.
    pub(super) fn add(&mut self, rect: Rect, hue: Hue, weight: f64) {
        self.cover(rect, |column, width| column.hues[hue as usize] += weight * width);
    }

    /// Notes an op that is drawn on top, so that what shows beside it keeps its full height.
    pub(super) fn hide(&mut self, rect: Rect) {
        self.cover(rect, |column, width| column.hidden += width);
    }

    fn cover(&mut self, rect: Rect, mut add: impl FnMut(&mut Column, f64)) {
        let (left, right) = (rect.x - self.band.x, rect.x + rect.width - self.band.x);
        let columns = self.columns.iter_mut().enumerate().skip((left / self.column_width) as usize);
        for (index, column) in columns {
            let edge = index as f64 * self.column_width;
            if edge >= right {
                break;
            }
            add(column, right.min(edge + self.column_width) - left.max(edge));
        }
    }

    /// The share of `hue` and all below it around a column. It never reaches across an empty one.
    fn share(&self, index: usize, hue: Hue) -> f64 {
        let is_used = |other: &usize| self.columns[*other].hidden + self.columns[*other].hues.iter().sum::<f64>() > 0.0;
        if !is_used(&index) {
            return 0.0;
        }
        let before = (0..index).rev().take(BLUR).take_while(is_used);
        let (mut covered, mut open) = (0.0, 1e-6);
        for other in before.chain((index..self.columns.len()).take(BLUR + 1).take_while(is_used)) {
            let (column, weight) = (&self.columns[other], (BLUR + 1 - other.abs_diff(index)) as f64);
            let width = self.column_width.min(self.band.width - other as f64 * self.column_width);
            covered += weight * column.hues[hue as usize..].iter().sum::<f64>();
            open += weight * (width - column.hidden);
        }
        (covered / open).clamp(0.0, 1.0)
    }

    /// Shares in whole levels. A level is kept until the share is well off it.
    fn heights(&self, hue: Hue) -> impl Iterator<Item = f64> {
        (0..self.columns.len()).scan(0.0, move |level, index| {
            let share = self.share(index, hue) * LEVELS;
            if (share - *level).abs() > 0.9 {
                *level = share.round();
            }
            Some(*level / LEVELS)
        })
    }

    /// Stacks the hues, the first on top. Each area reaches the bottom, under those drawn after it.
    pub(super) fn draw(&self, canvas: &mut Canvas, hover: &str) -> fmt::Result {
        let mut is_empty = true;
        for hue in Hue::ALL {
            let is_present = self.columns.iter().any(|column| column.hues[hue as usize] > 0.0);
            if is_present && self.heights(hue).any(|height| height > 0.0) {
                canvas.area(Colour::lightest(hue), self.band, self.column_width, self.heights(hue))?;
                canvas.colours.insert(Colour::lightest(hue));
                is_empty = false;
            }
        }
        canvas.has_merged |= !is_empty;
        if is_empty { Ok(()) } else { canvas.rect("gap", self.band, hover) }
    }
}
