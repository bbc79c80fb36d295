//! `debubble replay`.

use crate::error::{Error, Result, Status};

/// Run a schedule on the GPU and hold the result against the simulation
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> Result<Status> {
    Err(Error::input("this command is not built yet"))
}
