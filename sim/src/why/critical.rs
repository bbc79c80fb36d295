//! The critical path.

use crate::{Cause, Moment, Nanos, OpId, OpKind, Phase, Timeline};

/// The latest of the moments offered to it. Of those that tie, the first stays.
#[derive(Clone, Copy, Default)]
pub(super) struct Latest {
    pub moment: Option<Moment>,
    pub time: Nanos,
}

impl Latest {
    #[inline]
    pub(super) fn offer(&mut self, timeline: &Timeline<'_>, moment: Moment) {
        if let Some(time) = timeline.time(moment)
            && (time > self.time || self.moment.is_none())
        {
            *self = Self { moment: Some(moment), time };
        }
    }
}

impl Timeline<'_> {
    /// Of all that `moment` waits for directly, what came last. In a tie its own stream comes first.
    #[doc(hidden)]
    pub fn last_cause(&self, moment: Moment) -> Option<Moment> {
        self.latest_cause(moment).0.moment
    }

    /// The last cause, and how many causes there are.
    #[inline]
    pub(super) fn latest_cause(&self, moment: Moment) -> (Latest, usize) {
        let (mut latest, mut count) = (Latest::default(), 0);
        self.graph().causes(moment, |cause| {
            if let Cause::After(earlier, _) = cause {
                latest.offer(self, earlier);
                count += 1;
            }
        });
        (latest, count)
    }

    /// The end of the op that ends last; of several, the first in the program.
    pub(super) fn last_moment(&self) -> Option<Moment> {
        let mut ends = (0..self.program().op_count() as u32).map(|op| Moment::end(OpId(op)));
        ends.find(|end| self.time(*end) == Some(self.step_time()))
    }

    /// No chain is longer than this, unless a measured run got past what the rules call a deadlock.
    pub(super) fn longest_chain(&self) -> usize {
        3 * self.program().op_count()
    }

    /// The ops that take time on a chain from time zero to the end of the step, in which each
    /// waits for the one before. A message is there as its send, and a collective as its first op.
    pub fn critical_path(&self) -> Vec<OpId> {
        self.path_to(self.last_moment())
    }

    pub(super) fn path_to(&self, last: Option<Moment>) -> Vec<OpId> {
        let chain = std::iter::successors(last, |moment| self.last_cause(*moment)).take(self.longest_chain());
        let mut path: Vec<OpId> =
            chain.filter(|moment| self.work_before(*moment) > Nanos::ZERO).map(|moment| moment.op).collect();
        path.reverse();
        path
    }

    /// How long the work took that ends at `moment`. Ops that meet count it once.
    #[inline]
    pub(super) fn work_before(&self, moment: Moment) -> Nanos {
        let works = moment.phase == Phase::End
            && match self.program().op(moment.op).kind() {
                OpKind::Compute | OpKind::Host | OpKind::Send(_) => true,
                OpKind::Collective(_) => self.graph().leader(moment.op) == moment.op,
                _ => false,
            };
        works.then(|| self.span(moment.op)).flatten().map_or(Nanos::ZERO, |span| span.end - span.start)
    }
}
