//! `debubble export`.

use std::path::PathBuf;

use crate::error::{Result, Status};
use crate::files;
use crate::schedule::ScheduleArgs;

/// Write a schedule in another format
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    schedule: ScheduleArgs,
    /// The format
    #[arg(long, value_name = "FORMAT", help_heading = "Output")]
    to: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// debubble's own form: every op of every worker
    Program,
}

pub fn run(args: &Args) -> Result<Status> {
    let schedule = args.schedule.load()?;
    match args.to {
        Format::Program => files::write_or_print(args.output.as_deref(), |out| schedule.program.write_json(out))?,
    }
    Ok(Status::Fine)
}
