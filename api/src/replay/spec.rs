//! The options of `replay`.

use std::path::PathBuf;

use debubble_gpu::Optimizer;
use debubble_sim::{Bytes, Nanos};

use crate::draw::DrawSpec;
use crate::files::Input;
use crate::schedule::ScheduleSpec;
use crate::spec::{Choice, Value, choices, spec};

spec! {
    /// Run a schedule on the GPU, and compare the result with the simulation.
    pub struct ReplaySpec in "Replay" {
        /// The schedule and its costs.
        schedule: ScheduleSpec,
        /// What a compute op runs. Defaults to timed
        compute: Option<ComputeKind>,
        /// How many times the step runs. Defaults to 3, or to 1 if times are not compared
        ///
        /// The run with the median step time is reported. In training, each run is one optimizer step.
        runs | steps: Option<u32> where is_run_count,
        /// For --compute train: the optimizer. Defaults to sgd
        optimizer: Option<Optimizer>,
        /// The largest error of the step time, in percent, that still counts as agreement. Defaults to 5
        tolerance: Option<Percent>,
        /// Run a schedule that fails the check, to see it fail
        allow_unsafe: bool,
        /// Save the result and both timelines, so that `debubble plot` can draw them without a GPU
        save: Option<PathBuf>,
        /// How messages travel.
        transport: TransportSpec,
        /// The pictures to write.
        draw: DrawSpec,
    }
}

spec! {
    /// How messages travel in a replay.
    pub struct TransportSpec in "Transport" {
        /// How messages travel. Defaults to copy, or to nccl with --cold, --buffer, --untimed or --timeout
        via: Option<Via>,
        /// Let NCCL connect each channel at its first use. That blocks the host until the peer calls
        cold: bool,
        /// Predict that a send ends without its receive, while at most 8 undelivered messages fit in SIZE
        buffer: Option<Bytes>,
        /// Only check that the schedule completes. No link is measured first, and no time is compared
        untimed: bool,
        /// Report a hang when no op ends for this long, plus one second
        ///
        /// The default covers the longest op, and the largest message at 100 MB/s.
        timeout | patience: Option<Nanos>,
    }
}

choices! {
    /// What a compute op runs in a replay.
    pub enum ComputeKind as "WORK" {
        /// A kernel that only takes the op's time
        Timed = "timed",
        /// Transformer layers, which are profiled first
        Layers = "layers",
        /// A small network, whose trained parameters are checked
        Train = "train",
    }
}

choices! {
    /// How messages travel in a replay.
    pub enum Via as "TRANSPORT" {
        /// Kernels that copy within the GPU's memory
        Copy = "copy",
        /// Real NCCL, with a rank for each worker
        Nccl = "nccl",
    }
}

/// A percentage: 2.5 means 2.5%.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

impl ReplaySpec {
    /// A built-in or a file, with no options.
    pub fn new(schedule: impl Into<Input>) -> Self {
        Self { schedule: ScheduleSpec::new(schedule), ..Self::default() }
    }
}

fn is_run_count(runs: &u32) -> Result<(), &'static str> {
    if (1..=1000).contains(runs) { Ok(()) } else { Err("give a number from 1 to 1000") }
}

impl Value for Percent {
    const NAME: &'static str = "PERCENT";

    fn parse(text: &str) -> Result<Self, String> {
        let number = text.trim_end_matches('%').parse().ok().filter(|number| *number >= 0.0);
        number.map(Self).ok_or_else(|| "write a percentage, such as 2.5".into())
    }
}

impl Value for Optimizer {
    const NAME: &'static str = "NAME";

    fn choices() -> Vec<Choice> {
        Self::ALL.iter().map(|optimizer| Choice { name: optimizer.name(), help: "" }).collect()
    }

    fn parse(text: &str) -> Result<Self, String> {
        Self::choose(text, Self::ALL)
    }
}
