//! A fixed suite of schedules trains the small network, and one that must fail is the control.

use clap::Parser;
use debubble_gpu::{Backend, Optimizer};
use debubble_schedules::Generator;
use serde::{Deserialize, Serialize};

use crate::commands::replay::train::{self, TrainJob, Training};
use crate::error::{Error, Result};
use crate::schedule::{Schedule, ScheduleArgs};

const STEPS: u32 = 4;

/// Short ops and small messages, since neither changes the arithmetic.
const COSTS: &str = "--forward 50us --weights 4KiB";

const CONTROL: &str = "swapped-receives.csv";

const FILES: [(&str, &str); 2] = [
    ("dualpipe-v.csv", include_str!("../../../examples/training/dualpipe-v.csv")),
    (CONTROL, include_str!("../../../examples/training/swapped-receives.csv")),
];

/// What follows the generators.
const OTHERS: [&str; 12] = [
    "terapipe -p 4 -m 2 --slices 4",
    "1f1b --transfers batched --update 50us",
    "interleaved --transfers pytorch-2.11",
    "zb-v --recompute",
    "1f1b -p 2 --replicas 3",
    "interleaved -p 2 -v 4 -m 4 --replicas 3 --shard --update 50us",
    "dualpipe -p 2 -m 4 --replicas 2 --shard",
    "dualpipe-v.csv",
    "ddp -m 2 --bucket-size 8KiB",
    "fsdp -m 2 --update 50us",
    "single-process-dp",
    CONTROL,
];

/// One schedule with one optimizer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// As `replay` takes it.
    pub schedule: String,
    pub optimizer: Optimizer,
    /// Whether two of its receives are swapped, so that its parameters must come out wrong.
    pub is_control: bool,
    /// `None` if it stalled.
    pub training: Option<Training>,
}

impl Case {
    pub fn passes(&self) -> bool {
        self.training.as_ref().is_some_and(|training| {
            training.parameters_agree() != self.is_control && training.peaks_agree() == Some(true)
        })
    }
}

/// Trains every schedule with every optimizer.
pub fn run(runner: &mut dyn Backend) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for line in suite() {
        let (args, schedule) = load(line)?;
        for &optimizer in Optimizer::ALL {
            let job = TrainJob::new(&args, &schedule, optimizer)?;
            let training = job.judge(&schedule.program, &runner.run(&schedule.program, &job.compute(), STEPS)?)?;
            cases.push(Case { schedule: line.into(), optimizer, is_control: line == CONTROL, training });
        }
    }
    Ok(cases)
}

fn suite() -> impl Iterator<Item = &'static str> {
    Generator::ALL.iter().map(|generator| generator.name()).chain(OTHERS)
}

fn load(line: &str) -> Result<(ScheduleArgs, Schedule)> {
    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        schedule: ScheduleArgs,
    }
    let mut args = Line::try_parse_from(format!("replay {line} {COSTS}").split(' ')).map_err(Error::input)?.schedule;
    let Some((name, text)) = FILES.iter().find(|(name, _)| *name == line) else {
        return train::load(&args).map(|schedule| (args, schedule));
    };
    let failed = |error| Error::at(name, format_args!("it cannot be written to a temporary folder: {error}"));
    let file = tempfile::NamedTempFile::new().map_err(failed)?;
    std::fs::write(&file, text).map_err(failed)?;
    args.schedule = file.path().display().to_string();
    train::load(&args).map(|schedule| (args, schedule))
}

#[cfg(test)]
mod tests {
    use debubble_sim::{Assumptions, Graph, check};

    use super::*;

    #[test]
    fn every_case_can_be_trained_and_only_the_control_is_unsafe() {
        for line in suite() {
            let (args, schedule) = load(line).unwrap();
            TrainJob::new(&args, &schedule, Optimizer::Adam).unwrap();
            let graph = Graph::new(&schedule.program, Assumptions::default());
            let timeline = graph.simulate();
            assert!(timeline.is_complete() && schedule.findings.is_empty(), "{line}");
            assert_eq!(check(&timeline, None).is_safe(), line != CONTROL, "{line}");
        }
    }
}
