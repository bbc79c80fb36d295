//! `diagnose`: why a real job's step was slow, and what each cause costs.

mod picture;
mod report;

use debubble_traces::Stragglers;

pub use report::DiagnoseReport;

use crate::command::Command;
use crate::draw::{DrawSpec, Show};
use crate::error::{Error, Result};
use crate::files::{Files, Input};
use crate::monitor::{Monitor, Progress};
use crate::spec::spec;
use crate::traces;

const LAYER_LIMIT: u32 = 10_000;

spec! {
    /// Find out from profiler traces why a job's step was slow, and what each cause costs.
    pub struct DiagnoseSpec in "Input" {
        /// One PyTorch profiler trace for each rank, gzipped or not, or a folder of them
        traces: Vec<Input>,
        /// The model's layers, taken to be split evenly now. With them, a better split is given in whole layers
        layers: Option<u32> where is_layer_count,
        /// The pictures to write.
        draw: DrawSpec,
    }
}

fn is_layer_count(layers: &u32) -> Result<(), String> {
    if (1..=LAYER_LIMIT).contains(layers) { Ok(()) } else { Err(format!("it must be from 1 to {LAYER_LIMIT}")) }
}

impl DiagnoseSpec {
    /// These traces, with no options.
    pub fn new(traces: impl IntoIterator<Item: Into<Input>>) -> Self {
        Self { traces: traces.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

impl Command for DiagnoseSpec {
    type Report = DiagnoseReport;

    fn execute(&self, monitor: &dyn Monitor) -> Result<DiagnoseReport> {
        let files = Files::default();
        if self
            .draw
            .show
            .iter()
            .any(|show| matches!(show, Show::Idle | Show::CriticalPath | Show::Memory | Show::Streams))
        {
            return Err(Error::in_field("show", "these timelines hold only compute, so only `replicas` can be shown"));
        }
        let drawing = self.draw.resolve(&files)?;
        self.draw.output.iter().try_for_each(|output| traces::refuse_replacing(output))?;
        let traces = traces::read_all(&self.traces, &files, monitor)?;
        monitor.progress(&Progress::new("replaying"));
        let stragglers = Stragglers::new(traces, self.layers).map_err(Error::input)?;
        if !drawing.is_empty() {
            picture::draw(&stragglers, &drawing, &files)?;
        }
        files.commit().map(|()| DiagnoseReport { diagnosis: stragglers.diagnosis })
    }
}
