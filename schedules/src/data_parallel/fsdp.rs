//! Fully sharded data parallelism: a layer's weights are gathered for each use, and its gradients scattered.
//!
//! ```text
//! compute            F0 F1 F2    B2    B1    B0    update
//! all-gather      g0 g1 g2    g2 g1    g0
//! reduce-scatter                    s2    s1    s0
//! ```
//!
//! Both collectives share a communicator, so they take turns on the link in the order of issue.

use debubble_sim::internal::Payload;
use debubble_sim::{Bytes, Collective, Memory, Op, Program, ProgramBuilder};

use super::script::{Script, check_size};
use super::{DataParallelError, Layer, layers};

const GATHER: &str = "all-gather";
const SCATTER: &str = "reduce-scatter";

/// When a layer's gathered weights are given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reshard {
    /// After each use, so that the backward gathers them again. This is ZeRO stage 3.
    AfterForward,
    /// After the backward, so that the whole model is held between the passes.
    AfterBackward,
}

/// Data parallelism with sharded weights, gradients and optimizer state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fsdp {
    /// How many shards there are.
    pub workers: u32,
    /// How many microbatches accumulate their gradients. Each one gathers and scatters.
    pub microbatches: u32,
    /// How many layers ahead of the one that computes are gathered.
    pub prefetch: u32,
    /// When gathered weights are given back.
    pub reshard: Reshard,
}

impl Fsdp {
    /// PyTorch's defaults: one microbatch, one layer of prefetch, and resharding after the forward.
    pub fn new(workers: u32) -> Self {
        Self { workers, microbatches: 1, prefetch: 1, reshard: Reshard::AfterForward }
    }

    /// One training step of a model.
    pub fn to_program(&self, layers: &[Layer]) -> Result<Program, DataParallelError> {
        const OPS_PER_LAYER: u64 = 15;
        let builder = ProgramBuilder::new(self.workers as usize)?;
        check_size(&[self.workers.into(), self.microbatches.into(), layers.len() as u64, OPS_PER_LAYER])?;
        let forward_order: Vec<usize> = (0..layers.len()).collect();
        let backward_order: Vec<usize> = (0..layers.len()).rev().collect();

        let mut script = Script::default();
        for microbatch in 0..self.microbatches {
            let mut pass = Pass { fsdp: self, layers, microbatch, script: &mut script };
            pass.gathering(&forward_order, Pass::forward);
            match self.reshard {
                Reshard::AfterForward => pass.gathering(&backward_order, Pass::backward),
                Reshard::AfterBackward => backward_order.iter().for_each(|index| pass.backward(*index)),
            }
        }
        if let Some(update) = layers::update_op(layers, self.workers) {
            script.follow("compute", SCATTER);
            script.once(update);
        }
        script.run_on(builder, self.workers, layers::resident(layers, self.workers))
    }
}

/// Writes the ops of one microbatch.
struct Pass<'a> {
    fsdp: &'a Fsdp,
    layers: &'a [Layer],
    microbatch: u32,
    script: &'a mut Script,
}

impl Pass<'_> {
    /// Computes the layers in `order`. A gather starts no sooner than its turn to prefetch, which bounds memory.
    fn gathering(&mut self, order: &[usize], compute: fn(&mut Self, usize)) {
        let gathered: Vec<usize> = order.iter().copied().filter(|index| self.is_sharded(*index)).collect();
        let (mut issued, mut used) = (0, 0);
        for &index in order {
            let wanted = gathered.len().min(used + 1 + self.fsdp.prefetch as usize);
            if self.is_sharded(index) {
                gathered[issued..wanted].iter().for_each(|next| self.gather(*next));
                (issued, used) = (wanted, used + 1);
                self.script.wait("compute", &format!("layer {index} gathered"));
            }
            compute(self, index);
        }
    }

    fn is_sharded(&self, index: usize) -> bool {
        self.fsdp.workers > 1 && self.layers[index].weights > Bytes(0)
    }

    /// The whole weights of a layer, and its whole gradients, which are held beside their shards.
    fn unsharded(&self, index: usize) -> (Memory, Memory) {
        let (layer, none) = (&self.layers[index], Memory::default());
        if self.is_sharded(index) {
            (Memory { weights: layer.weights, ..none }, Memory { gradients: layer.all_gradients(), ..none })
        } else {
            (none, none)
        }
    }

    fn collective(&self, collective: Collective, stream: &str, index: usize, buffer: Memory) -> Op {
        let payload = if collective == Collective::AllGather { Payload::weights } else { Payload::gradients };
        let op = Op::collective(collective, buffer.total().0).carries(payload(index as u32..=index as u32));
        op.name(format!("{} {stream} ", self.layers[index].name)).on(stream)
    }

    fn gather(&mut self, index: usize) {
        let (weights, _) = self.unsharded(index);
        let op = self.collective(Collective::AllGather, GATHER, index, weights).allocates(weights);
        self.script.follow(GATHER, "compute");
        self.script.numbered(op, self.microbatch);
        self.script.record(GATHER, &format!("layer {index} gathered"));
    }

    fn forward(&mut self, index: usize) {
        let op = self.layers[index].forward_op(index);
        let op = if self.fsdp.reshard == Reshard::AfterForward { op.frees(self.unsharded(index).0) } else { op };
        self.script.numbered(op, self.microbatch);
    }

    fn backward(&mut self, index: usize) {
        let (weights, gradients) = self.unsharded(index);
        self.script
            .numbered(self.layers[index].backward_op(index).allocates(gradients).frees(weights), self.microbatch);
        if self.is_sharded(index) {
            let op = self.collective(Collective::ReduceScatter, SCATTER, index, gradients).frees(gradients);
            self.script.follow(SCATTER, "compute");
            self.script.numbered(op, self.microbatch);
        }
    }
}
