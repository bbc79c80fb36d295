//! From the times of single actions to each stage's means.

use std::collections::BTreeMap;

use debubble_sim::internal::{Measurement, StageMeasurements, Timing};
use debubble_sim::{Action, ActionKind, Nanos};

use super::TraceError;
use super::read::Range;

#[derive(Default)]
pub(super) struct Samples {
    stages: BTreeMap<u32, Stage>,
}

#[derive(Default)]
struct Stage {
    microbatches: BTreeMap<u32, Vec<(ActionKind, Range)>>,
    updates: Vec<Nanos>,
}

impl Samples {
    pub(super) fn add(&mut self, action: Action, range: &Range) {
        let stage = self.stages.entry(action.stage).or_default();
        stage.microbatches.entry(action.microbatch).or_default().push((action.kind, *range));
    }

    pub(super) fn add_update(&mut self, stage: u32, time: Nanos) {
        self.stages.entry(stage).or_default().updates.push(time);
    }

    /// Every stage up to `last`, each of which must have a forward.
    pub(super) fn into_stages(self, last: Option<u32>) -> Result<Vec<StageMeasurements>, TraceError> {
        let last = last.max(self.stages.keys().next_back().copied()).unwrap_or(0);
        let measure = |stage| {
            let measured = self.stages.get(&stage).map(Stage::measure);
            measured.filter(|measured| measured.costs.forward.is_some()).ok_or(TraceError::MissingStage(stage))
        };
        (0..=last).map(measure).collect()
    }
}

impl Stage {
    fn measure(&self) -> StageMeasurements {
        let mut stage = StageMeasurements::default();
        stage.costs = means(self.microbatches.values().flatten());
        stage.costs.update = Timing::of_samples(&self.updates);
        if self.microbatches.keys().copied().eq(0..self.microbatches.len() as u32) {
            stage.microbatches = self.microbatches.values().map(|samples| means(samples.iter())).collect();
        }
        stage
    }
}

fn means<'a>(samples: impl Iterator<Item = &'a (ActionKind, Range)> + Clone) -> Measurement {
    let timing = |wanted: ActionKind| {
        let ranges = samples.clone().filter(|(kind, _)| *kind == wanted);
        let (busy, host): (Vec<Nanos>, Vec<Nanos>) = ranges.map(|(_, range)| (range.busy, range.host)).unzip();
        let (mut timing, host) = (Timing::of_samples(&busy)?, Timing::of_samples(&host)?);
        (timing.host, timing.host_spread) = (Some(host.mean), host.spread);
        Some(timing)
    };
    let mut means = Measurement::default();
    means.forward = timing(ActionKind::Forward);
    means.backward = timing(ActionKind::Backward);
    means.backward_input = timing(ActionKind::BackwardInput);
    means.backward_weight = timing(ActionKind::BackwardWeight);
    means
}
