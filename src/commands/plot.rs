//! `debubble plot`.

use crate::error::{Error, Result, Status};

/// Draw a latency table
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> Result<Status> {
    Err(Error::input("this command is not built yet"))
}
