//! From the SCHEDULE argument to a program.

mod loaded;
pub mod pipeline;

use std::path::Path;

use debubble_schedules::Generator;
use debubble_sim::{CostNote, Origin, ProgramFile, did_you_mean};

pub use loaded::{Fact, Schedule, SourceFile};

use crate::costs::CostArgs;
use crate::error::{Error, Result};
use crate::files;
use pipeline::PipelineArgs;

/// A schedule and everything that shapes it.
#[derive(clap::Args, Clone)]
pub struct ScheduleArgs {
    /// A built-in schedule, or a file: a program, a PyTorch schedule CSV or a task graph
    pub schedule: String,
    #[command(flatten)]
    pub shape: ShapeArgs,
    #[command(flatten)]
    pub pipeline: PipelineArgs,
    #[command(flatten)]
    pub costs: CostArgs,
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

impl ScheduleArgs {
    pub fn load(&self) -> Result<Schedule> {
        if let Some(generator) = Generator::named(&self.schedule) {
            return pipeline::built_in(generator, self);
        }
        let path = Path::new(&self.schedule);
        if !path.exists() && path.extension().is_none() && path.components().count() <= 1 {
            return Err(unknown_name(&self.schedule));
        }
        let file = SourceFile::new(path, files::read_text(path)?);
        if file.text.trim_start().starts_with(['{', '[']) {
            self.program_file(file)
        } else {
            pipeline::csv_file(file, self)
        }
    }

    fn program_file(&self, mut file: SourceFile) -> Result<Schedule> {
        let read = ProgramFile::parse(&file.text).map_err(|error| Error::at(&file.path, error))?;
        file.places = read.places.into_iter().map(Some).collect();
        let mut schedule = Schedule::new(file.path.clone(), read.program);
        schedule.costs.push(CostNote::new("times", Origin::Given, "in the program"));
        schedule.source = Some(file);
        self.costs.apply_links(&mut schedule)?;
        Ok(schedule)
    }
}

fn unknown_name(name: &str) -> Error {
    let names: Vec<&str> = Generator::ALL.iter().map(|generator| generator.name()).collect();
    let hint = did_you_mean(name, names.iter().copied());
    Error::input(format_args!(
        "`{name}` is neither a file nor a built-in schedule{hint}\nThe built-ins are {}.",
        names.join(", ")
    ))
}
