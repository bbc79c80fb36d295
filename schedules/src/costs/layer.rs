//! The layers of a stage, which data parallelism gathers and reduces one by one.

use debubble_sim::{Bytes, Memory, Nanos};

use super::StageCosts;

/// One layer of a model, and its costs for one microbatch. Sizes are those before any sharding among replicas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layer {
    /// What its ops are called.
    pub name: String,
    /// The size of all its parameters, as they are gathered.
    pub weights: Bytes,
    /// The size of each parameter's gradient, in the order of their definition.
    pub gradients: Vec<Bytes>,
    /// The forward pass.
    pub forward: Nanos,
    /// The backward pass. All of the layer's gradients appear at its end.
    pub backward: Nanos,
    /// The optimizer, for all of its parameters.
    pub update: Nanos,
    /// Taken when the forward starts, and freed when the backward ends.
    pub activation: Bytes,
    /// The optimizer's state.
    pub optimizer_state: Bytes,
    /// Its routed experts, which are not counted above. They have their own group of replicas.
    pub experts: Parameters,
}

/// Parameters that one group of replicas has in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parameters {
    /// Their size, as they are gathered.
    pub weights: Bytes,
    /// The size of their gradients, as they are reduced.
    pub gradients: Bytes,
    /// The optimizer's state.
    pub optimizer_state: Bytes,
    /// The optimizer's time.
    pub update: Nanos,
}

impl Parameters {
    pub(crate) fn memory(self) -> Memory {
        Memory {
            weights: self.weights,
            gradients: self.gradients,
            optimizer: self.optimizer_state,
            ..Memory::default()
        }
    }
}

impl Layer {
    /// A layer with these times and parameters, whose gradients have the same sizes, and which costs nothing else.
    pub fn new(name: impl Into<String>, parameters: Vec<Bytes>, forward: Nanos, backward: Nanos) -> Self {
        let weights = parameters.iter().copied().sum();
        Self { name: name.into(), weights, gradients: parameters, forward, backward, ..Self::default() }
    }

    /// A stage's layers, taken to be alike, with one tensor each. One that has no weights is not worth splitting.
    pub(super) fn equal_parts(stage: &StageCosts) -> Vec<Self> {
        let Memory { weights, gradients, optimizer, .. } = stage.resident;
        let count = if weights + gradients == Bytes(0) { 1 } else { u64::from(stage.layers.max(1)) };
        let layer = |index| {
            let part = |whole: u64| whole / count + u64::from(index < whole % count);
            Self {
                weights: Bytes(part(weights.0)),
                gradients: vec![Bytes(part(gradients.0))],
                forward: Nanos(part(stage.forward.0)),
                backward: Nanos(part(stage.backward.0)),
                update: Nanos(part(stage.update.0)),
                activation: Bytes(part(stage.activation.0)),
                optimizer_state: Bytes(part(optimizer.0)),
                ..Self::default()
            }
        };
        (0..count).map(layer).collect()
    }

    /// Makes more of the model a part of this layer, and of its last tensor.
    pub(super) fn add(&mut self, more: &StageCosts) {
        let gradients = self.gradients.pop().unwrap_or_default();
        self.gradients.push(gradients + more.resident.gradients);
        self.weights += more.resident.weights;
        self.optimizer_state += more.resident.optimizer;
        self.forward += more.forward;
        self.backward += more.backward;
        self.update += more.update;
        self.activation += more.activation;
    }

    /// Its parameters without the experts.
    pub(crate) fn dense(&self) -> Parameters {
        let gradients = self.gradients.iter().copied().sum();
        Parameters { weights: self.weights, gradients, optimizer_state: self.optimizer_state, update: self.update }
    }
}

impl StageCosts {
    /// The sum of some layers. I and W are each half of B.
    pub(super) fn of_layers(layers: &[Layer]) -> Self {
        let backward: Nanos = layers.iter().map(|layer| layer.backward).sum();
        let activation = layers.iter().map(|layer| layer.activation).sum();
        let parameters = || layers.iter().flat_map(|layer| [layer.dense(), layer.experts]);
        Self {
            update: parameters().map(|parameters| parameters.update).sum(),
            activation,
            kept_for_weight: activation,
            resident: parameters().fold(Memory::default(), |sum, parameters| sum + parameters.memory()),
            layers: layers.len() as u32,
            ..Self::new(layers.iter().map(|layer| layer.forward).sum(), backward - backward / 2, backward / 2)
        }
    }
}
