//! Pipelines, built in or from a file.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use debubble_schedules::{
    Communicators, Costs, Generator, Lowering, Pipeline, PipelineError, PlacedPipeline, PyTorchCsv, Shape, Transfers,
};
use debubble_sim::internal::did_you_mean;
use debubble_sim::{Assumptions, Bytes, Graph, Nanos, Program, Warning};

use super::{Fact, Schedule, ScheduleArgs, ShapeArgs, SourceFile, communication};
use crate::costs::Resolved;
use crate::error::{Error, Result};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Pipeline")]
pub struct PipelineArgs {
    /// Where sends and receives go: overlap, blocking, batched, megatron-overlap, pytorch-2.11 or tuned
    /// [default: overlap, or a file's own]
    #[arg(long, value_name = "PLACEMENT")]
    pub transfers: Option<String>,
    /// One communicator for all, for each pair of workers, or for each directed pair [default: shared]
    #[arg(long, value_name = "KIND", ignore_case = true, value_parser = communicators_parser())]
    pub communicators: Option<Communicators>,
    /// For 1f1b: the forwards that worker 0 runs before its first backward [default: p]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub lead: Option<u32>,
    /// For the interleaved schedules: Megatron's microbatch group size [default: PyTorch's groups]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub group_size: Option<u32>,
    /// Leave out every backward, as in inference
    #[arg(long)]
    pub forward_only: bool,
    /// Keep only each layer's input, and run the forward again in the backward
    #[arg(long)]
    pub recompute: bool,
    /// Split weights, gradients and optimizer state among the replicas
    #[arg(long)]
    pub shard: bool,
    /// Sum the gradients of a stage that lives on several workers, as in dualpipe, before the update
    #[arg(long)]
    pub sum_copies: bool,
}

fn communicators_parser() -> impl TypedValueParser<Value = Communicators> {
    let all = || Communicators::ALL.iter().copied();
    PossibleValuesParser::new(all().map(Communicators::name))
        .map(move |name| all().find(|kind| kind.name().eq_ignore_ascii_case(&name)).unwrap_or_default())
}

impl PipelineArgs {
    pub fn lowering(&self) -> Result<Lowering> {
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
        Ok(lowering)
    }

    /// A warning for each of these options that changes nothing for this pipeline.
    fn ignored(&self, loaded: &LoadedPipeline) -> impl Iterator<Item = Warning> {
        let transfers = loaded.lowering.transfers;
        let overrides =
            transfers.fixed_communicators().zip(self.communicators).is_some_and(|(own, given)| own != given);
        let complaints = [
            overrides.then(|| {
                let name = transfers.name();
                format!(
                    "the `{name}` placement has its own communicators; --communicators is for pytorch-2.11 and others"
                )
            }),
            (self.shard && loaded.costs.replicas() == 1).then(|| "--shard has no effect without --replicas".into()),
            (self.recompute && loaded.pipeline.is_inference())
                .then(|| "--recompute has no effect without a backward".into()),
        ];
        complaints.into_iter().flatten().map(|message| Warning::new("ignored_option", message))
    }
}

/// The pipeline behind a program.
pub struct LoadedPipeline {
    pub pipeline: Pipeline,
    /// Recomputation included.
    pub costs: Costs,
    pub lowering: Lowering,
    /// Its steps, if they are a file's own or took a search to find.
    pub placed: Option<PlacedPipeline>,
    /// Whether those are a file's own.
    pub is_as_written: bool,
}

impl LoadedPipeline {
    /// Whether it runs just as PyTorch would run its `compute_only` file.
    pub fn is_placed_by_pytorch(&self) -> bool {
        self.lowering.transfers == Transfers::PyTorch && !self.is_as_written
    }

    /// Its program under any costs, with its transfers placed by the same rule.
    pub fn program_with(&self, costs: &Costs) -> Result<Program, PipelineError> {
        match &self.placed {
            Some(placed) => placed.to_program(costs, self.lowering),
            None => self.pipeline.to_program(costs, self.lowering),
        }
    }

    /// The communicators in a few words.
    pub fn communicators(&self, transfers: Transfers) -> &'static str {
        let mut lowering = self.lowering;
        lowering.transfers = transfers;
        match lowering.communicators_for(self.pipeline.rows().len()) {
            Communicators::Pair => "a communicator for each pair",
            Communicators::Edge => "a communicator for each directed pair",
            _ => "one shared communicator",
        }
    }

    fn transfers_fact(&self) -> Fact {
        let transfers = self.lowering.transfers;
        let name = if self.is_as_written { "as written" } else { transfers.name() };
        let text = match transfers {
            Transfers::Overlap => format!("{name}, the ideal: results leave at once and never hold up compute"),
            Transfers::Blocking | Transfers::Batched => format!("{name}, on the compute stream"),
            _ => format!("{name}, on {}", self.communicators(transfers)),
        };
        let communicators = self.lowering.communicators_for(self.pipeline.rows().len());
        Fact::new("transfers", text).field("transfers", name).field("communicators", communicators.name())
    }
}

pub fn built_in(generator: Generator, args: &ScheduleArgs) -> Result<Schedule> {
    let mut shape = Shape::new(args.shape.workers(), args.shape.microbatches());
    (shape.chunks, shape.lead, shape.group_size) = (args.shape.chunks, args.pipeline.lead, args.pipeline.group_size);
    shape.check_limits(args.costs.cluster.replicas.unwrap_or(1)).map_err(Error::input)?;
    let pipeline = generator.generate(shape).map_err(Error::input)?;
    let resolved = args.costs.resolve(pipeline.stages())?;
    lower(title(generator.name(), &pipeline), pipeline, resolved, &args.pipeline)
}

/// A name with the pipeline's shape.
pub fn title(name: &str, pipeline: &Pipeline) -> String {
    let counted = |count: usize, one, many| format!(", {count} {}", if count == 1 { one } else { many });
    let (workers, stages) = (pipeline.rows().len(), pipeline.stages() as usize);
    let stages = if stages == workers { String::new() } else { counted(stages, "stage", "stages") };
    let microbatches = counted(pipeline.microbatches() as usize, "microbatch", "microbatches");
    format!("{name}{}{stages}{microbatches}", counted(workers, "worker", "workers"))
}

/// Applies the options to a sound pipeline, and places its transfers.
pub fn lower(title: String, pipeline: Pipeline, resolved: Resolved, options: &PipelineArgs) -> Result<Schedule> {
    let pipeline = if options.forward_only { pipeline.forward_only() } else { pipeline };
    assemble(title, pipeline, None, resolved, options)
}

pub fn csv_file(mut file: SourceFile, args: &ScheduleArgs) -> Result<Schedule> {
    let options = &args.pipeline;
    let csv = PyTorchCsv::parse(&file.text).map_err(|error| {
        let lines: Vec<String> = error.to_string().lines().map(|line| format!("{}: {line}", file.path)).collect();
        Error::input(lines.join("\n"))
    })?;
    check_shape(csv.pipeline(), args.shape).map_err(|reason| Error::at(&file.path, reason))?;
    if options.lead.is_some() || options.group_size.is_some() {
        return Err(Error::at(&file.path, "a file brings its own order; leave out --lead and --group-size"));
    }
    let narrow = match (options.forward_only, &options.transfers) {
        (true, _) => PyTorchCsv::forward_only,
        (false, Some(_)) => PyTorchCsv::compute_only,
        (false, None) => std::convert::identity,
    };
    let (pipeline, placed) = narrow(csv).into_parts();
    let resolved = args.costs.resolve(pipeline.stages())?;
    let mut schedule = assemble(title(&file.path, &pipeline), pipeline.clone(), placed, resolved, options)?;
    match schedule.pipeline.as_ref().filter(|loaded| loaded.is_as_written).and_then(|loaded| loaded.placed.as_ref()) {
        Some(placed) => {
            schedule.findings = placed.findings(&schedule.program);
            if options.shard && schedule.program.worker_count() > pipeline.rows().len() {
                schedule.findings.extend(placed.sharding_findings(&schedule.program));
            }
            schedule.warnings.extend(placed.warnings());
        }
        None => schedule.findings = pipeline.findings(&schedule.program),
    }
    file.places = Box::new(move |schedule, text| {
        PyTorchCsv::parse(text).map(|csv| narrow(csv).places(&schedule.program)).unwrap_or_default()
    });
    schedule.source = Some(file);
    Ok(schedule)
}

fn check_shape(pipeline: &Pipeline, given: ShapeArgs) -> Result<(), String> {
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

fn assemble(
    mut title: String,
    pipeline: Pipeline,
    written: Option<PlacedPipeline>,
    resolved: Resolved,
    options: &PipelineArgs,
) -> Result<Schedule> {
    let mut lowering = options.lowering()?;
    let recomputes = options.recompute && !pipeline.is_inference();
    let costs = if recomputes { resolved.costs.with_recomputation() } else { resolved.costs };
    let is_as_written = written.is_some();
    let placed = match written {
        Some(written) => {
            lowering.transfers = Transfers::PyTorch;
            Some(written)
        }
        None if lowering.transfers == Transfers::Tuned => Some(pipeline.place(&costs, lowering).map_err(Error::input)?),
        None => None,
    };
    let loaded = LoadedPipeline { pipeline, costs, lowering, placed, is_as_written };

    let replicas = loaded.costs.replicas();
    if replicas > 1 {
        title += &format!(", {replicas} {}replicas", if options.shard { "sharded " } else { "" });
    }
    title += if recomputes { ", with recomputation" } else { "" };
    title += if options.forward_only { ", forward only" } else { "" };

    let mut schedule = Schedule::new(title, loaded.program_with(&loaded.costs).map_err(Error::input)?);
    schedule.costs = resolved.notes;
    schedule.warnings = resolved.warnings;
    schedule.warnings.extend(options.ignored(&loaded));
    if recomputes && resolved.knows_activations && loaded.costs.message == Bytes(0) {
        let message =
            "--recompute keeps each layer's input, which counts as nothing here; give its size with --message";
        schedule.warnings.push(Warning::new("unknown_message_size", message));
    }
    schedule.knows_activations = resolved.knows_activations;
    schedule
        .reporters
        .push(Box::new(|schedule, _| Ok(schedule.pipeline.iter().map(LoadedPipeline::transfers_fact).collect())));
    if replicas > 1 {
        schedule.reporters.push(Box::new(communication::report));
    }
    schedule.pipeline = Some(loaded);
    Ok(schedule)
}

/// The step time under PyTorch's own placement, or `Some(None)` if it hangs there. `None` if PyTorch
/// cannot run the schedule, or it is placed so already.
pub fn step_in_pytorch(schedule: &Schedule, assumptions: Assumptions) -> Option<Option<Nanos>> {
    let loaded = schedule.pipeline.as_ref().filter(|loaded| !loaded.is_placed_by_pytorch())?;
    if !schedule.findings.is_empty() || loaded.pipeline.fits_pytorch().is_err() {
        return None;
    }
    let program = loaded.pipeline.placed_by_pytorch().to_program(&loaded.costs, loaded.lowering).ok()?;
    let graph = Graph::new(&program, assumptions);
    let there = schedule.simulate(&graph);
    Some(there.is_complete().then(|| there.step_time()))
}

/// That as a line of the text summary. It takes a second simulation, so `--json` goes without.
pub fn pytorch_fact(schedule: &Schedule, assumptions: Assumptions) -> Option<Fact> {
    let outcome = step_in_pytorch(schedule, assumptions)?.map_or("a deadlock".into(), |time| time.to_string());
    let communicators = schedule.pipeline.as_ref()?.communicators(Transfers::PyTorch);
    Some(Fact::new("in PyTorch", format!("{outcome} with --transfers pytorch-2.11, on {communicators}")))
}
