//! How a command ends.

use std::fmt::Display;

use debubble_gpu::{GpuError, ReplayError};

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Fine = 0,
    /// The schedule is unsafe, nothing fits the limit, or a replay disagrees.
    Unsafe = 1,
    BadInput = 2,
    NoGpu = 3,
    Inconclusive = 4,
    /// The shell's status for a command that Ctrl-C ended.
    Interrupted = 130,
}

/// Why a command could not give its answer.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    status: Status,
    message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(status: Status, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    /// Bad input or usage.
    pub fn input(message: impl Display) -> Self {
        Self::new(Status::BadInput, message)
    }

    /// Bad input in a file, or at some other named place.
    pub fn at(place: impl Display, message: impl Display) -> Self {
        Self::input(format_args!("{place}: {message}"))
    }

    pub fn status(&self) -> Status {
        self.status
    }
}

impl From<GpuError> for Error {
    fn from(error: GpuError) -> Self {
        Self::new(Status::NoGpu, error)
    }
}

impl From<ReplayError> for Error {
    fn from(error: ReplayError) -> Self {
        let status = match error {
            ReplayError::TooLarge { .. } | ReplayError::Unsuitable(_) => Status::BadInput,
            ReplayError::Interrupted(_) => Status::Interrupted,
            _ => Status::NoGpu,
        };
        Self::new(status, error)
    }
}
