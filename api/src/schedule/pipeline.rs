//! Pipelines, built in or from a file.

use debubble_schedules::internal::ResolvedCosts;
use debubble_schedules::{Generator, Lowering, Pipeline, PipelineError, PlacedPipeline, PyTorchCsv, Shape, Transfers};
use debubble_sim::internal::did_you_mean;
use debubble_sim::{Assumptions, Bytes, Warning};

use super::loaded::{LoadedPipeline, Locator, Schedule, Source, SourceFile};
use super::spec::{PipelineSpec, ScheduleSpec, ShapeSpec};
use crate::costs::Pricing;
use crate::error::{Error, Result};
use crate::files::Input;
use crate::text::counted;

const SENDS_BETWEEN_NODES: &str = "transfer-time between nodes";

/// How a job turns pipelines into programs.
#[derive(Clone, Copy)]
pub(crate) struct PipelineJob<'a> {
    pub lowering: Lowering,
    pub recompute: bool,
    pub forward_only: bool,
    pub assumptions: Assumptions,
    pub pricing: &'a Pricing,
}

impl PipelineSpec {
    pub(crate) fn resolve<'a>(&self, pricing: &'a Pricing, assumptions: Assumptions) -> Result<PipelineJob<'a>> {
        let name = self.transfers.as_deref().unwrap_or(Transfers::default().name());
        let transfers = Transfers::named(name).ok_or_else(|| {
            let names: Vec<&str> = Transfers::ALL.iter().map(|transfers| transfers.name()).collect();
            let hint = did_you_mean(name, names.iter().copied());
            Error::input(format_args!("--transfers has no `{name}`{hint}\nThe placements are {}.", names.join(", ")))
        })?;
        let mut lowering = Lowering::from(transfers);
        lowering.communicators = self.communicators;
        lowering.shard = self.shard;
        lowering.sum_copies = self.sum_copies;
        Ok(PipelineJob { lowering, recompute: self.recompute, forward_only: self.forward_only, assumptions, pricing })
    }
}

impl From<PipelineError> for Error {
    fn from(error: PipelineError) -> Self {
        Self::input(error)
    }
}

pub(super) fn built_in(
    generator: Generator,
    spec: &ScheduleSpec,
    pricing: &Pricing,
    assumptions: Assumptions,
) -> Result<Schedule> {
    let mut shape = Shape::new(spec.shape.workers(), spec.shape.microbatches());
    (shape.chunks, shape.lead, shape.group_size) = (spec.shape.chunks, spec.pipeline.lead, spec.pipeline.group_size);
    shape.check_limits(pricing.replicas())?;
    let pipeline = generator.generate(shape)?;
    let resolved = pricing.stages(pipeline.stages())?;
    spec.pipeline.resolve(pricing, assumptions)?.lower(title(generator.name(), &pipeline), pipeline, resolved)
}

/// A name with the pipeline's shape.
pub(crate) fn title(name: &str, pipeline: &Pipeline) -> String {
    let (workers, stages) = (pipeline.rows().len(), pipeline.stages() as usize);
    let parts = [
        Some(name.into()),
        Some(counted(workers, "worker", "workers")),
        (stages != workers).then(|| counted(stages, "stage", "stages")),
        Some(counted(pipeline.microbatches() as usize, "microbatch", "microbatches")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub(super) fn csv_file(
    input: &Input,
    text: String,
    spec: &ScheduleSpec,
    pricing: &Pricing,
    assumptions: Assumptions,
) -> Result<Schedule> {
    let (name, options) = (input.to_string(), &spec.pipeline);
    let csv = PyTorchCsv::parse(&text).map_err(|error| {
        Error::at(&name, error.to_string().lines().collect::<Vec<_>>().join(&format!("\n{name}: ")))
    })?;
    check_shape(csv.pipeline(), &spec.shape).map_err(|reason| Error::at(&name, reason))?;
    if options.lead.is_some() || options.group_size.is_some() {
        return Err(Error::at(&name, "a file brings its own order; leave out --lead and --group-size"));
    }
    let part = match (options.forward_only, &options.transfers) {
        (true, _) => PyTorchCsv::forward_only,
        (false, Some(_)) => PyTorchCsv::compute_only,
        (false, None) => std::convert::identity,
    };
    let (pipeline, placed) = part(csv).into_parts();
    let resolved = pricing.stages(pipeline.stages())?;
    let job = options.resolve(pricing, assumptions)?;
    let mut schedule = job.assemble(title(&name, &pipeline), pipeline, placed, resolved)?;
    add_findings(&mut schedule);
    schedule.file = Some(SourceFile::new(name, text, Locator::Csv(part)));
    Ok(schedule)
}

/// Adds what a file's pipeline leaves out or repeats. A generator's is complete.
fn add_findings(schedule: &mut Schedule) {
    let Source::Pipeline(loaded) = &schedule.source else { return };
    let program = &schedule.program;
    match loaded.placed.as_ref().filter(|_| loaded.is_as_written) {
        Some(placed) => {
            schedule.findings = placed.findings(program);
            if loaded.lowering.shard && loaded.costs.replicas() > 1 {
                schedule.findings.extend(placed.sharding_findings(program));
            }
            schedule.warnings.extend(placed.warnings());
        }
        None => schedule.findings = loaded.pipeline.findings(program),
    }
}

fn check_shape(pipeline: &Pipeline, given: &ShapeSpec) -> Result<(), String> {
    let workers = pipeline.rows().len() as u64;
    let claims = [
        ("-p", given.workers.map(u64::from), workers, "workers"),
        ("-m", given.microbatches.map(u64::from), pipeline.microbatches().into(), "microbatches"),
        ("-v", given.chunks.map(|chunks| u64::from(chunks) * workers), pipeline.stages().into(), "stages"),
    ];
    for (option, claimed, actual, what) in claims {
        if let Some(claimed) = claimed.filter(|claimed| *claimed != actual) {
            return Err(format!(
                "it has {actual} {what}, and {option} asks for {claimed}; a file brings its own shape"
            ));
        }
    }
    Ok(())
}

impl PipelineJob<'_> {
    /// Applies the options to a complete pipeline, and places its transfers.
    pub(crate) fn lower(&self, title: String, pipeline: Pipeline, resolved: ResolvedCosts) -> Result<Schedule> {
        let pipeline = if self.forward_only { pipeline.forward_only() } else { pipeline };
        self.assemble(title, pipeline, None, resolved)
    }

    fn assemble(
        &self,
        mut title: String,
        pipeline: Pipeline,
        written: Option<PlacedPipeline>,
        resolved: ResolvedCosts,
    ) -> Result<Schedule> {
        let recomputes = self.recompute && !pipeline.is_inference();
        let costs = if recomputes { resolved.costs.with_recomputation() } else { resolved.costs };
        let (mut lowering, is_as_written) = (self.lowering, written.is_some());
        lowering.transfers = lowering.transfers.with_chunks(pipeline.stages() / pipeline.rows().len().max(1) as u32);
        let placed = if is_as_written {
            lowering.transfers = Transfers::PyTorch;
            written
        } else if lowering.transfers == Transfers::Tuned {
            Some(pipeline.tuned(&costs, lowering, self.assumptions, &self.pricing.timing)?)
        } else {
            None
        };
        let loaded = LoadedPipeline { pipeline, costs, lowering, placed, is_as_written, slices: None };

        let replicas = loaded.costs.replicas();
        if replicas > 1 {
            title += &format!(", {replicas} {}replicas", if lowering.shard { "sharded " } else { "" });
        }
        title += if recomputes { ", with recomputation" } else { "" };
        title += if self.forward_only { ", forward only" } else { "" };

        let lacks_input_size = recomputes && resolved.knows_activations && loaded.costs.message == Bytes(0);
        let mut schedule = Schedule::new(title, loaded.program_with(&loaded.costs)?, Source::Pipeline(loaded.into()));
        (schedule.costs, schedule.warnings) = (resolved.notes, resolved.warnings);
        // Costs are worked out before the stages are placed, and so allow for a worker for each stage.
        if self.pricing.fits_one_node(&schedule.program) {
            schedule.costs.retain(|note| note.cost != SENDS_BETWEEN_NODES);
            schedule.warnings.retain(|warning| !warning.message.starts_with(SENDS_BETWEEN_NODES));
        }
        if lacks_input_size {
            let message =
                "--recompute keeps each layer's input, which counts as nothing here; give its size with --message";
            schedule.warnings.push(Warning::new("unknown_message_size", message));
        }
        schedule.knows_activations = resolved.knows_activations;
        Ok(schedule)
    }
}
