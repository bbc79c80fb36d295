//! The engine: the time of every node, as the longest path to it.
//!
//! [`Timing::simulate`] is the one way in, and `rules` holds the one rule for when a node comes.
//! Three loops apply it:
//!
//! | File | Visits nodes | Used |
//! | --- | --- | --- |
//! | `walk` | Depth first, each after its dependencies | With overhead, noise or one queue |
//! | `sweep` | In issue order: a fast path, which a property test holds equal to `walk` | Otherwise |
//! | `contention` | In order of time | Where ops slow each other down |
//!
//! Where a summary is all that is wanted, `one_pass` can often give it without building the graph.

mod contention;
mod folding;
mod noise;
mod one_pass;
mod overhead;
mod rules;
mod sweep;
mod walk;

pub use contention::Contention;
pub use noise::Noise;
pub use overhead::Overhead;
pub(crate) use rules::{Rules, last_arrival};
pub(crate) use walk::Walk;

use crate::times::Times;
use crate::{Assumptions, Finding, Graph, Program, Queues, Summary, Timeline, check};
use rules::Delays;

/// The engine hops between workers, a few ops on each, which is more sequences than a processor
/// prefetches by itself. So it fetches the ops this far on, for the worker's next turn.
const LOOK_AHEAD: usize = 24;

/// All that makes an op take another time than its program states. The default has none of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timing {
    /// The delays of a real device.
    pub overhead: Overhead,
    /// How ops that run at once slow each other down.
    pub contention: Contention,
    /// Slow workers and jitter.
    pub noise: Noise,
}

impl From<Overhead> for Timing {
    fn from(overhead: Overhead) -> Self {
        Self { overhead, ..Self::default() }
    }
}

impl Timing {
    /// Whether every op takes just the time that its program states.
    pub fn is_as_stated(&self) -> bool {
        self.overhead == Overhead::default() && self.contention.is_none() && self.noise.is_none()
    }

    /// Times a program. Ops on or behind a deadlock get no time.
    pub fn simulate<'g>(&self, graph: &'g Graph<'g>) -> Timeline<'g> {
        if self.is_as_stated() {
            return as_stated(graph);
        }
        let delays = Delays::new(graph, self.overhead, &self.noise);
        // No timing undoes a deadlock, and the walk also tells how far the stuck ops came.
        let times = match self.contention.is_none() || !as_stated(graph).is_complete() {
            true => Walk::new(&delays, delays.empty_times()).settle_all(),
            false => contention::simulate(&delays, &self.contention),
        };
        let is_stretched = !self.contention.is_none() || !self.noise.is_none();
        let starts = if is_stretched { delays.starts(&times) } else { Vec::new() };
        Timeline::new(graph, times, starts, None)
    }

    /// The summary of a program's timeline, or what the checker finds in it.
    pub fn summary_if_safe(&self, program: &Program, assumptions: Assumptions) -> Result<Summary, Vec<Finding>> {
        if let Some(summary) = self.quick_summary(program, assumptions) {
            return Ok(summary);
        }
        let graph = Graph::new(program, assumptions);
        let timeline = self.simulate(&graph);
        let findings = check(&timeline, None).findings;
        if findings.is_empty() { Ok(timeline.summary()) } else { Err(findings) }
    }

    /// The summary of a program in which the checker finds nothing and warns of nothing, if it can be
    /// had in a fraction of the time and memory that a timeline takes. `None` says nothing about the program.
    pub fn quick_summary(&self, program: &Program, assumptions: Assumptions) -> Option<Summary> {
        (self.is_as_stated() && assumptions == Assumptions::default()).then(|| one_pass::summary(program))?
    }
}

impl Graph<'_> {
    /// Times the program. Ops on or behind a deadlock get no time.
    pub fn simulate(&self) -> Timeline<'_> {
        Timing::default().simulate(self)
    }
}

fn as_stated<'g>(graph: &'g Graph<'g>) -> Timeline<'g> {
    let op_count = graph.program().op_count();
    if graph.assumptions().queues == Queues::One {
        return Timeline::new(graph, Walk::new(graph, Times::new(op_count)).settle_all(), Vec::new(), None);
    }
    let mut walk = Walk::new(graph, Times::without_readies(op_count));
    let step_time = sweep::settle_all(graph, &mut walk).time();
    Timeline::new(graph, walk.times, Vec::new(), step_time)
}
