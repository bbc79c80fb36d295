//! Gathering weights, and giving them back.

use debubble_sim::internal::Payload;
use debubble_sim::{ActionKind, Bytes, Memory, Nanos, Op};

use super::{Replica, Weights, Written, in_order, total};
use crate::lower::data_parallel::buckets::Kind;
use crate::lower::data_parallel::plan::PlannedCollective;
use crate::lower::options::Sharding;
use crate::lower::streams::{COMPUTE, Streams};
use crate::pipeline::Step;

impl Replica<'_> {
    /// Queues the sharded layers in the order in which an action of this kind uses them.
    pub(super) fn queue_gathers(&mut self, stage: usize, kind: ActionKind) {
        let (plan, state) = (&self.plan.stages[stage], &mut self.stages[stage]);
        for layer in in_order(plan.layer_count(), kind) {
            if state.weights[layer as usize] == Weights::Sharded && !plan.gathers[layer as usize].is_empty() {
                state.weights[layer as usize] = Weights::Queued;
                state.pending += 1;
                state.awaits_first_gather = true;
                self.queued.push_back((stage, layer));
            }
        }
    }

    /// Starts queued gathers until so many layers are in flight.
    pub(super) fn start_gathers(&mut self, out: &mut Streams<'_>, in_flight: u32) -> Written {
        while self.in_flight < in_flight
            && let Some((stage, layer)) = self.queued.pop_front()
        {
            let (plan, state) = (&self.plan.stages[stage], &mut self.stages[stage]);
            let mut streams = [None; 2];
            for gather in &plan.gathers[layer as usize] {
                let carried = match self.plan.job.lowering.labels_layers_as_stages {
                    _ if gather.kind == Kind::Experts => None,
                    true => Some(layer),
                    false => std::mem::take(&mut state.awaits_first_gather).then_some(plan.stage),
                };
                let gather =
                    PlannedCollective { carries: carried.map(|stage| Payload::weights(stage..=stage)), ..*gather };
                let taken = if self.options.sharding == Sharding::Full { gather.bytes } else { Bytes(0) };
                streams[gather.kind as usize] = Some(self.ops.launch(out, plan, gather, taken, self.microbatch)?);
            }
            state.weights[layer as usize] = Weights::Gathering(streams.map(|stream| Some(out.record(stream?))));
            self.in_flight += 1;
        }
        Ok(())
    }

    /// Holds compute for a layer's weights. A gather starts no sooner than its turn to prefetch, which bounds memory.
    pub(super) fn await_weights(&mut self, out: &mut Streams<'_>, stage: usize, layer: u32) -> Written {
        while self.stages[stage].weights[layer as usize] == Weights::Queued {
            self.start_gathers(out, self.in_flight + 1)?;
        }
        if let Weights::Gathering(events) = self.stages[stage].weights[layer as usize] {
            self.start_gathers(out, self.options.prefetch.saturating_add(1))?;
            events.into_iter().flatten().for_each(|event| out.wait(COMPUTE, event));
            self.stages[stage].weights[layer as usize] = Weights::Whole;
            self.stages[stage].pending -= 1;
            self.in_flight -= 1;
        }
        Ok(())
    }

    pub(super) fn await_all_weights(&mut self, out: &mut Streams<'_>, stage: usize) -> Written {
        let layers = if self.stages[stage].pending > 0 { self.plan.stages[stage].layer_count() } else { 0 };
        (0..layers).try_for_each(|layer| self.await_weights(out, stage, layer))
    }

    pub(super) fn reshard(&mut self, out: &mut Streams<'_>, stage: usize) -> Written {
        self.await_all_weights(out, stage)?;
        let (plan, state) = (&self.plan.stages[stage], &mut self.stages[stage]);
        if state.weights.contains(&Weights::Whole) {
            state.weights.fill(Weights::Sharded);
            let weights = plan.gathers.iter().map(|layer| total(layer)).sum();
            let op = Op::compute(Nanos::ZERO).name(Step::Reshard(plan.stage).to_string());
            out.worker.push(op.frees(Memory { weights, ..Memory::default() }))?;
        }
        Ok(())
    }
}
