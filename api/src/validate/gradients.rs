//! A fixed suite of schedules trains the small network. One more must fail, as a control.

use debubble_gpu::{Backend, Optimizer};
use debubble_schedules::Generator;
use debubble_sim::{Assumptions, Bytes, Nanos};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::files::{Files, Input};
use crate::replay::TrainingReport;
use crate::replay::train::{self, TrainJob};
use crate::schedule::{Schedule, ScheduleSpec, ShapeSpec, Slices};

const STEPS: u32 = 4;

/// Ops are short and messages small, since neither changes the arithmetic.
const OP_TIME: Nanos = Nanos::from_micros(50);
const WEIGHTS: Bytes = Bytes(4 << 10);

/// One schedule, trained with one optimizer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TrainingCase {
    /// The schedule and its options, as one would type them after `debubble replay`.
    pub schedule: String,
    /// The optimizer.
    pub optimizer: Optimizer,
    /// Whether two of its receives are swapped, so that its parameters must come out wrong.
    pub is_control: bool,
    /// `None` if it stalled.
    pub training: Option<TrainingReport>,
}

impl TrainingCase {
    /// Whether the parameters and the peak memory came out as they should.
    pub fn passes(&self) -> bool {
        self.training.as_ref().is_some_and(|training| {
            training.parameters_agree() != self.is_control && training.peaks_agree() == Some(true)
        })
    }
}

/// Trains every schedule with every optimizer.
pub(super) fn run(backend: &mut dyn Backend) -> Result<Vec<TrainingCase>> {
    let mut cases = Vec::new();
    for entry in suite() {
        let (schedule, is_control) = (entry.load()?, entry.is_control);
        for &optimizer in Optimizer::ALL {
            let job = TrainJob::new(&entry.spec, &schedule, optimizer)?;
            let training = job.check(&schedule.program, &backend.run(&schedule.program, &job.compute(), STEPS)?)?;
            cases.push(TrainingCase { schedule: entry.label.clone(), optimizer, is_control, training });
        }
    }
    Ok(cases)
}

struct Entry {
    /// Only for the report.
    label: String,
    spec: ScheduleSpec,
    is_control: bool,
}

impl Entry {
    fn new(schedule: impl Into<Input>) -> Self {
        let schedule = schedule.into();
        let (label, mut spec) = (schedule.to_string(), ScheduleSpec::new(schedule));
        (spec.costs.forward, spec.costs.weights) = (Some(OP_TIME.into()), Some(WEIGHTS.into()));
        Self { label, spec, is_control: false }
    }

    fn with(mut self, label: &str, set: impl FnOnce(&mut ScheduleSpec)) -> Self {
        set(&mut self.spec);
        Self { label: format!("{} {label}", self.label), ..self }
    }

    fn shape(self, letter: char, count: u32, field: fn(&mut ShapeSpec) -> &mut Option<u32>) -> Self {
        self.with(&format!("-{letter} {count}"), |spec| *field(&mut spec.shape) = Some(count))
    }

    fn workers(self, count: u32) -> Self {
        self.shape('p', count, |shape| &mut shape.workers)
    }

    fn chunks(self, count: u32) -> Self {
        self.shape('v', count, |shape| &mut shape.chunks)
    }

    fn microbatches(self, count: u32) -> Self {
        self.shape('m', count, |shape| &mut shape.microbatches)
    }

    fn transfers(self, placement: &str) -> Self {
        self.with(&format!("--transfers {placement}"), |spec| spec.pipeline.transfers = Some(placement.into()))
    }

    fn replicas(self, count: u32) -> Self {
        self.with(&format!("--replicas {count}"), |spec| spec.costs.cluster.replicas = Some(count))
    }

    fn sharded(self) -> Self {
        self.with("--shard", |spec| spec.pipeline.shard = true)
    }

    fn timed_update(self) -> Self {
        self.with("--update 50us", |spec| spec.costs.update = Some(OP_TIME.into()))
    }

    fn load(&self) -> Result<Schedule> {
        let files = Files::default();
        train::load(&self.spec, &self.spec.costs.resolve(&files)?, Assumptions::default(), &files)
    }
}

fn suite() -> impl Iterator<Item = Entry> {
    let control = Entry::new(Input::text("swapped-receives.csv", include_str!("swapped-receives.csv")));
    Generator::ALL.iter().map(|generator| Entry::new(generator.name())).chain([
        Entry::new("terapipe")
            .workers(4)
            .microbatches(2)
            .with("--slices 4", |spec| spec.slices = Some(Slices::Equal(4))),
        Entry::new("1f1b").transfers("batched").timed_update(),
        Entry::new("interleaved").transfers("pytorch-2.11"),
        Entry::new("zb-v").with("--recompute", |spec| spec.pipeline.recompute = true),
        Entry::new("1f1b").workers(2).replicas(3),
        Entry::new("interleaved").workers(2).chunks(4).microbatches(4).replicas(3).sharded().timed_update(),
        Entry::new("dualpipe").workers(2).microbatches(4).replicas(2).sharded(),
        Entry::new(Input::text("dualpipe-v.csv", include_str!("dualpipe-v.csv"))),
        Entry::new("ddp")
            .microbatches(2)
            .with("--bucket-size 8KiB", |spec| spec.data_parallel.bucket_size = Some(Bytes(8 << 10))),
        Entry::new("fsdp").microbatches(2).timed_update(),
        Entry::new("single-process-dp"),
        Entry { is_control: true, ..control },
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::Checks;

    #[test]
    fn every_case_can_be_trained_and_only_the_control_is_unsafe() {
        for entry in suite() {
            let schedule = entry.load().unwrap();
            TrainJob::new(&entry.spec, &schedule, Optimizer::Adam).unwrap();
            assert!(schedule.step_time_of(&schedule.program, Assumptions::default()).is_some(), "{}", entry.label);
            assert_eq!(Checks::default().check(&schedule).unwrap().is_safe(), !entry.is_control, "{}", entry.label);
        }
    }
}
