//! Writing a search's winner, and saying how to load it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use debubble_reports::internal::printable;
use debubble_schedules::{PyTorchVersion, StageOrder};
use debubble_sim::Assumptions;
use serde::Serialize;

use crate::error::Result;
use crate::files::Files;
use crate::schedule::LoadedPipeline;
use crate::simulate::SimulateReport;

/// A CSV that holds the winner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WrittenSchedule {
    /// Its path.
    pub file: String,
    /// `compute_only` or `compute_comms`.
    pub format: &'static str,
    /// The lines of Python that load it in PyTorch.
    pub python: String,
    /// What `simulate` needs for it, besides the search's options for costs, transfers and assumptions.
    pub simulate_options: Vec<String>,
    #[serde(skip)]
    pub(super) note: Option<String>,
}

/// The winner, and what its files need to be loaded.
pub(super) struct Winner<'a> {
    pub report: &'a SimulateReport,
    pub stage_order: StageOrder,
    pub assumptions: Assumptions,
    pub simulate_options: Vec<String>,
}

impl Winner<'_> {
    /// Only a `compute_comms` file can carry tuned transfers. Any other winner is written `compute_only`.
    pub(super) fn write_csv(&self, paths: &[PathBuf], files: &Files) -> Result<Vec<WrittenSchedule>> {
        let Some(loaded) = self.report.schedule.pipeline().filter(|_| !paths.is_empty()) else { return Ok(Vec::new()) };
        let (csv, format, note) = match &loaded.placed {
            Some(placed) => {
                let note =
                    "is a compute_comms file for PyTorch 2.11; `debubble export --to pytorch-2.16-comms` converts it";
                (placed.for_pytorch(PyTorchVersion::V2_11).to_csv()?, "compute_comms", Some(note.into()))
            }
            None => (loaded.pipeline.to_csv()?, "compute_only", self.note_on_pytorch(loaded)),
        };
        let write = |path: &PathBuf| {
            files.write(path, |out| out.write_all(csv.as_bytes()))?;
            Ok(WrittenSchedule {
                file: path.display().to_string(),
                format,
                python: self.python(loaded, path, format),
                simulate_options: self.simulate_options.clone(),
                note: note.as_ref().map(|note| format!("note: {} {note}", path.display())),
            })
        };
        paths.iter().map(write).collect()
    }

    fn python(&self, loaded: &LoadedPipeline, path: &Path, format: &str) -> String {
        let pipeline = &loaded.pipeline;
        let (workers, stages, microbatches) = (pipeline.rows().len(), pipeline.stages(), pipeline.microbatches());
        let own = match self.stage_order {
            StageOrder::V => format!("[rank, {} - rank]", stages - 1),
            StageOrder::Looped => format!("range(rank, {stages}, {workers})"),
            _ => "[rank]".into(),
        };
        // A JSON string is a Python string too.
        let name = serde_json::Value::from(path.to_string_lossy());
        format!(
            "from torch.distributed.pipelining import PipelineStage\n\
             from torch.distributed.pipelining.schedules import _PipelineScheduleRuntime\n\
             stages = [PipelineStage(parts[index], index, {stages}, device) for index in {own}]\n\
             schedule = _PipelineScheduleRuntime(stages, {microbatches}, loss_fn=loss_fn)\n\
             schedule._load_csv({name}, format=\"{format}\")\n"
        )
    }

    /// Set if the winner takes another time where PyTorch places its transfers.
    fn note_on_pytorch(&self, loaded: &LoadedPipeline) -> Option<String> {
        let here = self.report.step.as_ref().filter(|_| !loaded.lowering.transfers.suits_pytorch())?.step_time;
        let there = self.report.schedule.step_time_in_pytorch(self.assumptions).filter(|there| *there != Some(here))?;
        let outcome = there.map_or("it hangs".into(), |time| format!("a step takes {time}"));
        Some(format!(
            "leaves the transfers to PyTorch, where {outcome}; to run it there, search with --transfers tuned or pytorch-2.11"
        ))
    }
}

impl WrittenSchedule {
    pub(super) fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        let file = printable(&self.file);
        writeln!(out, "\nTo load {file} in PyTorch, with the model split into `parts`:\n")?;
        self.python.lines().try_for_each(|line| writeln!(out, "    {}", printable(line)))?;
        if !self.simulate_options.is_empty() {
            writeln!(out, "\nTo simulate {file}, add {} to the same cost options.", self.simulate_options.join(" "))?;
        }
        Ok(())
    }
}
