//! The exit status.

use debubble_api::{ErrorKind, Outcome};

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

impl From<Outcome> for Status {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Safe => Self::Fine,
            Outcome::Inconclusive => Self::Inconclusive,
            _ => Self::Unsafe,
        }
    }
}

impl From<ErrorKind> for Status {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Unsafe => Self::Unsafe,
            ErrorKind::NoGpu => Self::NoGpu,
            ErrorKind::Cancelled => Self::Interrupted,
            _ => Self::BadInput,
        }
    }
}
