//! `debubble import`.

use crate::error::{Error, Result, Status};

/// Make a latency table from profiler traces
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> Result<Status> {
    Err(Error::input("this command is not built yet"))
}
