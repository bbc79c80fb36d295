//! Logs of nccl-tests, as text of any age or as the JSON of `-J`.

mod group;
mod json;
mod run;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;

use debubble_sim::internal::{LinkCurve, LinkOp};
use debubble_sim::{Collective, Nanos, Warning};

use crate::Table;
pub use run::LogError;
use run::Run;

/// What a log of nccl-tests holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NcclLog {
    /// A link curve for each operation and group, of the out-of-place times.
    pub table: Table,
    /// Tests that were cut off, left out or not named.
    pub warnings: Vec<Warning>,
}

/// The sizes and times of each operation, count of GPUs and count of nodes.
type Samples = BTreeMap<(LinkOp, Option<u32>, Option<u32>), Vec<(u64, Nanos)>>;

impl NcclLog {
    /// Whether `text` is a file that `-J` wrote, whole or cut off, and no latency table.
    pub fn is_json(text: &str) -> bool {
        let has = |field| text.contains(field);
        text.trim_start().starts_with('{') && (has("\"out_of_place\"") || has("\"args\"") && has("\"nccl_version\""))
    }

    /// Reads a log with any number of tests.
    pub fn parse(text: &str) -> Result<Self, LogError> {
        let runs = if Self::is_json(text) { vec![json::read(text)?] } else { text::read(text)? };
        let (mut samples, mut guessed, mut warnings) = (Samples::new(), Samples::new(), Vec::new());
        for run in &runs {
            let mut warn = |kind, what: String| warnings.push(Warning::new(kind, format!("line {}: {what}", run.line)));
            add_run(run, &mut samples, &mut guessed, &mut warn);
        }
        for (key, times) in guessed {
            samples.entry(key).or_insert(times);
        }
        if samples.is_empty() {
            return Err(nothing_to_use(&runs));
        }
        let curve = |((operation, gpus, nodes), times)| LinkCurve { gpus, nodes, ..LinkCurve::new(operation, times) };
        Ok(Self { table: Table { links: samples.into_iter().map(curve).collect(), ..Table::default() }, warnings })
    }
}

/// Where the operation is a guess, the times go to `guessed`, and give way to a test that is named.
fn add_run(run: &Run, samples: &mut Samples, guessed: &mut Samples, warn: &mut dyn FnMut(&'static str, String)) {
    let name = run.name.unwrap_or("a test");
    if !run.has_ended && (run.header.is_some() || !run.devices.is_empty()) {
        warn("cut_off_log", format!("{name} was cut off after {} sizes", run.rows.len()));
    }
    if let Some(line) = run.broken_line.filter(|_| run.has_ended) {
        warn(
            "cut_off_log",
            format!("{name} lacks a size, because line {line} is damaged, or other output broke into it"),
        );
    }
    let Some(largest) = run.largest_row() else { return };
    let operation = run.operation(largest, group::listed_size(&run.devices));
    let group = operation.map(|operation| group::of(run, operation));
    let Some((operation, group)) = operation.zip(group).filter(|(_, group)| group.gpus != Some(1)) else {
        return warn("unused_test", format!("{name} is left out: it times no transfer that a schedule has"));
    };
    if let Some(gpus) = group.gpus.filter(|_| group.is_abridged) {
        let nodes = group.nodes.map(|nodes| format!(" on {nodes} node{}", if nodes == 1 { "" } else { "s" }));
        let nodes = nodes.unwrap_or_default();
        warn("abridged_log", format!("some Rank lines are missing; {name} is taken to be of {gpus} GPUs{nodes}"));
    }
    let times = run.times();
    if run.has_host_times() {
        let left_out = match run.rows.len() - times.len() {
            0 => String::new(),
            count => format!(", and {count} sizes whose algbw has too few digits are left out"),
        };
        warn("host_times", format!("{name} prints the host's times, as with -C 1, so size / algbw is used{left_out}"));
    }
    if times.is_empty() {
        return;
    }
    let key = |operation| (operation, group.gpus, group.nodes);
    if run.may_be_all_to_all(largest, operation) {
        let advice = "the test is not named, and with -c 0 all_gather_perf and alltoall_perf look alike, so it serves \
                      for both; add a line with its name at the top";
        warn("unnamed_test", advice.into());
        for either in [Collective::AllGather, Collective::AllToAll] {
            guessed.entry(key(LinkOp::Collective(either))).or_default().extend(&times);
        }
        return;
    }
    if run.name.is_none() {
        warn("unnamed_test", format!("the test is not named, and by its columns is {}", operation.nccl_test()));
    }
    samples.entry(key(operation)).or_default().extend(times);
}

fn nothing_to_use(runs: &[Run]) -> LogError {
    let Some(run) = runs.iter().rfind(|run| run.header.is_some() || run.name.is_some()) else {
        return LogError { line: 1, message: "this is neither a latency table nor a log of nccl-tests".into() };
    };
    let message = if run.has_host_times() && !run.rows.is_empty() && run.times().is_empty() {
        "with -C 1 the times are the host's, and algbw has too few digits to give the real ones; run the test without -C"
    } else {
        "this log times no transfer between GPUs; it may have been cut off"
    };
    LogError { line: run.line, message: message.into() }
}
