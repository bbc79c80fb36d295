//! The figures of a step, as a few lines of text and as JSON.

use std::collections::BTreeSet;
use std::io::{self, Write};

use debubble_sim::internal::{CostNote, Origin};
use debubble_sim::{Bytes, IdleTime, Memory, Summary, Timeline, WorkerSummary};
use serde_json::{Map, Value, json};

use super::text::{percent, printable};
use super::words::{self, CriticalShares};

/// Up to so many workers each get a line.
const LISTED_WORKERS: usize = 16;

const LINE_WIDTH: usize = 100;

/// What there is to say about a timeline in which every op ended.
#[derive(Clone, Debug)]
pub struct StepReport<'a> {
    timeline: &'a Timeline<'a>,
    summary: Summary,
}

impl<'a> StepReport<'a> {
    /// Sums up a timeline.
    pub fn new(timeline: &'a Timeline<'a>) -> Self {
        Self { timeline, summary: timeline.summary() }
    }

    /// The figures, as the fields of a result object.
    pub fn figures_json(&self) -> Map<String, Value> {
        let summary = &self.summary;
        let workers = summary.workers.iter().map(|worker| {
            let parts = worker.peak_memory.parts().map(|(part, bytes)| (format!("{part}_bytes"), json!(bytes)));
            Value::from_iter([
                ("busy_ns", json!(worker.busy)),
                ("peak_memory_bytes", json!(worker.peak_memory.total())),
                ("peak_memory", Value::from_iter(parts)),
            ])
        });
        Map::from_iter([
            ("step_time_ns".into(), json!(summary.step_time)),
            ("longest_span_ns".into(), json!(summary.longest_span)),
            ("bubble".into(), json!(summary.bubble)),
            ("workers".into(), workers.collect()),
        ])
    }

    /// The figures, the causes of idle time and the critical path. Working those out takes several
    /// times as long as the simulation.
    pub fn json(&self) -> Map<String, Value> {
        let (mut fields, idle) = (self.figures_json(), self.timeline.idle());
        let critical = CriticalShares::new(self.timeline, &idle);
        for id in self.timeline.program().workers() {
            let worker = &mut fields["workers"][id.index()];
            worker["idle"] = causes_json(&idle.of(id));
            worker["critical_compute_ns"] = json!(critical.by_worker[id.index()]);
        }
        let total = idle.total();
        let largest = total.largest().map(|cause| {
            json!({"cause": cause.name(), "step_time_without_ns": self.timeline.step_time_without(cause, &idle)})
        });
        let critical_path = json!({
            "ops": idle.critical_path().len(),
            "compute_ns": critical.compute(),
            "transfer_ns": critical.transfer,
            "host_ns": critical.host,
            "overhead_ns": critical.overhead,
        });
        let why = [("idle", causes_json(&total)), ("largest_idle", json!(largest)), ("critical_path", critical_path)];
        fields.extend(why.map(|(name, value)| (name.to_owned(), value)));
        fields
    }

    /// Writes the figures, further `facts` as a label and a text each, where the costs came from,
    /// and a table of workers. It stays short however many there are.
    pub fn write_text<'f>(
        &self,
        facts: impl IntoIterator<Item = (&'f str, &'f str)>,
        costs: &[CostNote],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut lines = vec![
            ("step time", self.summary.step_time.to_string()),
            ("bubble", format!("{:.1}%", 100.0 * self.summary.bubble)),
        ];
        lines.extend(why_idle(self.timeline).map(|why| ("why", why)));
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
        let Summary { workers, step_time, .. } = &self.summary;
        let knows_memory = workers.iter().any(|worker| worker.peak_memory.total() > Bytes(0));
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
                write!(out, "  {:>11}{}", worker.peak_memory.total(), parts(&worker.peak_memory))?;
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
    timeline.is_complete().then(|| words::why(timeline, &timeline.idle())).flatten()
}

fn causes_json(time: &IdleTime) -> Value {
    time.parts().map(|(cause, time)| (format!("{}_ns", cause.name()), time.0)).collect()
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
fn listed(workers: &[WorkerSummary]) -> BTreeSet<usize> {
    let all = 0..workers.len();
    if all.len() <= LISTED_WORKERS {
        return all.collect();
    }
    let extremes = [
        all.clone().rev().max_by_key(|index| workers[*index].busy),
        all.clone().min_by_key(|index| workers[*index].busy),
        all.clone().rev().max_by_key(|index| workers[*index].peak_memory.total()),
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
