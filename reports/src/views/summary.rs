//! The figures of a step, as a few lines of text.

use std::collections::BTreeSet;
use std::io::{self, Write};

use debubble_sim::internal::{CostNote, Origin};
use debubble_sim::{Bytes, Memory, Timeline};

use super::step::{StepReport, WorkerReport};
use super::text::{percent, printable};
use super::words;

/// Up to so many workers each get a line.
const LISTED_WORKERS: usize = 16;

const LINE_WIDTH: usize = 100;

impl StepReport {
    /// Writes the figures, further `facts` as a label and a text each, where the costs came from,
    /// and a table of workers. It stays short however many there are.
    #[doc(hidden)]
    pub fn write_text<'f>(
        &self,
        facts: impl IntoIterator<Item = (&'f str, &'f str)>,
        costs: &[CostNote],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut lines =
            vec![("step time", self.step_time.to_string()), ("bubble", format!("{:.1}%", 100.0 * self.bubble))];
        lines.extend(words::why(self).map(|why| ("why", why)));
        lines.extend(facts.into_iter().map(|(label, text)| (label, text.to_owned())));
        lines.extend(cost_lines(costs));
        let width = lines.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0) + 2;
        for (mut label, text) in lines {
            for line in text.lines().flat_map(|line| wrapped(&printable(line), LINE_WIDTH.saturating_sub(width))) {
                writeln!(out, "{:width$}{line}", std::mem::take(&mut label))?;
            }
        }
        writeln!(out)?;
        self.write_workers(out)
    }

    fn write_workers(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { workers, step_time, .. } = self;
        let knows_memory = workers.iter().any(|worker| worker.peak_memory > Bytes(0));
        let hint = if knows_memory { "" } else { "  (needs --activation or --model)" };
        writeln!(out, "worker        busy    idle  peak memory{hint}")?;
        let mut next = 0;
        for index in listed(workers) {
            if index > next {
                writeln!(out, "{:>6}  {} more", "...", index - next)?;
            }
            next = index + 1;
            let worker = &workers[index];
            write!(out, "{index:>6}  {:>10}  {:>6}", worker.busy, percent((*step_time - worker.busy).0, step_time.0))?;
            if knows_memory {
                write!(out, "  {:>11}{}", worker.peak_memory, parts(&worker.memory_parts))?;
            } else {
                write!(out, "  {:>11}", "unknown")?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

/// The largest cause of a timeline's idle time and what the step would take without it, in words.
/// `None` if no worker is ever idle, or the step never ends.
pub fn why_idle(timeline: &Timeline<'_>) -> Option<String> {
    timeline.is_complete().then(|| words::why(&StepReport::explained(timeline))).flatten()
}

/// A line for each origin. A detail is a value and then, after a comma, its source; neighbours
/// that share either name it once.
fn cost_lines(costs: &[CostNote]) -> [(&'static str, String); 3] {
    let origins = [(Origin::Measured, "measured"), (Origin::Given, "given"), (Origin::Assumed, "assumed")];
    origins.map(|(origin, label)| {
        let notes = costs.iter().filter(|note| note.origin == origin);
        let notes: Vec<(&str, (&str, &str))> =
            notes.map(|note| (&*note.cost, note.detail.split_once(", ").unwrap_or((&note.detail, "")))).collect();
        let by_source = notes.chunk_by(|one, next| one.1.1 == next.1.1).map(|notes| {
            let by_value = notes.chunk_by(|one, next| one.1.0 == next.1.0).map(|notes| {
                let names: Vec<&str> = notes.iter().map(|note| note.0).collect();
                format!("{}: {}", names.join(", "), notes[0].1.0)
            });
            let (values, source) = (by_value.collect::<Vec<_>>().join("; "), notes[0].1.1);
            if source.is_empty() { values } else { format!("{values} ({source})") }
        });
        (label, by_source.collect::<Vec<_>>().join("; "))
    })
}

/// All workers, or of many the ends of the pipeline, the most and least busy, and the fullest.
fn listed(workers: &[WorkerReport]) -> BTreeSet<usize> {
    let all = 0..workers.len();
    if all.len() <= LISTED_WORKERS {
        return all.collect();
    }
    let extremes = [
        all.clone().rev().max_by_key(|index| workers[*index].busy),
        all.clone().min_by_key(|index| workers[*index].busy),
        all.clone().rev().max_by_key(|index| workers[*index].peak_memory),
    ];
    [0, 1, all.end - 2, all.end - 1].into_iter().chain(extremes.into_iter().flatten()).collect()
}

/// What a peak is made of, if that is more than one thing.
fn parts(memory: &Memory) -> String {
    let state = memory.weights + memory.gradients + memory.optimizer;
    let parts = [("model state", state), ("activations", memory.activations), ("buffers", memory.receive_buffers)];
    let known: Vec<String> =
        parts.iter().filter(|(_, bytes)| bytes.0 > 0).map(|(part, bytes)| format!("{part} {bytes}")).collect();
    if known.len() > 1 { format!("  ({})", known.join(", ")) } else { String::new() }
}

/// Breaks text at spaces, but never between a number and its unit.
fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line)
                if line.chars().count() + word.chars().count() < width
                    || line.ends_with(|last: char| last.is_ascii_digit()) =>
            {
                line.extend([" ", word]);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
