//! Pipelines, built in or from a file.

use debubble_schedules::{Costs, Generator, Pipeline, Shape, Transfers};

use super::{Fact, Schedule, ScheduleArgs, SourceFile};
use crate::error::{Error, Result};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Pipeline")]
pub struct PipelineArgs {
    /// Where sends and receives go [default: overlap]
    #[arg(long, value_name = "PLACEMENT")]
    pub transfers: Option<String>,
}

/// The pipeline behind a program.
pub struct LoadedPipeline {
    pub pipeline: Pipeline,
    pub costs: Costs,
    pub transfers: Transfers,
}

pub fn built_in(generator: Generator, args: &ScheduleArgs) -> Result<Schedule> {
    let mut shape = Shape::new(args.shape.workers(), args.shape.microbatches());
    shape.chunks = args.shape.chunks;
    let pipeline = generator.generate(shape).map_err(Error::input)?;
    let resolved = args.costs.resolve(pipeline.stages())?;
    let transfers = Transfers::Overlap;
    let program = pipeline.to_program(&resolved.costs, transfers).map_err(Error::input)?;
    let title = format!("{}, {} workers, {} microbatches", generator.name(), shape.workers, shape.microbatches);
    let mut schedule = Schedule::new(title, program);
    schedule.costs = resolved.notes;
    schedule.warnings = resolved.warnings;
    schedule.knows_activations = resolved.knows_activations;
    schedule.pipeline = Some(LoadedPipeline { pipeline, costs: resolved.costs, transfers });
    schedule.reporters.push(Box::new(|_, _| Ok(vec![Fact::new("transfers", "overlap").field("transfers", "overlap")])));
    Ok(schedule)
}

pub fn csv_file(file: SourceFile, _args: &ScheduleArgs) -> Result<Schedule> {
    Err(Error::at(file.path, "this is not a program"))
}
