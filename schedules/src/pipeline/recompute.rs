//! Activation recomputation, as a pass over the costs.

use crate::Costs;

impl Costs {
    /// The costs when a forward keeps only its input, and the backward runs it again.
    #[must_use]
    pub fn with_recomputation(mut self) -> Self {
        for stage in &mut self.stages {
            stage.backward += stage.forward;
            stage.backward_input += stage.forward;
        }
        self
    }
}

/// Stands in until the costs know of replicas.
pub trait OneReplica {
    /// One.
    fn replicas(&self) -> u32 {
        1
    }
    /// Nothing.
    fn replica_time(
        &self,
        _: debubble_sim::Collective,
        _: debubble_sim::Bytes,
        _: debubble_sim::WorkerId,
    ) -> debubble_sim::Nanos {
        debubble_sim::Nanos::ZERO
    }
}
impl OneReplica for Costs {}
