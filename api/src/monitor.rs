//! Progress and cancelling.

use debubble_gpu::ChildCommand;

/// Follows long work, and may stop it. It is called from several threads. `()` does neither.
pub trait Monitor: Sync {
    /// Asked often. Work that has a useful result so far gives that, and any other ends as
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    fn should_stop(&self) -> bool {
        false
    }

    /// How far the work is. Each call replaces the one before.
    fn progress(&self, _progress: &Progress) {}

    /// A line to show at once and to keep, such as a warning before a long run.
    fn note(&self, _line: &str) {}

    /// The command line of the child processes that do all GPU work. The default needs the same version of `debubble`
    /// on `PATH`. A program may name itself instead, with arguments on which it calls
    /// [`serve_as_child`](crate::serve_as_child).
    fn gpu_child(&self) -> ChildCommand {
        ChildCommand::new("debubble", ["gpu-child"])
    }
}

impl Monitor for () {}

/// How far long work is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub message: String,
    /// The parts that are done and the parts in all, if the work has a known length.
    pub parts: Option<(u64, u64)>,
}

impl Progress {
    /// Work of no known length.
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), parts: None }
    }

    /// Work of which `done` parts in `total` are done.
    pub(crate) fn counted(message: impl Into<String>, done: usize, total: usize) -> Self {
        Self { parts: Some((done as u64, total as u64)), ..Self::new(message) }
    }
}
