//! `import`: make a latency table from PyTorch profiler traces.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use debubble_model::MeasuredTime;
use debubble_sim::Warning;
use debubble_traces::{ProfiledRun, Trace};
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::command::{Command, Outcome, Report};
use crate::error::{Error, Result};
use crate::files::{self, Files, Input};
use crate::monitor::{Monitor, Progress};
use crate::spec::spec;
use crate::text::Text;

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
            // `import -o rank*.json` would otherwise replace the first trace.
            if output.is_file() && files.read_output(output).is_ok_and(|text| text.contains("\"traceEvents\"")) {
                return Err(Error::at(output.display(), "this is a trace; write to another file"));
            }
        }
        let inputs = self.inputs()?;
        let read = |(index, input): (usize, &Input)| {
            if monitor.should_stop() {
                return Err(Error::cancelled());
            }
            monitor.progress(&Progress::counted("reading traces", index, inputs.len()));
            Trace::parse(&files.read_text(input)?).map_err(|error| Error::at(input, error))
        };
        let run =
            ProfiledRun::new(inputs.iter().enumerate().map(read).collect::<Result<_>>()?).map_err(Error::input)?;
        self.schedule.iter().try_for_each(|path| files.write(path, |out| run.write_csv(out)))?;
        self.output.iter().try_for_each(|path| files.write(path, |out| run.table.write_json(out)))?;
        files.commit().map(|()| ImportReport { run, is_written: self.output.is_some() })
    }
}

impl ImportSpec {
    fn inputs(&self) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for input in &self.traces {
            inputs.extend(input.folder().map_or_else(|| Ok(vec![input.clone()]), traces_in)?);
        }
        if inputs.is_empty() { Err(Error::in_field("traces", "this is required")) } else { Ok(inputs) }
    }
}

fn traces_in(folder: &Path) -> Result<Vec<Input>> {
    let mut paths = files::list(folder)?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".json") || name.ends_with(".json.gz")
    });
    if paths.is_empty() {
        return Err(Error::at(folder.display(), "this folder has no .json or .json.gz file"));
    }
    // Shorter first, so that rank 10 follows rank 9.
    paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(paths.into_iter().map(Input::from).collect())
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
