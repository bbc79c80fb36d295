//! A schedule as every command sees it, wherever it came from.

use std::borrow::Cow;
use std::sync::OnceLock;

use debubble_schedules::internal::{
    DataParallelError, Ddp, Fsdp, InterBatch, Layer, Overlap, SingleProcess, Slice, TaskGraph,
};
use debubble_schedules::{
    Communicators, Costs, Lowering, Pipeline, PipelineError, PlacedPipeline, PyTorchCsv, Transfers,
};
use debubble_sim::internal::{CostNote, Timing};
use debubble_sim::{Assumptions, Finding, Graph, Nanos, Places, Program, Timeline, Warning};
use debubble_traces::Capture;

use crate::costs::{Links, Pricing};
use crate::error::{Error, Result};

/// A program, and what is known about it besides.
#[derive(Clone)]
pub(crate) struct Schedule {
    /// Its name and shape, for headings.
    pub title: String,
    pub program: Program,
    pub source: Source,
    /// `None` for a built-in.
    pub file: Option<SourceFile>,
    /// What is wrong with it that the program cannot show.
    pub findings: Vec<Finding>,
    pub warnings: Vec<Warning>,
    /// Where each cost came from.
    pub costs: Vec<CostNote>,
    /// Whether a memory limit can be checked.
    pub knows_activations: bool,
    pub timing: Timing,
    pub links: Links,
    /// How the script ran, if the program was recorded from one.
    pub capture: Option<Capture>,
}

/// What a program was made from.
#[derive(Clone)]
pub(crate) enum Source {
    Program,
    Pipeline(Box<LoadedPipeline>),
    TaskGraph(Box<TaskGraph>, Overlap),
    DataParallel(DataParallel),
    InterBatch(InterBatch),
}

/// The file that a schedule was read from.
#[derive(Clone)]
pub(crate) struct SourceFile {
    pub name: String,
    pub text: String,
    pub locator: Locator,
    /// Whether the program ends under any assumptions, once that has been tried.
    pub never_hangs: OnceLock<bool>,
}

/// How to find the bytes of a file that each op came from. Only a schedule that has findings pays for that.
#[derive(Clone)]
pub(crate) enum Locator {
    Known(Places),
    /// The part of a CSV that was used.
    Csv(fn(PyTorchCsv) -> PyTorchCsv),
    TaskGraph,
}

/// The pipeline behind a program.
#[derive(Clone)]
pub(crate) struct LoadedPipeline {
    pub pipeline: Pipeline,
    /// Recomputation included.
    pub costs: Costs,
    pub lowering: Lowering,
    /// Its steps, if they are a file's own or took a search to find.
    pub placed: Option<PlacedPipeline>,
    /// Whether those are a file's own.
    pub is_as_written: bool,
    /// Those of a microbatch, for `terapipe`.
    pub slices: Option<Vec<Slice>>,
}

/// The model behind a program in which every worker runs all of it.
#[derive(Clone)]
pub(crate) struct DataParallel {
    pub kind: DataParallelKind,
    pub layers: Vec<Layer>,
    pub has_layer_file: bool,
}

#[derive(Clone)]
pub(crate) enum DataParallelKind {
    Ddp(Ddp),
    Fsdp(Fsdp),
    SingleProcess(SingleProcess),
}

impl Schedule {
    pub(crate) fn new(title: String, program: Program, source: Source) -> Self {
        Self {
            title,
            knows_activations: program.tracks_memory(),
            program,
            source,
            file: None,
            findings: Vec::new(),
            warnings: Vec::new(),
            costs: Vec::new(),
            timing: Timing::default(),
            links: Links::default(),
            capture: None,
        }
    }

    /// Another program for the same job, to be timed and checked in the same way.
    pub(crate) fn with_program(&self, program: Program) -> Self {
        let (knows_activations, timing) = (self.knows_activations, self.timing.clone());
        Self { knows_activations, timing, ..Self::new(self.title.clone(), program, Source::Program) }
    }

    /// Times the transfers that have no time yet, and takes on the timing and the warnings of the options.
    pub(crate) fn priced(mut self, pricing: &Pricing) -> Result<Self> {
        self.links = pricing.links();
        let (notes, of_links): (Vec<_>, Vec<_>) = self.links.time_transfers(&mut self.program)?.into_iter().unzip();
        self.costs.extend(notes);
        let own = std::mem::take(&mut self.warnings);
        for warning in pricing.warnings.iter().cloned().chain(own).chain(of_links.into_iter().flatten()) {
            self.warnings.extend((!self.warnings.contains(&warning)).then_some(warning));
        }
        self.timing = pricing.timing.clone();
        Ok(self)
    }

    /// The same with a worker for every rank.
    pub(crate) fn unfolded(mut self) -> Result<Self> {
        if let Cow::Owned(program) = self.unfolded_program()? {
            self.program = program;
            if let Source::Pipeline(loaded) = &mut self.source {
                loaded.costs = loaded.costs.clone().with_symmetry(None);
            }
        }
        Ok(self)
    }

    /// Its program with a worker for every rank.
    pub(crate) fn unfolded_program(&self) -> Result<Cow<'_, Program>> {
        let mut program = match (self.program.symmetry(), &self.source) {
            (Some(_), Source::Pipeline(loaded)) => loaded.program_with(&loaded.costs.clone().with_symmetry(None))?,
            (Some(_), Source::DataParallel(model)) => model.kind.to_program(&model.layers).map_err(Error::input)?,
            (Some(_), Source::InterBatch(batches)) => batches.to_program(None).map_err(Error::input)?,
            _ => return Ok(Cow::Borrowed(&self.program)),
        };
        self.links.time_transfers(&mut program)?;
        Ok(Cow::Owned(program))
    }

    pub(crate) fn pipeline(&self) -> Option<&LoadedPipeline> {
        if let Source::Pipeline(loaded) = &self.source { Some(loaded) } else { None }
    }

    /// Times a graph of its program.
    pub(crate) fn simulate<'g>(&self, graph: &'g Graph<'g>) -> Timeline<'g> {
        self.timing.simulate(graph)
    }

    /// The step time of a program for the same job, unless it hangs.
    pub(crate) fn step_time_of(&self, program: &Program, assumptions: Assumptions) -> Option<Nanos> {
        if let Some(summary) = self.timing.quick_summary(program, assumptions) {
            return Some(summary.step_time);
        }
        let graph = Graph::new(program, assumptions);
        let timeline = self.simulate(&graph);
        timeline.is_complete().then(|| timeline.step_time())
    }

    /// The step time under PyTorch's own placement, or `Some(None)` if it hangs there. `None` if PyTorch cannot run the
    /// schedule, or it is placed that way already.
    pub(crate) fn step_time_in_pytorch(&self, assumptions: Assumptions) -> Option<Option<Nanos>> {
        let loaded = self.pipeline().filter(|loaded| !loaded.is_placed_by_pytorch())?;
        if !self.findings.is_empty() || loaded.pipeline.fits_pytorch().is_err() {
            return None;
        }
        let program = loaded
            .pipeline
            .placed_by_pytorch()
            .to_program(&loaded.costs, loaded.lowering_with(Transfers::PyTorch))
            .ok()?;
        Some(self.step_time_of(&program, assumptions))
    }

    /// Where each op stands in its file.
    pub(crate) fn places(&self) -> Option<Cow<'_, Places>> {
        let file = self.file.as_ref()?;
        let found = match (&file.locator, &self.source) {
            (Locator::Known(places), _) => return Some(Cow::Borrowed(places)),
            (Locator::Csv(part), _) => PyTorchCsv::parse(&file.text).ok().map(|csv| part(csv).places(&self.program)),
            (Locator::TaskGraph, Source::TaskGraph(graph, overlap)) => graph.order(*overlap).places(&file.text).ok(),
            (Locator::TaskGraph, _) => None,
        };
        Some(Cow::Owned(found.unwrap_or_default()))
    }
}

impl SourceFile {
    pub(crate) fn new(name: impl ToString, text: String, locator: Locator) -> Self {
        Self { name: name.to_string(), text, locator, never_hangs: OnceLock::new() }
    }
}

impl LoadedPipeline {
    /// Whether it runs just as PyTorch would run its `compute_only` file.
    pub(crate) fn is_placed_by_pytorch(&self) -> bool {
        self.lowering.transfers == Transfers::PyTorch && !self.is_as_written
    }

    /// Its program under any costs, with its transfers placed by the same rule.
    pub(crate) fn program_with(&self, costs: &Costs) -> Result<Program, PipelineError> {
        match &self.placed {
            Some(placed) => placed.to_program(costs, self.lowering),
            None => self.pipeline.to_program(costs, self.lowering),
        }
    }

    /// Its lowering, with another placement.
    pub(crate) fn lowering_with(&self, transfers: Transfers) -> Lowering {
        let mut lowering = self.lowering;
        lowering.transfers = transfers;
        lowering
    }

    /// The communicators that it has under a placement.
    pub(crate) fn communicators(&self, transfers: Transfers) -> Communicators {
        self.lowering_with(transfers).communicators_for(self.pipeline.rows().len())
    }

    /// The same in a few words.
    pub(crate) fn describe_communicators(&self, transfers: Transfers) -> &'static str {
        match self.communicators(transfers) {
            Communicators::Pair => "a communicator for each pair",
            Communicators::Edge => "a communicator for each directed pair",
            _ => "one shared communicator",
        }
    }
}

impl DataParallelKind {
    /// Its program for any layers.
    pub(crate) fn to_program(&self, layers: &[Layer]) -> Result<Program, DataParallelError> {
        match self {
            Self::Ddp(ddp) => ddp.to_program(layers),
            Self::Fsdp(fsdp) => fsdp.to_program(layers),
            Self::SingleProcess(process) => process.to_program(layers),
        }
    }

    /// The same, with workers that do the same written once where `pricing` allows.
    pub(super) fn to_folded_program(&self, layers: &[Layer], pricing: &Pricing) -> Result<Program, DataParallelError> {
        match self {
            Self::Ddp(ddp) => ddp.to_folded_program(layers, pricing.symmetry(ddp.workers)),
            Self::Fsdp(fsdp) => fsdp.to_folded_program(layers, pricing.symmetry(fsdp.workers)),
            Self::SingleProcess(process) => process.to_program(layers),
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Ddp(_) => "ddp",
            Self::Fsdp(_) => "fsdp",
            Self::SingleProcess(_) => "single-process-dp",
        }
    }

    /// Those of each worker in a step.
    pub(crate) fn microbatches(&self) -> u32 {
        match self {
            Self::Ddp(ddp) => ddp.microbatches,
            Self::Fsdp(fsdp) => fsdp.microbatches,
            Self::SingleProcess(_) => 1,
        }
    }
}
