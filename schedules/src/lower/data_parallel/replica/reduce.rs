//! Reducing gradients.

use debubble_sim::Bytes;

use super::{Replica, Written};
use crate::lower::streams::{COMPUTE, Streams};

impl Replica<'_> {
    /// Starts the reductions that the backwards of `layer` and of those after it have completed.
    pub(super) fn reduce_down_to(&mut self, out: &mut Streams<'_>, stage: usize, layer: u32) -> Written {
        let (plan, state) = (&self.plan.stages[stage], &mut self.stages[stage]);
        let unreduced = &plan.reductions[layer as usize..(plan.layer_count() - state.reduced_layers) as usize];
        for reduction in unreduced.iter().rev().flatten() {
            let freed = if state.has_whole_gradients { reduction.bytes } else { Bytes(0) };
            state.reducing[reduction.kind as usize].0 =
                Some(self.ops.launch(out, plan, *reduction, freed, self.microbatch)?);
        }
        state.reduced_layers = plan.layer_count() - layer;
        Ok(())
    }

    pub(super) fn reduce_the_rest(&mut self, out: &mut Streams<'_>, stage: usize) -> Written {
        self.reduce_down_to(out, stage, 0)?;
        let state = &mut self.stages[stage];
        (state.reduced_layers, state.has_whole_gradients) = (0, false);
        for (stream, event) in &mut state.reducing {
            if let Some(earlier) = stream.take().and_then(|stream| event.replace(out.record(stream))) {
                out.discard(earlier);
            }
        }
        Ok(())
    }

    pub(super) fn await_reductions(&mut self, out: &mut Streams<'_>, stage: usize) {
        let events = self.stages[stage].reducing.iter_mut().filter_map(|(_, event)| event.take());
        events.for_each(|event| out.wait(COMPUTE, event));
    }
}
