//! Writing pictures of timelines.

use std::path::PathBuf;

use debubble_reports::Picture;

use crate::error::{Error, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct DrawArgs {
    /// Draw the timeline
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
}

impl DrawArgs {
    pub fn draw(&self, _picture: &Picture<'_>) -> Result<()> {
        self.output.first().map_or(Ok(()), |path| Err(Error::at(path.display(), "no picture format has this ending")))
    }
}
