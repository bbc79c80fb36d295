//! Training a small network with the program's own ops.

use debubble_sim::{Program, WorkerId};
use serde::{Deserialize, Serialize};

use super::ReplayError;
use super::work::Work;
use crate::cuda::Gpu;

/// How the network is trained.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrainSetup {}

/// The network after a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trained {}

impl Trained {
    pub(super) fn merged(self, _other: Self) -> Self {
        self
    }
}

#[derive(Default)]
pub(super) struct Stock {}

impl Stock {
    pub fn load(
        &mut self,
        _gpu: &Gpu,
        _setup: &TrainSetup,
        _program: &Program,
        _workers: &[WorkerId],
    ) -> Result<Box<dyn Work>, ReplayError> {
        Err(ReplayError::Unsuitable("training is not available".into()))
    }
}
