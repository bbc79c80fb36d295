//! Where two timelines of one program differ.

use std::cmp::Reverse;

use debubble_sim::{Nanos, OpId, OpKind, OpRef, Timeline};

use super::Scene;
use crate::views::text::percent;
use crate::views::words;

/// The other timeline of the same program that a panel is compared with.
pub(in crate::views) struct Baseline<'a> {
    /// Its place among the panels.
    pub panel: usize,
    pub title: String,
    pub timeline: &'a Timeline<'a>,
}

impl Scene<'_> {
    /// How long an op takes here, and in the baseline.
    fn durations(&self, op: OpId) -> Option<(Nanos, Nanos)> {
        let (own, other) = (self.timeline.span(op)?, self.baseline.as_ref()?.timeline.span(op)?);
        Some((own.end - own.start, other.end - other.start))
    }

    /// Such as `1.1 ms, predicted 1 ms: 100 us (10.0%) longer`.
    pub(in crate::views) fn difference(&self, op: OpId) -> Option<String> {
        let ((own, other), title) = (self.durations(op)?, self.baseline.as_ref()?.title.to_lowercase());
        let (amount, word) = if own > other { (own - other, "longer") } else { (other - own, "shorter") };
        let share = if other.0 > 0 { format!(" ({})", percent(amount.0, other.0)) } else { String::new() };
        Some(format!("{own}, {title} {other}: {amount}{share} {word}"))
    }

    /// The shown ops whose durations differ most, the largest first, each with its name and its difference.
    pub(in crate::views) fn largest_differences(&self, count: usize) -> Vec<(OpId, String)> {
        if self.baseline.is_none() {
            return Vec::new();
        }
        let has_box = |op: &OpRef<'_>| {
            matches!(op.kind(), OpKind::Compute | OpKind::Send(_) | OpKind::Collective(_) | OpKind::Host)
                && self
                    .timeline
                    .span(op.id())
                    .is_some_and(|span| span.end > span.start && self.is_visible(span.start, span.end))
        };
        let ops = self.workers.iter().flat_map(|worker| self.program.ops_of(*worker)).filter(has_box);
        let sizes = ops
            .filter_map(|op| self.durations(op.id()).map(|(own, other)| (Reverse(own.0.abs_diff(other.0)), op.id())));
        let mut sizes: Vec<_> = sizes.filter(|(size, _)| size.0 > 0).collect();
        sizes.sort_unstable();
        let describe = |(_, id): (_, OpId)| {
            let op = self.program.op(id);
            Some((id, format!("{} on worker {}: {}", words::name(op), op.worker(), self.difference(id)?)))
        };
        sizes.into_iter().take(count).filter_map(describe).collect()
    }
}
