//! What training left on the workers, and how near that is to the reference.

use debubble_sim::{Bytes, Program, WorkerId};
use serde::{Deserialize, Serialize};

use super::census::Census;
use super::{TrainSetup, network, reference};
use crate::ReplayError;

/// The network after a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trained {
    pub(super) steps: u32,
    /// In rising order.
    pub(super) workers: Vec<TrainedWorker>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TrainedWorker {
    pub worker: u32,
    pub peak_activation_bytes: u64,
    pub pieces: Vec<Piece>,
}

/// What one worker holds of a stage's parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Piece {
    pub stage: u32,
    pub first: usize,
    /// Not floats, since JSON has no NaN.
    pub bits: Vec<u32>,
}

/// The parameters of every worker against those of one device that ran the batch alone. A distance is
/// the norm of a difference, as a share of the norm of that stage's reference.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Accuracy {
    /// The largest distance from the reference, over all workers and stages. A NaN counts as infinite.
    pub error: f64,
    /// The worker that has it.
    pub worker: WorkerId,
    /// The stage that has it.
    pub stage: u32,
    /// The least distance by which the reference moved a stage: about the error of not training at all.
    pub movement: f64,
}

impl Trained {
    /// How many steps it has been trained for.
    pub fn steps(&self) -> u32 {
        self.steps
    }

    /// For each worker, the most activation memory that its allocator held.
    pub fn peak_activations(&self) -> impl Iterator<Item = Bytes> {
        self.workers.iter().map(|worker| Bytes(worker.peak_activation_bytes))
    }

    /// Trains the reference, and compares. `program` and `setup` must be those that were run.
    pub fn accuracy(&self, program: &Program, setup: &TrainSetup) -> Result<Accuracy, ReplayError> {
        if !self.workers.iter().map(|worker| WorkerId(worker.worker)).eq(program.workers()) {
            return Err(ReplayError::Unsuitable("not every worker reported its parameters".into()));
        }
        let reference = reference::train(Census::take(program)?.network, setup, self.steps);
        let moved = |stage: u32| distance(network::first_parameters(stage), &reference[stage as usize], 0);
        let trained_stages = (0..reference.len() as u32).filter(|stage| setup.trains(*stage));
        let movement = trained_stages.map(moved).reduce(f64::min).unwrap_or(0.0);
        let mut worst = Accuracy { error: 0.0, worker: WorkerId(0), stage: 0, movement };
        for worker in &self.workers {
            for Piece { stage, first, bits } in &worker.pieces {
                let error = distance(bits.iter().copied().map(f32::from_bits), &reference[*stage as usize], *first);
                if error > worst.error {
                    worst = Accuracy { error, worker: WorkerId(worker.worker), stage: *stage, movement };
                }
            }
        }
        Ok(worst)
    }

    pub(in crate::replay) fn merged(mut self, other: Self) -> Self {
        self.workers.extend(other.workers);
        self.workers.sort_by_key(|worker| worker.worker);
        self
    }
}

/// `values` stand for the stage's parameters from the `first` onwards.
fn distance(values: impl Iterator<Item = f32>, stage: &[f64], first: usize) -> f64 {
    let squares: f64 = values.zip(&stage[first..]).map(|(value, exact)| (f64::from(value) - exact).powi(2)).sum();
    let distance = (squares / stage.iter().map(|exact| exact * exact).sum::<f64>()).sqrt();
    if distance.is_nan() { f64::INFINITY } else { distance }
}
