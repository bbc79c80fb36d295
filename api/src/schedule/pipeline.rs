//! Pipelines, built in or from a file.

use debubble_schedules::internal::{Buckets, Reshard, ResolvedCosts};
use debubble_schedules::{
    Costs, Generator, Lowering, Pipeline, PipelineError, PlacedPipeline, PyTorchCsv, Shape, Transfers,
};
use debubble_sim::internal::did_you_mean;
use debubble_sim::{Assumptions, Finding, Warning};

use super::caveats::caveats;
use super::loaded::{LoadedPipeline, Locator, Schedule, Source, SourceFile};
use super::spec::{PipelineSpec, ScheduleSpec, ShapeSpec};
use crate::costs::Pricing;
use crate::error::{Error, Result};
use crate::files::Input;
use crate::text::counted;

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

impl ScheduleSpec {
    /// The options of pipelines, with those of data parallelism for their replicas.
    pub(super) fn pipeline_job<'a>(&self, pricing: &'a Pricing, assumptions: Assumptions) -> Result<PipelineJob<'a>> {
        let mut job = self.pipeline.resolve(pricing, assumptions)?;
        let (given, options) = (&self.data_parallel, &mut job.lowering.data_parallel);
        options.buckets = given.bucket_size.map_or(options.buckets, Buckets::Size);
        options.prefetch = given.prefetch.unwrap_or(options.prefetch);
        if given.no_reshard {
            options.reshard = Reshard::AfterBackward;
        }
        Ok(job)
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
    if let (None, None, Some(layout)) = (shape.chunks, generator.fixed_chunks(), &pricing.options.layout) {
        shape.chunks = Some(layout.chunks(shape.workers)?);
    }
    pricing.check_limits(shape)?;
    let pipeline = generator.generate(shape)?;
    let resolved = pricing.stages(pipeline.stages())?;
    spec.pipeline_job(pricing, assumptions)?.lower(title(generator.name(), &pipeline), pipeline, resolved)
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
    let drops_replica_steps = csv.has_dropped_steps() && pricing.replicas() > 1;
    let (pipeline, placed) = part(csv).into_parts();
    let resolved = pricing.stages(pipeline.stages())?;
    let job = spec.pipeline_job(pricing, assumptions)?;
    let mut schedule = job.assemble(title(&name, &pipeline), pipeline, placed, resolved)?;
    if !findings(&schedule).is_empty() {
        // Findings point at ops, which must be those of the whole job.
        schedule = schedule.unfolded()?;
        schedule.findings = findings(&schedule);
    }
    let written = schedule.pipeline().filter(|loaded| loaded.is_as_written).and_then(|loaded| loaded.placed.as_ref());
    schedule.warnings.extend(written.map(PlacedPipeline::warnings).unwrap_or_default());
    if drops_replica_steps {
        let message = "the file has no sends or receives, so only its compute order is used; UNSHARD, RESHARD and \
                       REDUCE_GRAD go where PyTorch puts them";
        schedule.warnings.push(Warning::new("compute_order_only", message));
    }
    schedule.file = Some(SourceFile::new(name, text, Locator::Csv(part)));
    Ok(schedule)
}

/// What a file's pipeline leaves out or repeats. A generator's is complete.
fn findings(schedule: &Schedule) -> Vec<Finding> {
    let (Some(loaded), program) = (schedule.pipeline(), &schedule.program) else { return Vec::new() };
    let Some(placed) = loaded.placed.as_ref().filter(|_| loaded.is_as_written) else {
        return loaded.pipeline.findings(program);
    };
    let mut findings = placed.findings(program);
    if loaded.lowering.shard && loaded.costs.replicas() > 1 {
        findings.extend(placed.sharding_findings(program));
    }
    findings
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
        mut resolved: ResolvedCosts,
    ) -> Result<Schedule> {
        let recomputes = self.recompute && !pipeline.is_inference();
        let costs = std::mem::replace(&mut resolved.costs, Costs::new(Vec::new()));
        let costs = if recomputes { costs.with_recomputation() } else { costs };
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

        let program = loaded.program_with(&loaded.costs)?;
        if self.pricing.fits_one_node(&program) {
            resolved.drop_notes_between_nodes();
        }
        let ResolvedCosts { notes, mut warnings, knows_activations, .. } = resolved;
        warnings.extend(caveats(&loaded, recomputes, knows_activations, self.assumptions, self.pricing));
        Ok(Schedule {
            costs: notes,
            warnings,
            knows_activations,
            ..Schedule::new(title, program, Source::Pipeline(loaded.into()))
        })
    }
}
