//! What a run reports besides its times.

use debubble_sim::Bytes;
use serde::{Deserialize, Serialize};

/// A mean below this share of the GPU's top clock is more than an error of measurement.
const THROTTLED_SHARE: f64 = 0.99;

/// What a run reports besides its times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Readings {
    /// With [`Compute::Train`](crate::Compute::Train).
    pub trained: Option<Trained>,
    /// With [`Compute::Layers`](crate::Compute::Layers).
    pub sm_clock: Option<SmClock>,
}

impl Readings {
    /// Adds the readings of another process. The slower clock counts.
    pub(super) fn merge(&mut self, other: Self) {
        self.trained = [self.trained.take(), other.trained].into_iter().flatten().reduce(Trained::merged);
        self.sm_clock = [self.sm_clock, other.sm_clock].into_iter().flatten().min_by_key(|clock| clock.mean_mhz);
    }
}

/// How fast the SMs ran during a replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SmClock {
    /// Over samples taken as compute ops were issued.
    pub mean_mhz: u32,
    /// The GPU's highest clock.
    pub top_mhz: u32,
}

impl SmClock {
    /// Whether the GPU ran below its top clock, so that times depend on its load.
    pub fn is_throttled(self) -> bool {
        f64::from(self.mean_mhz) < THROTTLED_SHARE * f64::from(self.top_mhz)
    }
}

/// The trained network after a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trained {
    pub(super) steps: u32,
    /// Sorted by worker.
    pub(super) workers: Vec<TrainedWorker>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TrainedWorker {
    pub worker: u32,
    pub peak_activation_bytes: u64,
    pub slices: Vec<ParameterSlice>,
}

/// The part of a stage's parameters that one worker has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ParameterSlice {
    pub stage: u32,
    pub first: usize,
    /// Not floats, since JSON has no NaN.
    pub bits: Vec<u32>,
}

impl Trained {
    /// How many steps it has been trained for.
    pub fn steps(&self) -> u32 {
        self.steps
    }

    /// For each worker, the peak of activation memory in its allocator.
    pub fn peak_activations(&self) -> impl Iterator<Item = Bytes> {
        self.workers.iter().map(|worker| Bytes(worker.peak_activation_bytes))
    }

    fn merged(mut self, other: Self) -> Self {
        self.workers.extend(other.workers);
        self.workers.sort_by_key(|worker| worker.worker);
        self
    }
}
