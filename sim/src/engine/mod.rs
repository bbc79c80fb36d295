//! The engine: the time of every moment, as the longest path to it.
//!
//! Each moment is settled after its causes, and is looked at a few times at most.
//! There is no clock and no queue of events, and so no tie to break: the result depends on the
//! program alone.

mod overhead;
mod turns;
mod walk;

pub use overhead::Overhead;

use crate::{Graph, OpId, Timeline};
use walk::Walk;

/// The engine hops between workers, a few ops on each, which is more sequences than a processor
/// prefetches by itself. So it fetches the ops this far on, for the worker's next turn.
const LOOK_AHEAD: usize = 24;

impl Graph<'_> {
    /// Times the program. Ops on or behind a deadlock get no time.
    pub fn simulate(&self) -> Timeline<'_> {
        self.time(None)
    }

    /// Times the program as a device with this overhead would run it.
    #[doc(hidden)]
    pub fn simulate_with(&self, overhead: &Overhead) -> Timeline<'_> {
        self.time(Some(*overhead))
    }

    fn time(&self, overhead: Option<Overhead>) -> Timeline<'_> {
        let mut walk = Walk::new(self, overhead);
        let step_time = if walk.takes_shortcuts {
            turns::take(self, &mut walk).time()
        } else {
            (0..self.program().op_count() as u32).for_each(|op| walk.settle(OpId(op)));
            None
        };
        Timeline::new(self, walk.times, Vec::new(), step_time)
    }
}
