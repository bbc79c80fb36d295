//! `export`: write a schedule in another format.

use std::io::{self, Write};
use std::path::PathBuf;

use debubble_schedules::internal::{Overlap, TaskGraph};
use debubble_schedules::{PlacedPipeline, PyTorchVersion, Transfers};
use debubble_sim::{Nanos, Program, Warning};
use serde::Serialize;

use crate::command::{Command, Outcome, Report};
use crate::error::{Error, ErrorKind, Result};
use crate::files::{Files, Input};
use crate::monitor::Monitor;
use crate::schedule::{LoadedPipeline, Schedule, ScheduleSpec, Source};
use crate::spec::{choices, required, spec};
use crate::text::Text;
use crate::verdict::{AssumptionSpec, Checks, Verdict};

spec! {
    /// Write a schedule in another format.
    pub struct ExportSpec in "Output" {
        /// The schedule and its costs.
        schedule: ScheduleSpec,
        /// What it is checked under.
        assumptions: AssumptionSpec,
        /// The format
        to: Option<ExportFormat>,
        /// Write to this file. Without it, the export is the text of the result
        output: Option<PathBuf>,
        /// Write it even if it is unsafe
        allow_unsafe: bool,
    }
}

choices! {
    /// A format that a schedule can be written in.
    pub enum ExportFormat as "FORMAT" {
        /// debubble's own form: every op of every worker
        Program = "program",
        /// A compute_only CSV, for any PyTorch and for torchtitan. PyTorch places its transfers
        PyTorch = "pytorch",
        /// A compute_comms CSV for PyTorch 2.11, with its own sends and receives
        PyTorch2_11Comms = "pytorch-2.11-comms",
        /// The same for PyTorch 2.16, with its waits
        PyTorch2_16Comms = "pytorch-2.16-comms",
        /// A task graph
        Graph = "graph",
        /// Each actor's order of READ, COMPUTE and WRITE
        Order = "order",
    }
}

/// What was exported. Its text is the file's content, unless that went to `output`.
#[derive(Serialize)]
#[non_exhaustive]
pub struct ExportReport {
    /// On the schedule, and for a CSV on what PyTorch will run.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// False if it is unsafe, and that was not allowed.
    #[serde(rename = "exported")]
    pub is_exported: bool,
    /// The step time of what was exported, if that is safe.
    #[serde(rename = "step_time_ns")]
    pub step_time: Option<Nanos>,
    /// What the verdict is on.
    #[serde(skip)]
    subject: &'static str,
    #[serde(skip)]
    notes: Vec<String>,
    #[serde(skip)]
    content: Option<Content>,
}

enum Content {
    Program(Box<Program>),
    Graph(Box<TaskGraph>),
    Order(Box<TaskGraph>, Overlap),
    Csv(String),
}

impl ExportSpec {
    /// A built-in or a file, with no other options.
    pub fn new(schedule: impl Into<Input>, to: ExportFormat) -> Self {
        Self { schedule: ScheduleSpec::new(schedule), to: Some(to), ..Self::default() }
    }

    fn export(&self, schedule: Schedule, checks: Checks, format: ExportFormat) -> Result<ExportReport> {
        let csv = |version| self.export_csv(&schedule, checks, version);
        let mut report = match format {
            ExportFormat::PyTorch => return csv(None),
            ExportFormat::PyTorch2_11Comms => return csv(Some(PyTorchVersion::V2_11)),
            ExportFormat::PyTorch2_16Comms => return csv(Some(PyTorchVersion::V2_16)),
            _ => self.check(&schedule, checks, "the schedule")?,
        };
        report.content = match format {
            _ if !report.is_exported => None,
            ExportFormat::Graph => Some(Content::Graph(task_graph(schedule)?)),
            ExportFormat::Order => {
                let graph = task_graph(schedule)?;
                Some(Content::Order(graph, self.schedule.pipeline.overlap("a task graph", Overlap::Off)?))
            }
            _ => Some(Content::Program(schedule.program.into())),
        };
        Ok(report)
    }

    /// A report with no content yet.
    fn check(&self, schedule: &Schedule, checks: Checks, subject: &'static str) -> Result<ExportReport> {
        let graph = checks.graph(schedule);
        let timeline = schedule.simulate(&graph);
        let mut verdict = checks.verdict(schedule, &timeline)?;
        let is_safe = verdict.is_safe();
        if !is_safe && self.allow_unsafe {
            verdict.warnings.push(Warning::new("unsafe", format!("{subject} is unsafe; `debubble check` says why")));
        }
        let is_exported = is_safe || self.allow_unsafe;
        let notes = Vec::from_iter((!is_exported).then(|| verdict.to_text()));
        let step_time = is_safe.then(|| timeline.step_time());
        Ok(ExportReport { verdict, is_exported, step_time, subject, notes, content: None })
    }

    /// A `compute_comms` file for a release of PyTorch, or else a `compute_only` one.
    fn export_csv(&self, schedule: &Schedule, checks: Checks, comms: Option<PyTorchVersion>) -> Result<ExportReport> {
        let Some(loaded) = schedule.pipeline() else {
            let advice = "PyTorch's CSV holds only pipelines, and this is none; try --to program";
            return Err(Error::at(required(&self.schedule.schedule, "schedule")?, advice));
        };
        loaded.pipeline.fits_pytorch()?;
        let placed = self.as_pytorch_runs(loaded, comms)?;

        // What PyTorch will run may differ from what was loaded, so both are checked.
        let mut report = self.check(schedule, checks, "the schedule")?;
        if report.verdict.is_safe() {
            let warnings = std::mem::take(&mut report.verdict.warnings);
            let in_pytorch = schedule.with_program(placed.to_program(&loaded.costs, loaded.lowering)?);
            report = self.check(&in_pytorch, checks, "the file, as PyTorch would run it,")?;
            report.verdict.warnings.splice(..0, warnings);
        }
        if !report.is_exported {
            return Ok(report);
        }
        report.content = Some(Content::Csv(if comms.is_some() { placed.to_csv() } else { loaded.pipeline.to_csv() }?));
        if loaded.pipeline.is_inference() {
            report
                .verdict
                .warnings
                .push(Warning::new("no_backward", "PyTorch refuses to load a file that has no backward"));
        }
        if let Some(step_time) = report.step_time {
            let how = if comms.is_some() { "runs this file as written" } else { "places this file's transfers itself" };
            let communicators = loaded.describe_communicators(Transfers::PyTorch);
            report.notes.push(format!("PyTorch {how}: a step takes {step_time} with these costs, on {communicators}"));
        }
        Ok(report)
    }

    fn as_pytorch_runs(&self, loaded: &LoadedPipeline, comms: Option<PyTorchVersion>) -> Result<PlacedPipeline> {
        Ok(match (comms, &loaded.placed, &self.schedule.pipeline.transfers) {
            (None, ..) => loaded.pipeline.placed_by_pytorch(),
            (Some(version), Some(placed), _) => placed.for_pytorch(version),
            (Some(version), None, None) => loaded.pipeline.placed_by_pytorch().for_pytorch(version),
            (Some(version), None, Some(_)) => {
                loaded.pipeline.place(&loaded.costs, loaded.lowering)?.for_pytorch(version)
            }
        })
    }
}

/// The graph that a schedule was read from, or that of its pipeline.
fn task_graph(schedule: Schedule) -> Result<Box<TaskGraph>> {
    match schedule.source {
        Source::Pipeline(loaded) if loaded.costs.replicas() > 1 => {
            Err(Error::input("a task graph holds one copy of a pipeline; leave out --replicas, or try --to program"))
        }
        Source::Pipeline(loaded) => {
            TaskGraph::from_pipeline(&loaded.pipeline, &loaded.costs).map(Box::new).map_err(Error::input)
        }
        Source::TaskGraph(graph, _) => Ok(graph),
        _ => Err(Error::input("only a pipeline or a task graph has tasks; try --to program")),
    }
}

impl Command for ExportSpec {
    type Report = ExportReport;

    fn execute(&self, _: &dyn Monitor) -> Result<ExportReport> {
        let (files, checks, format) = (Files::default(), self.assumptions.resolve(), *required(&self.to, "to")?);
        self.output.iter().try_for_each(|path| files.reserve(path))?;
        let (mut schedule, pricing) = self.schedule.load(checks.assumptions, &files)?;
        schedule.warnings.splice(..0, pricing.contention_left_out("an exported schedule"));
        let mut report = self.export(schedule, checks, format)?;
        if let Some(path) = &self.output
            && let Some(content) = report.content.take()
        {
            files.write(path, |out| content.write(out))?;
        }
        files.commit().map(|()| report)
    }
}

impl Content {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Program(program) => program.write_json(out),
            Self::Graph(graph) => graph.write_json(out),
            Self::Order(graph, overlap) => graph.order(*overlap).write_json(out),
            Self::Csv(text) => out.write_all(text.as_bytes()),
        }
    }
}

impl Report for ExportReport {
    fn outcome(&self) -> Outcome {
        if self.is_exported { Outcome::Safe } else { Outcome::Unsafe }
    }

    fn warnings(&self) -> &[Warning] {
        &self.verdict.warnings
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    fn refusal(&self) -> Option<Error> {
        let message = format!("{} is unsafe, so nothing was written; --allow-unsafe writes it anyway", self.subject);
        (!self.is_exported).then(|| Error::new(ErrorKind::Unsafe, message))
    }

    fn render(&self, out: &mut Text<'_>) -> io::Result<()> {
        self.content.iter().try_for_each(|content| content.write(out.unchanged()))
    }
}
