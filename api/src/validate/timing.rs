//! Real layers against a prediction from a table that was measured beforehand.

use debubble_gpu::{Backend, LayerProbe, SmClock};
use debubble_model::Measurement;
use debubble_sim::internal::Timing;
use debubble_sim::{Assumptions, Bytes, Graph, Nanos, Program};
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::files::Files;
use crate::monitor::Monitor;
use crate::replay::layers::LayerJob;
use crate::replay::{Behaviour, Via, median_or_faulty};
use crate::schedule::ScheduleSpec;
use crate::table_file::TableFile;

/// Each with its number of chunks.
const SCHEDULES: [(&str, usize); 6] =
    [("gpipe", 1), ("1f1b", 1), ("interleaved", 2), ("zb-h1", 1), ("zb-v", 2), ("dualpipe-v", 2)];

const RUNS: u32 = 3;

/// With uneven stages, a transfer lasts at least the longest forward divided by this.
const FORWARDS_PER_TRANSFER: u64 = 5;

const LARGEST_MESSAGE: Bytes = Bytes(1 << 30);

/// How the model's layers are split. There are four for each worker either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StageSplit {
    /// Every stage has as many layers.
    Even,
    /// Stages differ in their layers, and messages are slow.
    Uneven,
}

impl StageSplit {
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

/// The cases that ran on one set of workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TimingGroup {
    /// How messages travelled.
    pub via: Via,
    /// How many workers there were.
    pub workers: usize,
    /// The latency table with every worker busy.
    pub(super) table: TableFile,
    /// Its layer with one worker busy. Every prediction was made from these two.
    pub(super) layer_alone: Option<Measurement>,
    /// The GPU's clock while the layer was profiled.
    pub sm_clock: Option<SmClock>,
    /// The schedules.
    pub cases: Vec<TimingCase>,
}

/// The predicted and the measured step time of one schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TimingCase {
    /// The built-in's name.
    pub schedule: String,
    /// How its layers are split.
    pub stages: StageSplit,
    /// The layers of each stage.
    pub layout: Vec<u32>,
    /// The size of a message.
    #[serde(rename = "message_bytes")]
    pub message: Bytes,
    /// The predicted step time.
    #[serde(rename = "predicted_ns")]
    pub predicted: Nanos,
    /// The step time of the median run.
    #[serde(rename = "measured_ns")]
    pub measured: Nanos,
    /// The step time of every run.
    #[serde(rename = "runs_ns")]
    pub runs: Vec<Nanos>,
    /// The GPU's clock during the median run.
    pub sm_clock: Option<SmClock>,
}

impl TimingCase {
    /// As a share of the measured time. It is negative when the prediction is too short.
    pub fn error(&self) -> f64 {
        self.predicted.0 as f64 / self.measured.0.max(1) as f64 - 1.0
    }
}

/// A case that has not run yet.
struct Planned {
    name: &'static str,
    stages: StageSplit,
    job: LayerJob,
    program: Program,
}

/// Profiles, predicts all twelve cases, and only then runs them.
pub(super) fn run(backend: &mut dyn Backend, via: Via, workers: usize, monitor: &dyn Monitor) -> Result<TimingGroup> {
    let first = job("1f1b", workers, &StageSplit::Uneven.layout(workers, 1))?;
    let mut probe = LayerProbe::measure(backend, &first.setup, workers)?;
    let slow_message = slow_message(&mut probe, backend, &first)?;

    let mut planned = Vec::new();
    for stages in [StageSplit::Even, StageSplit::Uneven] {
        for (name, chunks) in SCHEDULES {
            let mut job = job(name, workers, &stages.layout(workers, chunks))?;
            job.message = if stages == StageSplit::Uneven { slow_message } else { job.message };
            planned.push(Planned { name, stages, program: job.predicted(&probe)?.program, job });
        }
    }
    let timing = Timing::from(planned[0].job.calibrate(backend, &planned[0].program)?.overhead);
    let predict = |case: &Planned| timing.simulate(&Graph::new(&case.program, Assumptions::default())).step_time();
    let predictions: Vec<Nanos> = planned.iter().map(predict).collect();

    let mut cases = Vec::new();
    for (case, predicted) in planned.into_iter().zip(predictions) {
        let case = case.run(backend, predicted)?;
        monitor.note(&format!("  {} {:?}: {:+.2}%", case.schedule, case.layout, 100.0 * case.error()));
        cases.push(case);
    }
    let (table, layer_alone) = (TableFile(probe.table().clone()), Some(probe.alone()));
    Ok(TimingGroup { via, workers, table, layer_alone, sm_clock: probe.sm_clock(), cases })
}

impl Planned {
    fn run(self, backend: &mut dyn Backend, predicted: Nanos) -> Result<TimingCase> {
        let (name, runs) = (self.name, backend.run(&self.program, &self.job.compute(), RUNS)?);
        let seen = median_or_faulty(&runs);
        match (&seen.failure, Behaviour::observed(seen)) {
            (Some(failure), _) => Err(Error::new(ErrorKind::NoGpu, format_args!("{name}: {failure}"))),
            (None, Behaviour::Completes) => Ok(TimingCase {
                schedule: name.into(),
                stages: self.stages,
                layout: self.job.setup.layout,
                message: self.job.message,
                predicted,
                measured: seen.step_time(),
                runs: runs.iter().map(|run| run.step_time()).collect(),
                sm_clock: seen.readings.sm_clock,
            }),
            (None, other) => {
                Err(Error::new(ErrorKind::Unsafe, format_args!("{name} is safe, but it {}", other.words())))
            }
        }
    }
}

/// Measures the model's own message, and then ever larger ones until one is slow enough for the uneven cases.
fn slow_message(probe: &mut LayerProbe, backend: &mut dyn Backend, job: &LayerJob) -> Result<Bytes> {
    let forward = probe.table().measured().find_map(|(_, layer)| layer.forward).unwrap_or_default().mean;
    let wanted = forward * job.setup.layout.iter().copied().max().map_or(1, u64::from) / FORWARDS_PER_TRANSFER;
    let mut size = job.message;
    loop {
        let time = probe.measure_link(backend, size)?;
        if time >= wanted {
            return Ok(size);
        }
        size = Bytes(size.0 * wanted.0.div_ceil(time.0.max(1)));
        if size > LARGEST_MESSAGE {
            return Err(Error::new(
                ErrorKind::NoGpu,
                format_args!("no message under {LARGEST_MESSAGE} takes {wanted}"),
            ));
        }
    }
}

/// The job that `replay --compute layers` would run, with two microbatches for each worker.
fn job(name: &str, workers: usize, layout: &[u32]) -> Result<LayerJob> {
    let mut spec = ScheduleSpec::new(name);
    (spec.shape.workers, spec.shape.microbatches) = (Some(workers as u32), Some(2 * workers as u32));
    spec.costs.layout = Some(layout.iter().map(u32::to_string).collect::<Vec<_>>().join(","));
    Ok(LayerJob::new(&spec, Assumptions::default(), &Files::default())?.0)
}

#[cfg(test)]
mod tests {
    use debubble_model::{MeasuredTime, PointOutcome};
    use debubble_sim::OpKind;
    use debubble_sim::internal::{LinkCurve, LinkOp};

    use debubble_model::Table;

    use super::*;

    /// Every case is the same model, priced from the table and from nothing else.
    #[test]
    fn each_case_holds_four_layers_a_worker_at_the_tables_times() {
        for (workers, stages) in [2, 4, 8].into_iter().flat_map(|p| [(p, StageSplit::Even), (p, StageSplit::Uneven)]) {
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
