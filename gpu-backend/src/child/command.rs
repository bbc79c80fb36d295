//! What the caller provides, and the command line and environment of a child.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::cuda::QUEUES;

/// How often a parent that waits for a child asks whether the caller has cancelled.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Tells a child its role, and the parent's version.
const ROLE_VARIABLE: &str = "DEBUBBLE_CHILD_ROLE";

/// A command line that runs [`serve_as_child`](crate::serve_as_child), from the same version of debubble.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChildCommand {
    pub(super) program: PathBuf,
    args: Vec<OsString>,
}

impl ChildCommand {
    /// `program` is a path, or a name to look for in `PATH`.
    pub fn new(program: impl Into<PathBuf>, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { program: program.into(), args: args.into_iter().map(Into::into).collect() }
    }
}

/// What GPU work needs from its caller.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    /// Starts a child process.
    pub command: &'a ChildCommand,
    /// Polled on the calling thread while it waits. True ends the children, and fails the call with
    /// [`GpuError::Cancelled`](crate::GpuError::Cancelled).
    pub is_cancelled: &'a dyn Fn() -> bool,
}

/// What a child does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Profiler,
    CopyReplay,
    NcclRanks,
}

impl Role {
    /// In a child: the role that its parent gave it, or why it has none.
    pub fn of_this_process() -> Result<Self, String> {
        let given = std::env::var(ROLE_VARIABLE).map_err(|_| "only debubble's own GPU commands start this command")?;
        let role = [Self::Profiler, Self::CopyReplay, Self::NcclRanks].into_iter().find(|role| role.value() == given);
        role.ok_or_else(|| format!("debubble {} cannot be the {given}", env!("CARGO_PKG_VERSION")))
    }

    fn value(self) -> String {
        format!("{self:?} process of debubble {}", env!("CARGO_PKG_VERSION"))
    }

    pub(super) fn command(self, child: &ChildCommand) -> Command {
        let mut command = Command::new(&child.program);
        command.args(&child.args).env(ROLE_VARIABLE, self.value());
        if self != Self::Profiler {
            command.env("CUDA_DEVICE_MAX_CONNECTIONS", QUEUES.to_string());
            // NCCL's calls must block and kernel launches must not, or a replay would test other rules than the usual.
            command.env_remove("NCCL_COMM_BLOCKING").env_remove("CUDA_LAUNCH_BLOCKING");
            // A fixed address would serve only one communicator.
            command.env_remove("NCCL_COMM_ID");
        }
        command
    }
}
