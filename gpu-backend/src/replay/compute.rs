//! Choosing and loading what compute ops run.

use debubble_sim::{Program, WorkerId};
use serde::{Deserialize, Serialize};

use super::error::ReplayError;
use super::layers::{LayerCache, LayerSetup};
use super::train::{TrainSetup, TrainingCache};
use super::work::{Timed, Work};
use crate::cuda::Gpu;

/// What a compute op runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Compute {
    /// A kernel that only takes the op's time.
    #[default]
    Timed,
    /// Transformer layers. The ops' own times are ignored.
    Layers(LayerSetup),
    /// A small network that is really trained, one step in each run.
    Train(TrainSetup),
}

/// One GPU, with the layers and kernels that are slow to build and are kept from program to program.
pub(super) struct WorkLoader {
    pub gpu: Gpu,
    layers: LayerCache,
    train: TrainingCache,
}

impl WorkLoader {
    pub fn new(gpu: Gpu) -> Self {
        Self { gpu, layers: LayerCache::default(), train: TrainingCache::default() }
    }

    /// Prepares all that `workers` need for `program`. They are the workers that this process runs.
    pub fn load(
        &mut self,
        compute: &Compute,
        program: &Program,
        workers: &[WorkerId],
    ) -> Result<Box<dyn Work>, ReplayError> {
        match compute {
            Compute::Timed => Ok(Box::new(Timed)),
            Compute::Layers(setup) => self.layers.load(&self.gpu, setup, program, workers),
            Compute::Train(setup) => self.train.load(&self.gpu, setup, program, workers),
        }
    }
}
