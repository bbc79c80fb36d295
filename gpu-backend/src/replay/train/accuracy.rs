//! How near the trained parameters are to the reference.

use debubble_sim::{Program, WorkerId};

use super::setup::TrainSetup;
use super::shape::TrainingShape;
use super::{network, reference};
use crate::replay::error::ReplayError;
use crate::replay::readings::{ParameterSlice, Trained};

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
    /// Trains the reference, and compares. `program` and `setup` must be those that were run.
    pub fn accuracy(&self, program: &Program, setup: &TrainSetup) -> Result<Accuracy, ReplayError> {
        if !self.workers.iter().map(|worker| WorkerId(worker.worker)).eq(program.workers()) {
            return Err(ReplayError::Invalid("not every worker reported its parameters".into()));
        }
        let reference = reference::train(TrainingShape::of(program)?.network, setup, self.steps);
        let moved = |stage: u32| distance(network::first_parameters(stage), &reference[stage as usize], 0);
        let trained_stages = (0..reference.len() as u32).filter(|stage| setup.trains(*stage));
        let movement = trained_stages.map(moved).reduce(f64::min).unwrap_or(0.0);
        let mut worst = Accuracy { error: 0.0, worker: WorkerId(0), stage: 0, movement };
        for worker in &self.workers {
            for ParameterSlice { stage, first, bits } in &worker.slices {
                let values = bits.iter().copied().map(f32::from_bits);
                let error =
                    reference.get(*stage as usize).map_or(f64::INFINITY, |exact| distance(values, exact, *first));
                if error > worst.error {
                    worst = Accuracy { error, worker: WorkerId(worker.worker), stage: *stage, movement };
                }
            }
        }
        Ok(worst)
    }
}

/// `values` are the stage's parameters from the `first` onwards.
fn distance(values: impl Iterator<Item = f32>, stage: &[f64], first: usize) -> f64 {
    let squares: f64 =
        values.zip(stage.iter().skip(first)).map(|(value, exact)| (f64::from(value) - exact).powi(2)).sum();
    let distance = (squares / stage.iter().map(|exact| exact * exact).sum::<f64>()).sqrt();
    if distance.is_nan() { f64::INFINITY } else { distance }
}
