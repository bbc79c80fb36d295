//! Which messages an action needs and makes, and which worker is at their other end.

use debubble_sim::{Action, ActionKind, WorkerId};

use super::placement::NOWHERE;
use super::{Direction, Message, Pipeline, Step};

#[inline]
fn direction_of(action: Action) -> Option<Direction> {
    match action.kind {
        ActionKind::Forward => Some(Direction::Forward),
        ActionKind::Backward | ActionKind::BackwardInput => Some(Direction::Backward),
        _ => None,
    }
}

impl Pipeline {
    /// What `action` needs from another worker than `worker`, and from which.
    #[inline]
    pub(crate) fn input(&self, worker: WorkerId, action: Action) -> Option<(Message, WorkerId)> {
        let direction = direction_of(action)?;
        let boundary = action.stage.checked_sub(u32::from(direction == Direction::Forward))?;
        let message = Message { direction, boundary, microbatch: action.microbatch };
        self.placement
            .get(message.producer(), action.microbatch)
            .filter(|peer| *peer != worker)
            .map(|peer| (message, peer))
    }

    /// What `action` makes for another worker than `worker`, and for which.
    #[inline]
    pub(crate) fn output(&self, worker: WorkerId, action: Action) -> Option<(Message, WorkerId)> {
        let direction = direction_of(action)?;
        let boundary = action.stage.checked_sub(u32::from(direction == Direction::Backward))?;
        let message = Message { direction, boundary, microbatch: action.microbatch };
        self.placement
            .get(message.consumer(), action.microbatch)
            .filter(|peer| *peer != worker)
            .map(|peer| (message, peer))
    }

    /// The other end of a send, a receive or a wait for a send. `None` for any other step, and for
    /// a message that does not pass between `worker` and another.
    #[inline]
    pub(crate) fn peer(&self, worker: WorkerId, step: Step) -> Option<WorkerId> {
        let (near, far, microbatch) = match step {
            Step::Send(message) | Step::WaitSend(message) => {
                (message.producer(), message.consumer(), message.microbatch)
            }
            Step::Recv(message) => (message.consumer(), message.producer(), message.microbatch),
            _ => return None,
        };
        let [far, near] = [far, near].map(|stage| self.placement.entry(stage, microbatch));
        let is_between = microbatch < self.microbatches && near == worker.0 && far != near && far != NOWHERE;
        is_between.then_some(WorkerId(far))
    }

    /// Whether any result passes between two workers.
    pub(super) fn has_messages(&self) -> bool {
        self.workers().any(|(worker, row)| {
            row.iter().flat_map(|work| work.actions()).any(|action| self.input(worker, action).is_some())
        })
    }

    /// A bound on [`Self::message_index`].
    pub(crate) fn message_count(&self) -> usize {
        2 * self.stages as usize * self.microbatches as usize
    }

    /// A place for each message in a flat vector.
    #[inline]
    pub(crate) fn message_index(&self, message: Message) -> usize {
        (2 * message.boundary as usize + message.direction as usize) * self.microbatches as usize
            + message.microbatch as usize
    }
}
