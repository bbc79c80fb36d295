//! What data, tensor and expert parallelism add to a pipeline's costs.

use std::borrow::Cow;
use std::sync::Arc;

use debubble_sim::Nanos;
use debubble_sim::internal::Symmetry;

use super::layer::Layer;
use super::replicas::{ExposedCollective, Replicas};
use super::{Costs, StageCosts};

#[doc(hidden)]
impl Costs {
    /// Stages that are the sums of these layers, with free messages.
    ///
    /// The stages may be changed afterwards. An action's time and activations fall on the layers in
    /// proportion to their own, and any further resident memory or update is not sharded.
    pub fn from_layers(stages: Vec<Vec<Layer>>) -> Self {
        let sums = stages.iter().map(|layers| StageCosts::of_layers(layers)).collect();
        Self { layers: stages, ..Self::new(sums) }
    }

    /// Sets the copies of each worker.
    #[must_use]
    pub fn with_replicas(self, replicas: Replicas) -> Self {
        Self { replicas, ..self }
    }

    /// Has its programs folded, so that they hold only these replicas. `None` gives all.
    #[must_use]
    pub fn with_symmetry(self, symmetry: Option<Arc<Symmetry>>) -> Self {
        Self { symmetry, ..self }
    }

    /// Sets the time of a message after each stage but the last.
    #[must_use]
    pub fn with_transfer_times(self, transfer_by_boundary: Vec<Nanos>) -> Self {
        Self { transfer_by_boundary, ..self }
    }

    /// Sets the collectives inside the actions of each stage.
    #[must_use]
    pub fn with_exposed(self, exposed: Vec<Vec<ExposedCollective>>) -> Self {
        Self { exposed, ..self }
    }

    /// How many copies of the pipeline there are.
    pub fn replicas(&self) -> u32 {
        self.replicas.count
    }

    /// How many of them its programs hold.
    pub fn simulated_replicas(&self) -> u32 {
        self.symmetry.as_ref().map_or(self.replicas(), |symmetry| symmetry.simulated())
    }

    pub(crate) fn symmetry(&self) -> Option<&Arc<Symmetry>> {
        self.symmetry.as_ref()
    }

    pub(crate) fn replica_groups(&self) -> &Replicas {
        &self.replicas
    }

    #[inline]
    pub(crate) fn has_exposed(&self) -> bool {
        !self.exposed.is_empty()
    }

    pub(crate) fn exposed(&self, stage: u32) -> &[ExposedCollective] {
        self.exposed.get(stage as usize).map_or(&[], Vec::as_slice)
    }

    /// There is at least one.
    pub(crate) fn layers_of(&self, stage: u32) -> Cow<'_, [Layer]> {
        match self.layers.get(stage as usize) {
            Some(layers) if !layers.is_empty() => layers.into(),
            _ => Layer::equal_parts(&self.stages[stage as usize]).into(),
        }
    }
}
