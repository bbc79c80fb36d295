//! The verdict on a schedule, as every command gives it.

mod grounds;
mod judgement;
pub mod placements;

use debubble_reports::SourceText;
use debubble_sim::{Assumptions, Bytes, Graph, Queues, Timeline};

pub use judgement::Judgement;

use crate::error::{Error, Result};
use crate::schedule::Schedule;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Assumptions")]
pub struct JudgeArgs {
    /// Let a send end without its receive while at most 8 undelivered messages fit in SIZE
    #[arg(long, value_name = "SIZE")]
    pub buffer: Option<Bytes>,
    /// Connect each channel at its first use, which blocks the host
    #[arg(long)]
    pub cold: bool,
    /// Start a worker's stream ops in issue order, as with CUDA_DEVICE_MAX_CONNECTIONS=1
    #[arg(long)]
    pub one_queue: bool,
    /// Run a worker's stream ops one at a time, as when kernels cannot share the GPU
    #[arg(long)]
    pub serial: bool,
    /// The memory of each worker
    #[arg(long, value_name = "SIZE")]
    pub memory_limit: Option<Bytes>,
}

impl JudgeArgs {
    pub fn assumptions(&self) -> Assumptions {
        let mut assumptions = Assumptions::default();
        assumptions.buffer = self.buffer;
        assumptions.cold = self.cold;
        assumptions.queues = match (self.serial, self.one_queue) {
            (true, _) => Queues::Serial,
            (false, true) => Queues::One,
            (false, false) => Queues::Independent,
        };
        assumptions
    }

    /// The graph of a schedule that is to be judged.
    pub fn graph<'s>(&self, schedule: &'s Schedule) -> Graph<'s> {
        // This takes a graph of its own, so it goes first. The answer is remembered.
        grounds::may_warn(schedule);
        Graph::new(&schedule.program, self.assumptions())
    }

    /// Judges a schedule by its simulated timeline.
    pub fn judge(&self, schedule: &Schedule, timeline: &Timeline<'_>) -> Result<Judgement> {
        if self.memory_limit.is_some() && !schedule.knows_activations {
            return Err(Error::input("--memory-limit needs the size of activations; give --activation"));
        }
        let mut verdict = debubble_sim::check(timeline, self.memory_limit);
        verdict.findings.splice(..0, schedule.findings.iter().cloned());
        verdict.warnings.splice(..0, schedule.warnings.iter().cloned());
        if verdict.is_safe() {
            verdict.warnings.extend(grounds::warnings(schedule, self.assumptions()));
        }
        let grounds = grounds::of_faults(schedule, self.assumptions(), &verdict.findings);
        let file = schedule.source.as_ref().filter(|_| !verdict.is_safe());
        let places = file.map(|file| (file.places)(schedule, &file.text)).unwrap_or_default();
        let source = file.map(|file| SourceText::new(&file.path, &file.text, &places));
        Ok(Judgement::of_program(verdict, timeline, source.as_ref(), grounds))
    }
}
