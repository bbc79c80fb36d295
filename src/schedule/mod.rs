//! From the SCHEDULE argument to a program.

pub mod communication;
mod content;
mod data_parallel;
pub mod given;
mod loaded;
pub mod pipeline;
pub mod task_graph;
mod terapipe;

use std::path::Path;

use debubble_schedules::Generator;
use debubble_schedules::internal::Overlap;
use debubble_sim::ProgramFile;
use debubble_sim::internal::{CostNote, Origin, did_you_mean};

pub use loaded::{Fact, Schedule, SourceFile};

use crate::costs::{CostArgs, LINK_OPTIONS};
use crate::error::{Error, Result};
use crate::files;
use content::Content;
use data_parallel::{DataParallelArgs, LAYER_OPTIONS};
use given::{Given, options_of};
use pipeline::PipelineArgs;

/// A schedule and everything that shapes it.
#[derive(clap::Args, Clone)]
pub struct ScheduleArgs {
    #[command(flatten)]
    pub given: Given,
    #[arg(help = format!(
        "A file (a program, a PyTorch schedule CSV or a task graph) or a built-in: {}",
        built_in_names().join(", ")
    ))]
    pub schedule: String,
    #[command(flatten)]
    pub shape: ShapeArgs,
    #[command(flatten)]
    pub pipeline: PipelineArgs,
    /// For terapipe: auto, a count of equal slices, or their lengths, such as 1024,640,384 [default: auto]
    #[arg(long, value_name = "SLICES", help_heading = "Pipeline")]
    pub slices: Option<terapipe::Slices>,
    #[command(flatten)]
    pub costs: CostArgs,
    #[command(flatten)]
    pub data_parallel: DataParallelArgs,
}

#[derive(clap::Args, Clone, Copy, Default)]
#[command(next_help_heading = "Shape")]
pub struct ShapeArgs {
    /// Workers [default: 4]
    #[arg(short = 'p', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub workers: Option<u32>,
    /// Microbatches [default: 8]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub microbatches: Option<u32>,
    /// Stages on each worker [default: the schedule's own]
    #[arg(short = 'v', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub chunks: Option<u32>,
}

impl ShapeArgs {
    pub fn workers(&self) -> u32 {
        self.workers.unwrap_or(4)
    }

    pub fn microbatches(&self) -> u32 {
        self.microbatches.unwrap_or(8)
    }
}

/// The kinds of schedule, which differ in the options that they use.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pipeline,
    TeraPipe,
    Program,
    TaskGraph,
    InterBatch,
    Ddp,
    Fsdp,
    SingleProcess,
}

type Loader = fn(&ScheduleArgs) -> Result<Schedule>;

/// The built-ins that are no [`Generator`].
const BUILT_INS: &[(&str, Kind, Loader)] = &[
    ("terapipe", Kind::TeraPipe, terapipe::built_in),
    ("inter-batch", Kind::InterBatch, data_parallel::inter_batch),
    ("ddp", Kind::Ddp, data_parallel::ddp),
    ("fsdp", Kind::Fsdp, data_parallel::fsdp),
    ("single-process-dp", Kind::SingleProcess, data_parallel::single_process),
];

impl ScheduleArgs {
    pub fn load(&self) -> Result<Schedule> {
        let (kind, mut schedule) = self.build()?;
        self.costs.apply_links(&mut schedule)?;
        schedule.warnings.splice(..0, self.given.ignored(&self.describe(kind), |option| self.uses(kind, option)));
        Ok(schedule)
    }

    fn build(&self) -> Result<(Kind, Schedule)> {
        if let Some(generator) = Generator::named(&self.schedule) {
            return Ok((Kind::Pipeline, pipeline::built_in(generator, self)?));
        }
        let spelt = self.schedule.to_lowercase().replace('_', "-");
        if let Some((_, kind, load)) = BUILT_INS.iter().find(|(name, ..)| *name == spelt) {
            return Ok((*kind, load(self)?));
        }
        let path = Path::new(&self.schedule);
        if path.is_dir() {
            let advice = "this is a folder; name a schedule file, or give Flight Recorder dumps to `debubble check`";
            return Err(Error::at(path.display(), advice));
        }
        let is_there = path.exists() || files::is_standard_stream(path);
        if !is_there && path.extension().is_none() && !self.schedule.contains(std::path::is_separator) {
            return Err(unknown_name(&self.schedule));
        }
        let file = SourceFile::new(path, files::read_text(path)?);
        match Content::of(&file.text) {
            Content::Csv => Ok((Kind::Pipeline, pipeline::csv_file(file, self)?)),
            Content::Program => Ok((Kind::Program, program_file(file)?)),
            Content::TaskGraph => Ok((Kind::TaskGraph, task_graph::file(file, self)?)),
            Content::Other(advice) => Err(Error::at(file.path, advice)),
        }
    }

    /// Whether an option means anything for a kind of schedule.
    fn uses(&self, kind: Kind, option: &str) -> bool {
        let is_in = |options: &[&str]| options.contains(&option);
        let shapes_model = is_in(&["workers", "layer-file"])
            || is_in(LINK_OPTIONS)
            || (self.data_parallel.layer_file.is_none() && is_in(LAYER_OPTIONS));
        let shapes_pipeline = || !options_of::<DataParallelArgs>().iter().any(|other| other == option);
        match kind {
            Kind::Pipeline => shapes_pipeline() && option != "slices",
            Kind::TeraPipe => {
                shapes_pipeline() && !is_in(&["lead", "group-size", "forward-backward", "kept-for-weight"])
            }
            Kind::Program => is_in(LINK_OPTIONS),
            Kind::TaskGraph => is_in(LINK_OPTIONS) || option == "transfers",
            Kind::InterBatch => {
                is_in(&["workers", "microbatches", "transfers", "prefetch", "route-indices", "lookup", "route-result"])
                    || is_in(&["overlap-slowdown"])
            }
            Kind::Ddp | Kind::Fsdp if option == "transfer-time" => false,
            Kind::Ddp => shapes_model || is_in(&["microbatches", "bucket-size"]),
            Kind::Fsdp => shapes_model || is_in(&["microbatches", "prefetch", "no-reshard"]),
            Kind::SingleProcess => shapes_model || is_in(&["launch-time", "thread-pool", "batch-bytes"]),
        }
    }

    fn describe(&self, kind: Kind) -> String {
        match kind {
            Kind::Program => "a program file".into(),
            Kind::TaskGraph => "a task graph".into(),
            Kind::Ddp | Kind::Fsdp | Kind::SingleProcess if self.data_parallel.layer_file.is_some() => {
                format!("{} with a layer file", self.schedule)
            }
            _ => self.schedule.clone(),
        }
    }

    /// `--transfers`, for a schedule whose transfers either block or overlap.
    fn overlap(&self, schedule: &str, default: Overlap) -> Result<Overlap> {
        match self.pipeline.transfers.as_deref().map(str::to_lowercase).as_deref() {
            None => Ok(default),
            Some("blocking") => Ok(Overlap::Off),
            Some("overlap") => Ok(Overlap::On),
            Some(other) => {
                Err(Error::input(format_args!("{schedule} takes --transfers `blocking` or `overlap`, not `{other}`")))
            }
        }
    }
}

fn transfers_fact(overlap: Overlap) -> Fact {
    let name = if overlap == Overlap::On { "overlap" } else { "blocking" };
    Fact::new("transfers", name).field("transfers", name)
}

fn program_file(mut file: SourceFile) -> Result<Schedule> {
    let read = ProgramFile::parse(&file.text).map_err(|error| Error::at(&file.path, error))?;
    file.places = Box::new(move |_, _| read.places.clone());
    let mut schedule = Schedule::new(file.path.clone(), read.program);
    schedule.costs.push(CostNote::new("times", Origin::Given, "in the program"));
    schedule.source = Some(file);
    Ok(schedule)
}

fn built_in_names() -> Vec<&'static str> {
    let generators = Generator::ALL.iter().map(|generator| generator.name());
    generators.chain(BUILT_INS.iter().map(|(name, ..)| *name)).collect()
}

fn unknown_name(name: &str) -> Error {
    let names = built_in_names();
    let lower = name.to_lowercase();
    let hint = did_you_mean(lower.strip_prefix("schedule").unwrap_or(&lower), names.iter().copied());
    Error::input(format_args!(
        "`{name}` is neither a file nor a built-in schedule{hint}\nThe built-ins are {}.",
        names.join(", ")
    ))
}
