//! `debubble compare`.

use crate::error::{Error, Result, Status};

/// Rank every built-in pipeline that fits a shape
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> Result<Status> {
    Err(Error::input("this command is not built yet"))
}
