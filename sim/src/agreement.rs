//! How far two timelines of the same ops are apart.

use crate::{Nanos, OpKind, Timeline};

/// The errors of a prediction.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Agreement {
    /// The predicted step time.
    pub predicted: Nanos,
    /// The measured step time.
    pub measured: Nanos,
    /// The mean distance between an op's two start times, over compute ops and transfers.
    pub mean_start_error: Nanos,
    /// The greatest such distance.
    pub worst_start_error: Nanos,
}

impl Agreement {
    /// Compares op by op. Ops that did not end in both are left out.
    pub fn between(predicted: &Timeline<'_>, measured: &Timeline<'_>) -> Self {
        let is_work =
            |kind| matches!(kind, OpKind::Compute | OpKind::Send(_) | OpKind::Recv(_) | OpKind::Collective(_));
        let work = predicted.program().ops().filter(|op| is_work(op.kind()));
        let starts = work.filter_map(|op| Some((predicted.span(op.id())?.start, measured.span(op.id())?.start)));
        let errors: Vec<Nanos> = starts.map(|(predicted, measured)| Nanos(predicted.0.abs_diff(measured.0))).collect();
        Self {
            predicted: predicted.step_time(),
            measured: measured.step_time(),
            mean_start_error: errors.iter().copied().sum::<Nanos>() / errors.len().max(1) as u64,
            worst_start_error: errors.into_iter().max().unwrap_or_default(),
        }
    }

    /// The prediction's error as a share of the measured step time. It is negative when the step
    /// took longer than predicted.
    pub fn step_error(&self) -> f64 {
        (self.predicted.0 as f64 - self.measured.0 as f64) / self.measured.0.max(1) as f64
    }
}
