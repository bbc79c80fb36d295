//! What one depth-first pass tells about which moments lead to which.

use super::moments::PerMoment;
use crate::{Cause, Moment, Timeline};

/// It knows only the moments that lead to the end of some op that ends.
pub(super) struct Ancestry {
    depths: PerMoment,
    /// Moments are numbered from 1 as the pass leaves them, which is after their causes.
    numbers: PerMoment,
    /// The first number that was given out after the pass entered each moment.
    firsts: PerMoment,
}

impl Ancestry {
    pub(super) fn of(timeline: &Timeline<'_>) -> Self {
        let graph = timeline.graph();
        let [mut depths, mut numbers, mut firsts] = [(); 3].map(|()| PerMoment::new(graph));
        let mut next = 1;
        let mut stack = Vec::new();
        // Starting from the last ops makes the stretches of numbers long.
        for op in graph.program().ops().rev() {
            stack.extend(timeline.time(Moment::end(op.id())).map(|_| Moment::end(op.id())));
            while let Some(moment) = stack.last().copied() {
                if numbers[moment] != 0 {
                    stack.pop();
                    continue;
                }
                if firsts[moment] == 0 {
                    firsts[moment] = next;
                }
                let (height, mut deepest) = (stack.len(), 0);
                graph.causes(moment, |cause| match cause {
                    Cause::After(earlier, _) if numbers[earlier] == 0 => stack.push(earlier),
                    Cause::After(earlier, _) => deepest = deepest.max(depths[earlier]),
                    Cause::Missing(_) => {}
                });
                if stack.len() == height {
                    (depths[moment], numbers[moment]) = (deepest + 1, next);
                    next += 1;
                }
            }
        }
        Self { depths, numbers, firsts }
    }

    /// The number of moments on the longest chain to `moment`. Nothing as deep leads to it.
    #[inline]
    pub(super) fn depth(&self, moment: Moment) -> u32 {
        self.depths[moment]
    }

    /// Whether the pass came to `earlier` by way of `later`. If not, it may still lead there.
    #[inline]
    pub(super) fn surely_leads_to(&self, earlier: Moment, later: Moment) -> bool {
        (self.firsts[later]..self.numbers[later]).contains(&self.numbers[earlier])
    }
}
