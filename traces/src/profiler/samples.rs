//! From the times of single actions to each stage's means.

use std::collections::BTreeMap;

use debubble_model::{MeasuredTime, Measurement, StageMeasurements};
use debubble_sim::{Action, ActionKind, Nanos};

use super::error::TraceError;
use super::trace::Range;

#[derive(Default)]
pub(super) struct Samples {
    stages: BTreeMap<u32, Stage>,
}

#[derive(Default)]
struct Stage {
    samples: Vec<Sample>,
    updates: Vec<Nanos>,
}

struct Sample {
    microbatch: u32,
    kind: ActionKind,
    busy: Nanos,
    host: Nanos,
}

impl Samples {
    pub(super) fn add(&mut self, action: Action, range: &Range) {
        let stage = self.stages.entry(action.stage).or_default();
        stage.samples.push(Sample {
            microbatch: action.microbatch,
            kind: action.kind,
            busy: range.busy,
            host: range.host,
        });
    }

    pub(super) fn add_update(&mut self, stage: u32, time: Nanos) {
        self.stages.entry(stage).or_default().updates.push(time);
    }

    /// Every stage up to `last`, each of which must have a forward.
    pub(super) fn into_stages(mut self, last: Option<u32>) -> Result<Vec<StageMeasurements>, TraceError> {
        let last = last.max(self.stages.keys().next_back().copied()).unwrap_or(0);
        let measure = |stage| {
            let measured = self.stages.remove(&stage).map(Stage::measure);
            measured.filter(|measured| measured.costs.forward.is_some()).ok_or(TraceError::MissingStage(stage))
        };
        (0..=last).map(measure).collect()
    }
}

impl Stage {
    fn measure(mut self) -> StageMeasurements {
        self.samples.sort_by_key(|sample| sample.microbatch);
        let microbatches = self.samples.chunk_by(|one, other| one.microbatch == other.microbatch);
        let mut stage = StageMeasurements::default();
        stage.costs = means(&self.samples);
        stage.costs.update = MeasuredTime::of_samples(&self.updates);
        if microbatches.clone().zip(0..).all(|(samples, number)| samples[0].microbatch == number) {
            stage.microbatches.reserve_exact(microbatches.clone().count());
            stage.microbatches.extend(microbatches.map(means));
        }
        stage
    }
}

fn means(samples: &[Sample]) -> Measurement {
    let timing = |wanted: ActionKind| {
        let own = samples.iter().filter(|sample| sample.kind == wanted);
        let (busy, host): (Vec<Nanos>, Vec<Nanos>) = own.map(|sample| (sample.busy, sample.host)).unzip();
        let (mut timing, host) = (MeasuredTime::of_samples(&busy)?, MeasuredTime::of_samples(&host)?);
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
