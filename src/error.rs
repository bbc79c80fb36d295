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
        Self { status, message: message.to_string().lines().map(fit_to_print).collect::<Vec<_>>().join("\n") }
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

/// Messages quote input, which may be of any length, and may hold a terminal's control codes.
fn fit_to_print(line: &str) -> String {
    const KEPT_AT_EACH_END: usize = 300;
    let starts = || line.char_indices().map(|(at, _)| at);
    let line = match starts().nth(KEPT_AT_EACH_END).zip(starts().nth_back(KEPT_AT_EACH_END)) {
        Some((head, tail)) if head < tail => format!("{} ... {}", &line[..head], &line[tail..]),
        _ => line.into(),
    };
    line.chars().map(|c| if c.is_control() && c != '\t' { c.escape_default().to_string() } else { c.into() }).collect()
}

impl From<GpuError> for Error {
    fn from(error: GpuError) -> Self {
        Self::new(if matches!(error, GpuError::Cancelled(_)) { Status::Interrupted } else { Status::NoGpu }, error)
    }
}

impl From<ReplayError> for Error {
    fn from(error: ReplayError) -> Self {
        let status = match error {
            _ if error.is_bad_input() => Status::BadInput,
            ReplayError::Gpu(GpuError::Cancelled(_)) => Status::Interrupted,
            _ => Status::NoGpu,
        };
        Self::new(status, error)
    }
}
