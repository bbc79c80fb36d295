//! The clock, and what is yet to happen.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::graph::Node;
use crate::{Nanos, OpId, WorkerId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    /// The overhead before a node's work has passed.
    Begins(Node),
    /// A transfer's latency has passed. Alone, its bytes would now take so long.
    BytesMove(OpId, Nanos),
    /// An op that nothing slows down ends.
    Ends(OpId),
    /// The flow of this number may end.
    FlowEnds(u32),
    /// A compute op of this worker may end.
    ComputeEnds(WorkerId),
    /// The rates through the port of this number may have to be worked out again.
    RatesAreDue(u32),
}

#[derive(Default)]
pub(super) struct Events {
    pub now: Nanos,
    queue: BinaryHeap<Reverse<(Nanos, Event)>>,
}

impl Events {
    pub fn push(&mut self, time: Nanos, event: Event) {
        self.queue.push(Reverse((time, event)));
    }

    /// An event of this instant.
    pub fn pop_due(&mut self) -> Option<Event> {
        self.queue.peek().filter(|Reverse((time, _))| *time <= self.now)?;
        self.queue.pop().map(|Reverse((_, event))| event)
    }

    /// Moves the clock to the next event, if there is one.
    pub fn advance(&mut self) -> bool {
        self.queue.peek().map(|Reverse((time, _))| self.now = *time).is_some()
    }
}
