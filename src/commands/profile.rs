//! `debubble profile`.

use crate::error::{Error, Result, Status};

/// Measure a latency table on the GPU
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> Result<Status> {
    Err(Error::input("this command is not built yet"))
}
