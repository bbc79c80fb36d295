//! One file for each command.

mod gpu;
mod plot;
mod profile;
mod profile_links;
mod replay;
mod validate;

use crate::error::{Result, Status};

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value in a process")]
pub enum Command {
    Profile(profile::Args),
    Plot(plot::Args),
    Replay(replay::Args),
    Validate(validate::Args),
    /// The child process in which the other commands use the GPU
    #[command(hide = true)]
    GpuChild,
}

impl Command {
    pub fn run(self) -> Result<Status> {
        match self {
            Self::Profile(args) => profile::run(&args),
            Self::Plot(args) => plot::run(&args),
            Self::Replay(args) => replay::run(&args),
            Self::Validate(args) => validate::run(&args),
            Self::GpuChild => debubble_gpu::serve_as_child(),
        }
    }
}
