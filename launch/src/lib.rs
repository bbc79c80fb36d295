//! Launch files of Megatron and torchtitan: reading one into a model and a job's options, and writing a job's flags.
//!
//! A file is only ever read as text. The crate knows nothing of the file system, of costs or of CUDA. It serves the
//! other crates of debubble, and may change in any release.
#![doc(hidden)]

mod arguments;
mod forms;
mod launcher;
mod megatron;
mod read;
mod shell;
#[cfg(test)]
mod tests;
mod torchtitan;
mod write;

use debubble_model::architecture::Architecture;
use debubble_model::job::JobOptions;

pub use read::read_launch;
pub use torchtitan::torchtitan_layers;
pub use write::{LaunchFlags, write_launch};

type Result<T, E = LaunchError> = std::result::Result<T, E>;

/// A launch file that cannot be read, or a job that its framework cannot be told to run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LaunchError(String);

impl LaunchError {
    fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }
}

/// What the user gave beside the file. It overrides the file, which then need not tell it.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    pub options: &'a JobOptions,
    pub model: Option<&'a Architecture>,
    /// The size of the vocabulary, which Megatron often learns only from its tokenizer.
    pub vocabulary: Option<u32>,
    /// Reads a TOML file that the launch file names, or says why it cannot.
    pub read_file: &'a dyn Fn(&str) -> Result<String, String>,
}

/// The job that a launch file starts, with what was [`Given`] applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub model: Architecture,
    pub options: JobOptions,
    /// From the launcher's options.
    pub gpus_per_node: Option<u32>,
    /// The kind of GPU that Slurm is asked for, if it is one of the presets.
    pub gpu: Option<&'static str>,
    /// What the file sets that would change the answer and is not modelled, and what could not be read.
    pub warnings: Vec<String>,
}
