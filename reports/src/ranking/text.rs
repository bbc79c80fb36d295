//! The ranking as a table.

use std::io::{self, Write};

use debubble_sim::Nanos;
use debubble_sim::internal::Origin;

use super::{LeftOut, RankedSchedule, Ranking};
use crate::printable;

/// The most candidates that are named for one reason.
const NAMED: usize = 10;

struct Column {
    heading: &'static str,
    cells: Vec<String>,
}

impl Ranking {
    /// Writes the table, the reasons for those left out, and where the costs came from.
    #[doc(hidden)]
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", self.title())?;
        if !self.schedules.is_empty() {
            writeln!(out)?;
            write_table(&self.columns(), out)?;
        }
        self.write_left_out(out)?;
        writeln!(out)?;
        for (origin, label) in [(Origin::Measured, "measured"), (Origin::Given, "given"), (Origin::Assumed, "assumed")]
        {
            let names: Vec<&str> =
                self.costs.iter().filter(|note| note.origin == origin).map(|note| &*note.cost).collect();
            if !names.is_empty() {
                writeln!(out, "{label:10}{}", printable(names.join(", ")))?;
            }
        }
        self.megatron_flags.iter().try_for_each(|flags| writeln!(out, "{:10}{flags}", "Megatron"))
    }

    fn columns(&self) -> Vec<Column> {
        let column = |is_shown: bool, heading, cell: &dyn Fn(&RankedSchedule) -> String| {
            is_shown.then(|| Column { heading, cells: self.schedules.iter().map(cell).collect() })
        };
        let best = self.schedules[0].time_per_microbatch();
        let against_best = |ranked: &RankedSchedule| match ranked.time_per_microbatch() {
            time if time == best => String::new(),
            time => format!("{:+.1}%", 100.0 * (time / best - 1.0)),
        };
        let has_one_size = self.has_one_batch_size();
        let draws = |ranked: &RankedSchedule| ranked.noise?.jitter;
        let has_jitter = draws(&self.schedules[0]).is_some();
        let columns = [
            column(true, "schedule", &|ranked| printable(&ranked.candidate.name)),
            column(self.common(|each| each.workers).is_none(), "p", &|ranked| ranked.candidate.workers.to_string()),
            column(!has_one_size, "m", &|ranked| ranked.candidate.microbatches.to_string()),
            column(true, "v", &|ranked| ranked.candidate.chunks.to_string()),
            column(true, "step time", &|ranked| ranked.step_time.to_string()),
            column(!has_one_size, "a microbatch", &|ranked| {
                Nanos(ranked.time_per_microbatch().round() as u64).to_string()
            }),
            column(has_jitter, "mean", &|ranked| {
                draws(ranked).map(|draws| draws.mean_step_time.to_string()).unwrap_or_default()
            }),
            column(has_jitter, "spread", &|ranked| {
                draws(ranked).map(|draws| draws.spread.to_string()).unwrap_or_default()
            }),
            column(self.schedules[0].noise.is_some(), "stragglers", &|ranked| {
                ranked.noise.map(|noise| noise.cost(ranked.step_time)).unwrap_or_default()
            }),
            column(true, "to best", &against_best),
            column(true, "bubble", &|ranked| format!("{:.1}%", 100.0 * ranked.bubble)),
            column(self.least_memory().is_some(), "peak memory", &|ranked| {
                ranked.peak_memory.unwrap_or_default().to_string()
            }),
            column(self.memory_limit.is_some(), "fits", &|ranked| if ranked.fits { "yes" } else { "no" }.into()),
        ];
        columns.into_iter().flatten().collect()
    }

    /// One entry for each reason. A schedule that is left out for it in every shape is named once.
    fn write_left_out(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut reasons: Vec<(&str, Vec<&LeftOut>)> = Vec::new();
        for left_out in &self.left_out {
            match reasons.iter_mut().find(|(reason, _)| *reason == left_out.reason) {
                Some((_, all)) => all.push(left_out),
                None => reasons.push((&left_out.reason, vec![left_out])),
            }
        }
        if !reasons.is_empty() {
            writeln!(out, "\nleft out")?;
        }
        for (reason, all) in reasons {
            let mut labels: Vec<String> = Vec::new();
            for LeftOut { candidate, .. } in &all {
                let shapes = self.candidates().filter(|other| other.name == candidate.name).count();
                let is_whole = all.iter().filter(|other| other.candidate.name == candidate.name).count() == shapes;
                let label = if is_whole { candidate.name.clone() } else { self.label(candidate) };
                labels.extend((!labels.contains(&label)).then_some(label));
            }
            let more = labels.split_off(labels.len().min(NAMED)).len();
            labels.extend((more > 0).then(|| format!("and {more} more")));
            writeln!(out, "  {}: {}", printable(labels.join(", ")), printable(reason))?;
        }
        Ok(())
    }
}

/// The first column is set left, and the others right.
fn write_table(columns: &[Column], out: &mut dyn Write) -> io::Result<()> {
    let width =
        |column: &Column| column.cells.iter().map(|cell| cell.chars().count()).fold(column.heading.len(), usize::max);
    let widths: Vec<usize> = columns.iter().map(width).collect();
    for row in 0..=columns[0].cells.len() {
        for (index, (column, width)) in columns.iter().zip(&widths).enumerate() {
            let cell = row.checked_sub(1).map_or(column.heading, |row| &column.cells[row]);
            if index == 0 { write!(out, "{cell:width$}") } else { write!(out, "  {cell:>width$}") }?;
        }
        writeln!(out)?;
    }
    Ok(())
}
