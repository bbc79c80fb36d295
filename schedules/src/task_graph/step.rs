//! One entry of an actor's order.

use super::TaskId;

/// What an actor's host thread does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    /// Waits for every input of `task`, after posting the receive of one NCCL result if it is the first to want it.
    Read {
        task: TaskId,
        receives: Option<TaskId>,
    },
    /// Posts the receive of an NCCL result whose readers all need more.
    Receive(TaskId),
    Compute(TaskId),
    Write(TaskId),
}

impl Step {
    /// The NCCL result whose receive it posts.
    pub(super) fn receives(self) -> Option<TaskId> {
        match self {
            Self::Read { receives, .. } => receives,
            Self::Receive(result) => Some(result),
            Self::Compute(_) | Self::Write(_) => None,
        }
    }
}
