//! Real layers against a prediction from a table that was measured beforehand.

use clap::Parser;
use debubble_gpu::{Backend, LayerProbe, SmClock};
use debubble_model::{Measurement, Table};
use debubble_sim::{Assumptions, Bytes, Graph, Nanos};
use serde::{Deserialize, Serialize};

use crate::commands::replay::layers::{LayerJob, beside_measured_links};
use crate::commands::replay::median_or_faulty;
use crate::commands::replay::transport::Via;
use crate::error::{Error, Result, Status};
use crate::files;
use crate::schedule::ScheduleArgs;

/// Each with its stages on a worker.
const SCHEDULES: [(&str, usize); 6] =
    [("gpipe", 1), ("1f1b", 1), ("interleaved", 2), ("zb-h1", 1), ("zb-v", 2), ("dualpipe-v", 2)];

const RUNS: u32 = 3;

/// With uneven stages, a transfer lasts at least the longest forward over this.
const FORWARDS_PER_TRANSFER: u64 = 5;

const LARGEST_MESSAGE: Bytes = Bytes(1 << 30);

/// How the model's layers are split. There are four for each worker either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stages {
    Even,
    Uneven,
}

impl Stages {
    fn layout(self, workers: usize, chunks: usize) -> Vec<u32> {
        let pattern: &[u32] = match (self, chunks) {
            (Self::Even, 1) => &[4],
            (Self::Even, _) => &[2],
            (Self::Uneven, 1) => &[3, 5],
            (Self::Uneven, _) => &[1, 2, 3, 2],
        };
        pattern.iter().copied().cycle().take(workers * chunks).collect()
    }
}

/// What was measured on one set of workers, and what ran there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bench {
    pub via: Via,
    pub workers: usize,
    /// The latency table with every worker busy, as a file of its own would hold it.
    pub table: serde_json::Value,
    /// Its layer with one worker busy. Every prediction was made from these two.
    pub layer_alone: Option<Measurement>,
    /// While the layer was profiled.
    pub sm_clock: Option<SmClock>,
    pub cases: Vec<Case>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub schedule: String,
    pub stages: Stages,
    pub layout: Vec<u32>,
    pub message_bytes: Bytes,
    pub predicted_ns: Nanos,
    /// The median run.
    pub measured_ns: Nanos,
    pub runs_ns: Vec<Nanos>,
    pub sm_clock: Option<SmClock>,
}

impl Case {
    /// As a share of the measured time. It is negative when the prediction is short.
    pub fn error(&self) -> f64 {
        self.predicted_ns.0 as f64 / self.measured_ns.0.max(1) as f64 - 1.0
    }
}

/// Profiles, predicts all twelve cases, and only then runs them.
pub fn run(runner: &mut dyn Backend, via: Via, workers: usize) -> Result<Bench> {
    let first = job("1f1b", workers, &Stages::Uneven.layout(workers, 1))?;
    let mut probe = LayerProbe::measure(runner, &first.setup, workers)?;
    let slow_message = slow_message(&mut probe, runner, &first)?;

    let mut prepared = Vec::new();
    let mut overhead = None;
    for stages in [Stages::Even, Stages::Uneven] {
        for (name, chunks) in SCHEDULES {
            let mut job = job(name, workers, &stages.layout(workers, chunks))?;
            job.message = if stages == Stages::Uneven { slow_message } else { job.message };
            let program = job.predicted(&probe)?.program;
            let overhead = match overhead {
                Some(overhead) => overhead,
                None => *overhead.insert(beside_measured_links(runner.calibrate(&program, &job.compute())?).overhead),
            };
            let graph = Graph::new(&program, Assumptions::default());
            let predicted = debubble_sim::internal::Timing::from(overhead).simulate(&graph).step_time();
            prepared.push((name, stages, job, program, predicted));
        }
    }

    let mut cases = Vec::new();
    for (name, stages, job, program, predicted_ns) in prepared {
        let runs = runner.run(&program, &job.compute(), RUNS)?;
        let seen = median_or_faulty(&runs);
        if let Some(failure) = &seen.failure {
            return Err(Error::new(Status::NoGpu, format_args!("{name}: {failure}")));
        }
        if !seen.stuck.is_empty() || !seen.wrong_messages.is_empty() {
            return Err(Error::new(Status::Unsafe, format_args!("{name} is safe, and hung or mixed up messages")));
        }
        let case = Case {
            schedule: name.into(),
            stages,
            layout: job.setup.layout,
            message_bytes: job.message,
            predicted_ns,
            measured_ns: seen.step_time(),
            runs_ns: runs.iter().map(|run| run.step_time()).collect(),
            sm_clock: seen.readings.sm_clock,
        };
        files::print_note(format_args!("  {name} {:?}: {:+.2}%", case.layout, 100.0 * case.error()));
        cases.push(case);
    }
    let (table, layer_alone) = (as_json(probe.table()), Some(probe.alone()));
    Ok(Bench { via, workers, table, layer_alone, sm_clock: probe.sm_clock(), cases })
}

/// Measures the model's own message, and then ever larger ones until one is slow enough for the uneven cases.
fn slow_message(probe: &mut LayerProbe, runner: &mut dyn Backend, job: &LayerJob) -> Result<Bytes> {
    let forward = probe.table().measured().find_map(|(_, layer)| layer.forward).unwrap_or_default().mean;
    let wanted = forward * job.setup.layout.iter().copied().max().map_or(1, u64::from) / FORWARDS_PER_TRANSFER;
    let mut size = job.message;
    loop {
        let time = probe.measure_link(runner, size)?;
        if time >= wanted {
            return Ok(size);
        }
        size = Bytes(size.0 * wanted.0.div_ceil(time.0.max(1)));
        if size > LARGEST_MESSAGE {
            return Err(Error::new(Status::NoGpu, format_args!("no message under {LARGEST_MESSAGE} takes {wanted}")));
        }
    }
}

/// The job that `replay --compute layers` would run, with two microbatches for each worker.
fn job(name: &str, workers: usize, layout: &[u32]) -> Result<LayerJob> {
    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        schedule: ScheduleArgs,
    }
    let layout = layout.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let line = format!("replay {name} -p {workers} -m {} --layout {layout}", 2 * workers);
    LayerJob::new(&Line::try_parse_from(line.split(' ')).map_err(Error::input)?.schedule)
}

fn as_json(table: &Table) -> serde_json::Value {
    let mut text = Vec::new();
    table.write_json(&mut text).expect("memory takes any write");
    serde_json::from_slice(&text).expect("a table is JSON")
}

#[cfg(test)]
mod tests {
    use debubble_model::{MeasuredTime, PointOutcome};
    use debubble_sim::OpKind;
    use debubble_sim::internal::{LinkCurve, LinkOp};

    use super::*;

    /// Every case is the same model, priced from the table and from nothing else.
    #[test]
    fn each_case_holds_four_layers_a_worker_at_the_tables_times() {
        for (workers, stages) in [2, 4, 8].into_iter().flat_map(|p| [(p, Stages::Even), (p, Stages::Uneven)]) {
            for (name, chunks) in SCHEDULES {
                let job = job(name, workers, &stages.layout(workers, chunks)).unwrap();
                let (mut table, mut layer) = (Table::default(), Measurement::default());
                [layer.forward, layer.backward_input, layer.backward_weight, layer.backward, layer.update] =
                    [100, 110, 90, 200, 7].map(|time| Some(MeasuredTime::new(Nanos(time))));
                table.points.insert(job.setup.key, PointOutcome::Measured(layer));
                table.links.push(LinkCurve::new(LinkOp::Send, vec![(job.message.0, Nanos(33))]));

                let schedule = job.priced(&table).unwrap();
                let ops = || schedule.program.ops();
                let work: Nanos = ops().filter(|op| op.kind() == OpKind::Compute).map(|op| op.time()).sum();
                assert_eq!(work, Nanos(4 * workers as u64 * (2 * workers as u64 * 300 + 7)), "{name}");
                let mut sends = ops().filter(|op| matches!(op.kind(), OpKind::Send(_)));
                assert!(sends.all(|op| (op.time(), op.bytes()) == (Nanos(33), Bytes(4 << 20))), "{name}");
                assert_eq!(schedule.warnings, []);
            }
        }
    }
}
