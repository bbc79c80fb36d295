//! Following a chain of last causes back to the compute op before it.

use std::collections::HashMap;

use super::critical::Latest;
use super::{IdleCause, IdleTime};
use crate::{Moment, Nanos, OpId, OpKind, Phase, Timeline};

/// A result is remembered after every so many steps of a walk, and where so many causes meet.
/// Thousands of workers can then share a collective or a long relay, and walk it only once.
const REMEMBER_AT: usize = 32;

/// The end of a chain, as far back as a compute op.
#[derive(Clone, Copy, Default)]
pub(super) struct Leg {
    /// The compute op, or `None` for time zero.
    pub source: Option<OpId>,
    /// Where the time since then went.
    pub spent: IdleTime,
}

pub(super) struct Walker<'t> {
    timeline: &'t Timeline<'t>,
    known: HashMap<Moment, Leg>,
    /// The moments of this walk to remember, each with what was spent after it.
    marks: Vec<(Moment, IdleTime)>,
}

impl<'t> Walker<'t> {
    pub(super) fn new(timeline: &'t Timeline<'t>) -> Self {
        Self { timeline, known: HashMap::new(), marks: Vec::new() }
    }

    /// The leg that ends at `clock`, when the op of `moment` starts or the step ends.
    pub(super) fn leg(&mut self, mut moment: Moment, mut clock: Nanos) -> Leg {
        let timeline = self.timeline;
        let mut leg = Leg::default();
        spend(&mut leg, IdleCause::Overhead, &mut clock, timeline.time(moment).unwrap_or_default());
        for steps in 1..=timeline.longest_chain() {
            let kind = timeline.program().op(moment.op).kind();
            let work = timeline.work_before(moment);
            if kind == OpKind::Compute && work > Nanos::ZERO {
                leg.source = Some(moment.op);
                break;
            }
            if let Some(known) = self.known.get(&moment) {
                leg = Leg { source: known.source, spent: [leg.spent, known.spent].into_iter().sum() };
                break;
            }
            let (last, causes) = timeline.latest_cause(moment);
            if steps % REMEMBER_AT == 0 || causes >= REMEMBER_AT {
                self.marks.push((moment, leg.spent));
            }
            let Some(earlier) = self.step_back(moment, work, last, &mut leg, &mut clock) else { break };
            moment = earlier;
        }
        for (moment, after) in self.marks.drain(..) {
            self.known.insert(moment, Leg { spent: leg.spent.zip(&after, |all, after| all - after), ..leg });
        }
        leg
    }

    /// Accounts for the time between `moment` and the cause to follow, and returns that cause.
    fn step_back(&self, moment: Moment, work: Nanos, last: Latest, leg: &mut Leg, clock: &mut Nanos) -> Option<Moment> {
        let timeline = self.timeline;
        let kind = timeline.program().op(moment.op).kind();
        // A measured transfer may count as started while it still waits for its partner.
        let start = last.time.max(timeline.time(moment).unwrap_or_default() - work);
        let mut followed = last;
        match (moment.phase, kind) {
            (Phase::End, OpKind::Host) => spend(leg, IdleCause::Host, clock, start),
            (Phase::End, OpKind::Send(_) | OpKind::Collective(_))
                if timeline.graph().leader(moment.op) == moment.op =>
            {
                spend(leg, IdleCause::Transfer, clock, start);
                let release = timeline.release(moment.op);
                // The transfers ahead are stepped over, so that their own waits count as queueing.
                if release.cleared > release.needed.time {
                    spend(leg, IdleCause::Overhead, clock, release.cleared);
                    spend(leg, IdleCause::Queueing, clock, release.needed.time);
                }
                followed = release.needed;
            }
            (Phase::End, kind) if kind.communicates() => spend(leg, IdleCause::Transfer, clock, last.time),
            _ => {}
        }
        spend(leg, IdleCause::Overhead, clock, followed.time);
        followed.moment
    }
}

/// Turns the clock back to `time`. Measured times may be slightly out of order, so never forward.
#[inline]
fn spend(leg: &mut Leg, cause: IdleCause, clock: &mut Nanos, time: Nanos) {
    leg.spent[cause] += *clock - time;
    *clock = time.min(*clock);
}
