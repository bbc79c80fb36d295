//! `debubble search`.

use crate::error::{Error, Result, Status};

/// Find the fastest schedule within a memory limit
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> Result<Status> {
    Err(Error::input("this command is not built yet"))
}
