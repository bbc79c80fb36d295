//! Activation recomputation, as a pass over the costs.

use std::borrow::Cow;

use debubble_sim::Nanos;

use super::{Costs, StageCosts};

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
        Self { recomputes: true, ..self }
    }

    /// The costs in PyTorch's runtime, where W runs a checkpointed forward yet again. It does so once for each
    /// group of a layer's parameters, so once is the least. On stage 0, I does nothing and W is the whole backward.
    pub(crate) fn in_pytorch(&self) -> Cow<'_, Self> {
        if !self.recomputes {
            return Cow::Borrowed(self);
        }
        let mut costs = Self { recomputes: false, ..self.clone() };
        costs.map_numbered_stages(|number, stage| match number {
            0 => StageCosts { backward_input: Nanos::ZERO, backward_weight: stage.backward, ..stage },
            _ => StageCosts { backward_weight: stage.backward_weight + stage.forward, ..stage },
        });
        Cow::Owned(costs)
    }
}
