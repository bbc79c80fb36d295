//! The embedding, the head with its loss, and multi-token prediction.

use debubble_sim::{Collective, Nanos};

use super::builder::{Builder, Module};
use super::step::run;
use super::{Kernel, Step, Transfer};
use crate::hardware::Access;
use crate::job::{CrossEntropy, Framework};

impl Builder<'_> {
    /// One GPU's rows of the vocabulary. Megatron pads them to a multiple of 128.
    fn vocabulary_rows(&self) -> u64 {
        self.share(self.model.vocabulary).next_multiple_of(if self.job.is_megatron() { 128 } else { 1 })
    }

    pub(super) fn embedding(&mut self) {
        let table = self.vocabulary_rows() * self.hidden();
        self.parameters.dense += table + u64::from(self.model.learned_positions) * self.hidden();
        let look_up = Kernel::memory("embedding", Access::Gather, 4 * self.job.local_tokens() * self.hidden());
        // The backward fills a whole table of gradients, which Megatron then adds to its sums.
        let summed = if self.job.is_megatron() { 2 + 2 * self.job.gradient_precision.bytes() } else { 0 };
        let gradient = Kernel::elementwise("embedding gradient", (2 + summed) * table);
        self.microbatch_stall();
        self.add(Module { forward: run([look_up]), backward: run([look_up, gradient]), kept: 0 });
        let collective = if self.job.sequence_parallel { Collective::ReduceScatter } else { Collective::AllReduce };
        self.add_transfer(self.tensor_collective(collective, self.hidden()), |_| ());
        self.largest_gradient = if self.job.is_megatron() { 2 * table } else { 0 };
    }

    pub(super) fn head(&mut self) {
        let (rows, values) = (self.vocabulary_rows(), self.residual_values());
        for _ in 0..=self.model.multi_token_heads {
            // Each multi-token head uses the same weights again.
            self.parameters.dense = 0;
            self.norm(values, self.hidden(), 4 * values);
            self.column_parallel("logits", self.hidden(), &[rows], false, 0);
            self.loss(self.job.local_tokens() * rows);
        }
        self.microbatch_stall();
        if self.model.tied_embeddings && self.job.pipeline_parallel == 1 {
            self.parameters.dense -= rows * self.hidden();
        }
    }

    /// The first stage waits for its batch, and the last for its labels and to report its loss.
    fn microbatch_stall(&mut self) {
        let forward = vec![Step::Sync(Nanos::from_seconds(self.constants.microbatch_stall_ms / 2e3))];
        self.add(Module { forward, ..Module::default() });
    }

    fn loss(&mut self, logits: u64) {
        // Bytes for each logit: moved by the forward, moved by the backward, kept, and held by the backward alone.
        let (forward, backward, kept, working) = match (self.job.framework, self.job.cross_entropy) {
            // Megatron's own kernels work in fp32, and were measured to take as long as so many bytes.
            (Framework::Megatron, CrossEntropy::Unfused) => (45, 16, 4, 2),
            (Framework::Megatron, CrossEntropy::Native) => (27, 14, 4, 2),
            // This one is counted from its source. It turns the logits into their gradient in place.
            (Framework::Megatron, CrossEntropy::Te) => (6, 4, 2, 0),
            (Framework::Torchtitan, _) if self.job.compile => (4, 4, 2, 2),
            // The logits are cast to fp32, and the softmax and the choice of the label are separate kernels.
            (Framework::Torchtitan, _) => (18, 22, 4, 8),
        };
        let kernel = |bytes| Kernel::memory("loss", Access::RowReduction, bytes * logits).launched(3.0);
        // The largest logit, the label's, and the sum of each row are summed over the ranks, in fp32.
        let sums = Transfer { share: 2.0, ..self.tensor_collective(Collective::AllReduce, 2) };
        let forward = [run([kernel(forward)]), sums.blocking()].concat();
        self.add(Module { forward, backward: run([kernel(backward)]), kept: kept * logits });
        self.largest_gradient = working * logits;
    }

    /// It joins the hidden state with the next token's embedding, and runs one more layer.
    pub(super) fn multi_token_module(&mut self) {
        let (values, hidden) = (self.residual_values(), self.hidden());
        self.norm(2 * values, 2 * hidden, 8 * values);
        self.column_parallel("multi-token input", 2 * hidden, &[self.share(hidden)], false, 0);
        self.layer(self.model.layers.last().copied().unwrap_or_default());
    }
}
