//! What `diagnose` says.

use std::io::{self, Write};

use debubble_sim::{Nanos, Warning};
use debubble_traces::{Cause, Diagnosis};
use serde::Serialize;

use crate::command::{Outcome, Report};
use crate::text::{Text, counted};

/// Why a job's step takes as long as it does.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DiagnoseReport {
    /// The step's times, and the causes.
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
}

pub(super) fn title(diagnosis: &Diagnosis) -> String {
    let (steps, ranks) =
        (counted(diagnosis.steps.len(), "step", "steps"), counted(diagnosis.ranks.len(), "rank", "ranks"));
    match diagnosis.workers {
        1 => format!("{steps} of {ranks}"),
        workers => format!("{steps} of {ranks}, in pipelines of {workers} workers"),
    }
}

/// As in "21 s (46%)".
pub(super) fn with_share(time: Nanos, diagnosis: &Diagnosis) -> String {
    format!("{time} ({:.0}%)", 100.0 * time.as_seconds() / diagnosis.step_time.as_seconds().max(f64::MIN_POSITIVE))
}

impl Report for DiagnoseReport {
    fn outcome(&self) -> Outcome {
        Outcome::Safe
    }

    fn warnings(&self) -> &[Warning] {
        &self.diagnosis.warnings
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        let diagnosis = &self.diagnosis;
        writeln!(out, "{}\n", title(diagnosis))?;
        writeln!(
            out,
            "step time      {}, replayed; {} as recorded",
            diagnosis.step_time, diagnosis.recorded_step_time
        )?;
        writeln!(out, "even step      {}, with each kind of action at its mean time", diagnosis.even_step_time)?;
        if !diagnosis.causes.is_empty() {
            writeln!(out, "cured step     {}, without the causes below", diagnosis.cured_step_time)?;
        }
        writeln!(
            out,
            "communication  {} is not hidden behind compute",
            with_share(diagnosis.communication, diagnosis)
        )?;
        if diagnosis.causes.is_empty() {
            writeln!(out, "\nno cause costs 1% of the step")?;
        }
        diagnosis.causes.iter().try_for_each(|cause| write_cause(cause, diagnosis, out))?;
        if !diagnosis.other_schedules.is_empty() {
            writeln!(out, "\nother schedules, simulated with the slowest replica's mean times")?;
        }
        for other in &diagnosis.other_schedules {
            let chunks = if other.chunks > 1 { format!(" -v {}", other.chunks) } else { String::new() };
            let guess = other.assumes.map(|guess| format!(", if {guess}")).unwrap_or_default();
            writeln!(out, "  {}{chunks} gains {}{guess}", other.schedule, with_share(other.gain, diagnosis))?;
        }
        Ok(())
    }
}

fn write_cause(cause: &Cause, diagnosis: &Diagnosis, out: &mut dyn Write) -> io::Result<()> {
    const HOSTS_SHOWN: usize = 8;
    writeln!(out, "\n{} costs {}: {}", cause.kind.name(), with_share(cause.cost, diagnosis), cause.message)?;
    if !cause.hosts.is_empty() {
        let shown: Vec<String> =
            cause.hosts.iter().take(HOSTS_SHOWN).map(debubble_reports::internal::printable).collect();
        writeln!(out, "  on {}{}", shown.join(", "), if cause.hosts.len() > HOSTS_SHOWN { " and more" } else { "" })?;
    }
    cause.evidence.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    writeln!(out, "  = to gain {}: {}", cause.cure.gain, cause.cure.message)?;
    if cause.kind == debubble_traces::CauseKind::UnevenStages && cause.cure.layout.is_none() {
        writeln!(out, "  = with --layers, a better split in whole layers is given if there is one")?;
    }
    Ok(())
}
