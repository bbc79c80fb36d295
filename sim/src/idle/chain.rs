//! Following a chain of last dependencies back to the compute op before it.

use std::collections::HashMap;

use super::critical::Latest;
use super::{IdleCause, IdleTime};
use crate::graph::{Node, Phase};
use crate::{Nanos, OpId, OpKind, Timeline};

/// A result is remembered after every so many steps of a walk, and where so many dependencies meet.
/// Thousands of workers can then share a collective or a long relay, and walk it only once.
const REMEMBER_AT: usize = 32;

/// The end of a chain, as far back as a compute op.
#[derive(Clone, Copy, Default)]
pub(super) struct ChainPart {
    /// The compute op, or `None` for time zero.
    pub source: Option<OpId>,
    /// Where the time since then went.
    pub spent: IdleTime,
}

pub(super) struct Walker<'t> {
    timeline: &'t Timeline<'t>,
    known: HashMap<Node, ChainPart>,
    /// The nodes of this walk to remember, each with what was spent after it.
    marks: Vec<(Node, IdleTime)>,
}

impl<'t> Walker<'t> {
    pub(super) fn new(timeline: &'t Timeline<'t>) -> Self {
        Self { timeline, known: HashMap::new(), marks: Vec::new() }
    }

    /// The part that ends at `clock`, when the op of `node` starts or the step ends.
    pub(super) fn part(&mut self, mut node: Node, mut clock: Nanos) -> ChainPart {
        let timeline = self.timeline;
        let mut part = ChainPart::default();
        spend(&mut part, IdleCause::Overhead, &mut clock, timeline.time(node).unwrap_or_default());
        for steps in 1..=timeline.longest_chain() {
            let kind = timeline.program().op(node.op).kind();
            let work = timeline.work_before(node);
            if kind == OpKind::Compute && work > Nanos::ZERO {
                part.source = Some(node.op);
                break;
            }
            if let Some(known) = self.known.get(&node) {
                part = ChainPart { source: known.source, spent: [part.spent, known.spent].into_iter().sum() };
                break;
            }
            let (last, count) = timeline.latest_dependency(node);
            // A cold call looks at each of its peers, even if none holds it up.
            let connects = matches!(node.phase, Phase::Connected | Phase::PeersCalled);
            if steps % REMEMBER_AT == 0 || count >= REMEMBER_AT || connects {
                self.marks.push((node, part.spent));
            }
            let Some(earlier) = self.step_back(node, work, last, &mut part, &mut clock) else { break };
            node = earlier;
        }
        for (node, after) in self.marks.drain(..) {
            self.known.insert(node, ChainPart { spent: part.spent.zip(&after, |all, after| all - after), ..part });
        }
        part
    }

    /// Accounts for the time between `node` and the dependency to follow, and returns that.
    fn step_back(
        &self,
        node: Node,
        work: Nanos,
        last: Latest,
        part: &mut ChainPart,
        clock: &mut Nanos,
    ) -> Option<Node> {
        let timeline = self.timeline;
        let kind = timeline.program().op(node.op).kind();
        // A measured transfer may count as started while it still waits for its partner.
        let start = last.time.max(timeline.time(node).unwrap_or_default() - work);
        let mut followed = last;
        match (node.phase, kind) {
            (Phase::End, OpKind::Host) => spend(part, IdleCause::Host, clock, start),
            (Phase::End, OpKind::Send(_) | OpKind::Collective(_)) if timeline.graph().leader(node.op) == node.op => {
                spend(part, IdleCause::Transfer, clock, start);
                let earliest_start = timeline.earliest_start(node.op);
                // The transfers ahead are stepped over, so that their own waits count as queueing.
                if earliest_start.cleared > earliest_start.needed.time {
                    spend(part, IdleCause::Overhead, clock, earliest_start.cleared);
                    spend(part, IdleCause::Queueing, clock, earliest_start.needed.time);
                }
                followed = earliest_start.needed;
            }
            (Phase::End, kind) if kind.communicates() => spend(part, IdleCause::Transfer, clock, last.time),
            _ => {}
        }
        spend(part, IdleCause::Overhead, clock, followed.time);
        followed.node
    }
}

/// Turns the clock back to `time`. Measured times may be slightly out of order, so never forward.
#[inline]
fn spend(part: &mut ChainPart, cause: IdleCause, clock: &mut Nanos, time: Nanos) {
    part.spent[cause] += *clock - time;
    *clock = time.min(*clock);
}
