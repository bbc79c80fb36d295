//! Writing pictures of timelines.

use std::path::{Path, PathBuf};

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
    /// Refuses files that could not be written. Call it before any long work.
    pub fn validate(&self) -> Result<()> {
        self.output.iter().try_for_each(|path| check_writable(path))
    }

    pub fn draw(&self, _picture: &Picture<'_>) -> Result<()> {
        self.output.first().map_or(Ok(()), |path| Err(Error::at(path.display(), "no picture format has this ending")))
    }
}

/// Refuses a path that could not be written, and leaves what is there alone.
pub fn check_writable(path: &Path) -> Result<()> {
    let refuse = |why: &dyn std::fmt::Display| Error::input(format_args!("cannot write {}: {why}", path.display()));
    if path.is_dir() {
        return Err(refuse(&"it is a folder"));
    }
    if path.exists() {
        return Ok(());
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(refuse(&format_args!("there is no folder {}", folder.display())));
    }
    tempfile::tempfile_in(folder).map(drop).map_err(|error| refuse(&error))
}
