//! One file for each command.

mod check;
mod compare;
mod completions;
mod export;
mod gpu;
mod import;
mod plot;
mod profile;
mod profile_links;
mod replay;
mod search;
mod simulate;
mod validate;

use crate::error::{Result, Status};

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value in a process")]
pub enum Command {
    Simulate(simulate::Args),
    Check(check::Args),
    Export(export::Args),
    Compare(compare::Args),
    Search(search::Args),
    Profile(profile::Args),
    Import(import::Args),
    Plot(plot::Args),
    Replay(replay::Args),
    Validate(validate::Args),
    Completions(completions::Args),
    /// The child process in which the other commands use the GPU
    #[command(hide = true)]
    GpuChild,
}

impl Command {
    pub fn run(self) -> Result<Status> {
        match self {
            Self::Simulate(args) => simulate::run(&args),
            Self::Check(args) => check::run(&args),
            Self::Export(args) => export::run(&args),
            Self::Compare(args) => compare::run(&args),
            Self::Search(args) => search::run(&args),
            Self::Profile(args) => profile::run(&args),
            Self::Import(args) => import::run(&args),
            Self::Completions(args) => completions::run(&args),
            Self::Plot(args) => plot::run(&args),
            Self::Replay(args) => replay::run(&args),
            Self::Validate(args) => validate::run(&args),
            Self::GpuChild => debubble_gpu::serve_as_child(),
        }
    }
}
