//! `import`: make a latency table from PyTorch profiler traces.

use std::io::{self, Write};
use std::path::PathBuf;

use debubble_model::MeasuredTime;
use debubble_sim::Warning;
use debubble_traces::ProfiledRun;
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::command::{Command, Outcome, Report};
use crate::error::{Error, Result};
use crate::files::{Files, Input};
use crate::monitor::Monitor;
use crate::spec::spec;
use crate::text::Text;
use crate::traces;

spec! {
    /// Make a latency table from PyTorch profiler traces.
    pub struct ImportSpec in "Output" {
        /// One trace for each rank, gzipped or not, or a folder of them
        traces: Vec<Input>,
        /// Write the table to this file, and give a summary in its place
        output: Option<PathBuf>,
        /// Write the schedule that ran to this file, as a PyTorch CSV
        schedule: Option<PathBuf>,
    }
}

/// The imported table. It serialises as that table's file.
#[derive(Clone, Debug)]
pub struct ImportReport {
    run: ProfiledRun,
    is_written: bool,
}

impl Command for ImportSpec {
    type Report = ImportReport;

    fn execute(&self, monitor: &dyn Monitor) -> Result<ImportReport> {
        let files = Files::default();
        for output in self.output.iter().chain(&self.schedule) {
            files.reserve(output)?;
            traces::refuse_replacing(output)?;
        }
        let run = ProfiledRun::new(traces::read_all(&self.traces, &files, monitor)?).map_err(Error::input)?;
        self.schedule.iter().try_for_each(|path| files.write(path, |out| run.write_csv(out)))?;
        self.output.iter().try_for_each(|path| files.write(path, |out| run.table.write_json(out)))?;
        files.commit().map(|()| ImportReport { run, is_written: self.output.is_some() })
    }
}

impl Serialize for ImportReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut file = Vec::new();
        self.run.table.write_json(&mut file).map_err(S::Error::custom)?;
        serde_json::from_slice::<&RawValue>(&file).map_err(S::Error::custom)?.serialize(serializer)
    }
}

impl Report for ImportReport {
    fn outcome(&self) -> Outcome {
        Outcome::Safe
    }

    fn warnings(&self) -> &[Warning] {
        &self.run.warnings
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        if self.is_written { write_summary(&self.run, out) } else { self.run.table.write_json(out.unchanged()) }
    }
}

fn write_summary(run: &ProfiledRun, out: &mut dyn Write) -> io::Result<()> {
    let (stages, gpu) = (&run.table.stages, run.table.source.gpu.as_deref().unwrap_or("the host"));
    writeln!(out, "stages {}, workers {}, steps {}; mean times on {gpu}\n", stages.len(), run.rows.len(), run.steps)?;
    writeln!(out, "stage{:>11}{:>11}{:>11}{:>11}{:>11}", "F", "B", "I", "W", "update")?;
    for (stage, costs) in stages.iter().map(|stage| stage.costs).enumerate() {
        let cell = |timing: Option<MeasuredTime>| {
            format!("{:>11}", timing.map_or("-".into(), |timing| timing.mean.to_string()))
        };
        let times = [costs.forward, costs.backward, costs.backward_input, costs.backward_weight, costs.update];
        writeln!(out, "{stage:>5}{}", times.map(cell).concat())?;
    }
    Ok(())
}
