//! The verdict on a schedule, as every command gives it.

use std::io::{self, Write};

use debubble_sim::{Assumptions, Bytes, Finding, OpId, Queues, Timeline, Verdict};
use serde_json::{Map, Value, json};

use crate::error::{Error, Result, Status};
use crate::files;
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

    /// Judges a schedule by its simulated timeline.
    pub fn judge(&self, schedule: &Schedule, timeline: &Timeline<'_>) -> Result<Judgement> {
        if self.memory_limit.is_some() && !schedule.knows_activations {
            return Err(Error::input("--memory-limit needs the size of activations; give --activation"));
        }
        let mut verdict = debubble_sim::check(timeline, self.memory_limit);
        verdict.findings.splice(..0, schedule.findings.iter().cloned());
        verdict.warnings.splice(..0, schedule.warnings.iter().cloned());
        let messages =
            verdict.findings.iter().map(|finding| debubble_reports::explain(finding, timeline.graph())).collect();
        Ok(Judgement { verdict, messages })
    }
}

/// A verdict with its explanations.
pub struct Judgement {
    pub verdict: Verdict,
    messages: Vec<String>,
}

impl Judgement {
    pub fn status(&self) -> Status {
        if self.verdict.is_safe() { Status::Fine } else { Status::Unsafe }
    }

    /// The ops to mark in a picture.
    pub fn cycle(&self) -> Vec<OpId> {
        let mut cycle: Vec<OpId> =
            match self.verdict.findings.iter().find(|finding| matches!(finding, Finding::Deadlock(_))) {
                Some(Finding::Deadlock(deadlock)) => deadlock.links.iter().map(|link| link.moment.op).collect(),
                _ => Vec::new(),
            };
        cycle.dedup();
        cycle
    }

    /// The fields `verdict`, `findings` and `warnings`.
    pub fn json(&self) -> Map<String, Value> {
        let findings = self.verdict.findings.iter().zip(&self.messages);
        let findings: Vec<Value> =
            findings.map(|(finding, message)| json!({"kind": finding.kind(), "message": message})).collect();
        Map::from_iter([
            ("verdict".into(), json!(if self.verdict.is_safe() { "safe" } else { "unsafe" })),
            ("findings".into(), json!(findings)),
            ("warnings".into(), json!(self.verdict.warnings)),
        ])
    }

    /// The verdict and its findings.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", if self.verdict.is_safe() { "safe" } else { "unsafe" })?;
        self.messages.iter().try_for_each(|message| writeln!(out, "{message}"))
    }

    pub fn print_warnings(&self) {
        for warning in &self.verdict.warnings {
            files::print_note(format_args!("warning: {}", warning.message));
        }
    }
}
