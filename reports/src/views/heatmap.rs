//! Ranks against steps, coloured by slowness. The same SVG goes above a timeline in a picture and in a page.

use std::fmt::{self, Write};

use debubble_sim::WorkerId;

const LEFT: f64 = 80.0;
const RIGHT: f64 = 1184.0;
const TOP: f64 = 30.0;

/// More ranks or steps than this share a cell, which shows the slowest of them.
const MOST_COLUMNS: usize = 256;
const MOST_ROWS: usize = 32;

/// The scale reaches at least this far from the median, so that noise stays pale.
const LEAST_RANGE: f64 = 0.25;

/// How slow each rank was in each step.
#[derive(Clone, Debug, Default)]
pub struct Heatmap {
    /// From left to right.
    pub ranks: Vec<WorkerId>,
    /// From top to bottom.
    pub steps: Vec<u64>,
    /// For each rank and then each step, its time against the median.
    pub slowness: Vec<Vec<f64>>,
}

impl Heatmap {
    fn rows(&self) -> (usize, f64) {
        let steps_in_a_row = self.steps.len().div_ceil(MOST_ROWS).max(1);
        (steps_in_a_row, if self.steps.len() > 12 { 12.0 } else { 18.0 })
    }

    pub(super) fn height(&self) -> f64 {
        let (steps_in_a_row, row_height) = self.rows();
        TOP + self.steps.len().div_ceil(steps_in_a_row) as f64 * row_height + 30.0
    }

    /// Writes its shapes, 1,200 wide. Text takes the colour of what holds it.
    pub(super) fn write(&self, out: &mut dyn Write) -> fmt::Result {
        let range = self.slowness.iter().flatten().fold(LEAST_RANGE, |range, slowness| range.max(slowness - 1.0));
        writeln!(
            out,
            r#"<text x="16" y="18" font-size="13" font-weight="bold">Time in compute or waiting for the host, against the median</text>"#
        )?;
        write_scale(range, out)?;
        let ((steps_in_a_row, height), ranks_in_a_column) =
            (self.rows(), self.ranks.len().div_ceil(MOST_COLUMNS).max(1));
        let width = (RIGHT - LEFT) / self.ranks.len().div_ceil(ranks_in_a_column) as f64;
        let labelled_every = ((48.0 / width).ceil() as usize).next_power_of_two();
        for (column, first_rank) in (0..self.ranks.len()).step_by(ranks_in_a_column).enumerate() {
            let x = LEFT + column as f64 * width;
            for (row, first_step) in (0..self.steps.len()).step_by(steps_in_a_row).enumerate() {
                let y = TOP + row as f64 * height;
                let ranks = (first_rank..self.ranks.len()).take(ranks_in_a_column);
                let cells = ranks
                    .flat_map(|rank| (first_step..self.steps.len()).take(steps_in_a_row).map(move |step| (rank, step)));
                let (rank, step) = cells
                    .max_by(|a, b| self.slowness[a.0][a.1].total_cmp(&self.slowness[b.0][b.1]))
                    .ok_or(fmt::Error)?;
                let (slowness, gap) = (self.slowness[rank][step], if width > 6.0 { 1.0 } else { 0.0 });
                write!(
                    out,
                    r#"<rect x="{x:.2}" y="{y}" width="{:.2}" height="{}" fill="{}">"#,
                    width - gap,
                    height - 1.0,
                    colour((slowness - 1.0) / range)
                )?;
                writeln!(
                    out,
                    "<title>rank {}, step {}: {slowness:.2}</title></rect>",
                    self.ranks[rank], self.steps[step]
                )?;
                if column == 0 {
                    writeln!(
                        out,
                        r#"<text x="16" y="{}">step {}</text>"#,
                        y + height / 2.0 + 4.0,
                        self.steps[first_step]
                    )?;
                }
            }
            if column % labelled_every == 0 {
                let (x, y) = (x + width / 2.0, self.height() - 16.0);
                writeln!(out, r#"<text x="{x:.2}" y="{y}" text-anchor="middle">{}</text>"#, self.ranks[first_rank])?;
            }
        }
        writeln!(out, r#"<text x="16" y="{}">rank</text>"#, self.height() - 16.0)
    }
}

fn write_scale(range: f64, out: &mut dyn Write) -> fmt::Result {
    for (place, share) in [-0.5, 0.0, 0.5, 1.0].into_iter().enumerate() {
        let (x, slowness) = (RIGHT - 240.0 + 62.0 * place as f64, (1.0 + share * range).max(0.0));
        writeln!(out, r#"<rect x="{x}" y="7" width="14" height="14" fill="{}"/>"#, colour((slowness - 1.0) / range))?;
        writeln!(out, r#"<text x="{}" y="18">{slowness:.2}</text>"#, x + 18.0)?;
    }
    Ok(())
}

/// Grey at 0, red at 1 and blue at -1.
fn colour(share: f64) -> String {
    let end: [f64; 3] = if share < 0.0 { [49.0, 104.0, 178.0] } else { [190.0, 30.0, 45.0] };
    let [red, green, blue] = end.map(|end| (228.0 + (end - 228.0) * share.abs().min(1.0)) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}
