//! Activation recomputation, as a pass over the costs.

use crate::{Costs, StageCosts};

impl Costs {
    /// The costs when a forward keeps only each layer's input, a message's worth, and the backward
    /// runs it again layer by layer. What W needs is still kept from I until W. A pair
    /// with a time of its own gains the forward of its own stage.
    #[must_use]
    pub fn with_recomputation(mut self) -> Self {
        let input = self.message;
        self.map_stages(|stage| {
            let layers = u64::from(stage.layers.max(1));
            StageCosts {
                backward: stage.backward + stage.forward,
                backward_input: stage.backward_input + stage.forward,
                pair: stage.pair.map(|pair| pair + stage.forward),
                activation: stage.activation.min(input * layers),
                recomputed: stage.activation / layers - input,
                ..stage
            }
        });
        self
    }
}
