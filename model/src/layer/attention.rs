//! The attention block, and the exchanges of context parallelism.

use debubble_sim::Collective;
use debubble_sim::internal::LinkOp;

use super::builder::{Builder, Module};
use super::step::run;
use super::{Activity, Kernel, Step, Transfer};
use crate::architecture::{LatentAttention, Mask};
use crate::hardware::{self, Attention, Direction, Operator};
use crate::job::{ContextExchange, Ranks, RecomputeModule};

/// The values of each tensor of `shape`: queries, keys with values, and the output.
fn values(shape: Attention) -> [u64; 3] {
    let (queries, keys) =
        (shape.sequences * shape.queries * shape.heads, shape.sequences * shape.queries * shape.kv_heads);
    [queries * shape.qk_size, keys * (shape.qk_size + shape.v_size), queries * shape.v_size]
}

/// How many times longer cuDNN's forward and backward were measured to take with dropout, on an H100.
const DROPOUT_SLOWDOWN: [f64; 2] = [2.05, 1.22];

impl Builder<'_> {
    fn attention_kernel(&self, shape: Attention, direction: Direction) -> Kernel {
        let slowdown = DROPOUT_SLOWDOWN[usize::from(direction == Direction::Backward)];
        let kernel = Kernel::new("attention", Operator::Attention(shape, direction));
        if self.model.attention.dropout { kernel.times(slowdown) } else { kernel }
    }

    pub(super) fn attention_block(&mut self, mask: Mask) {
        let attention = self.model.attention;
        let tokens = u64::from(self.job.tokens / self.job.context_parallel);
        let shape = Attention {
            sequences: self.job.microbatch_size.into(),
            heads: self.share(attention.heads),
            kv_heads: self.share(attention.kv_heads),
            queries: tokens,
            keys: tokens + self.earlier_tokens,
            qk_size: attention.head_dim.into(),
            v_size: attention.value_dim().into(),
            mask: hardware::Mask::Causal,
        };
        match attention.latent {
            Some(latent) => self.latent_projections(latent, shape),
            None => self.projections(shape),
        }
        self.core_attention(shape, mask);
        self.row_parallel("attention output", shape.heads * shape.v_size, attention.output_bias, false);
    }

    fn projections(&mut self, shape: Attention) {
        let (attention, [queries, keys_and_values, _]) = (self.model.attention, values(shape));
        let all = queries + keys_and_values;
        let keys = self.share(attention.kv_heads * attention.head_dim);
        let kept = if attention.qk_norm || !attention.rotary { 2 * all } else { 0 };
        self.column_parallel(
            "QKV",
            self.hidden(),
            &[shape.heads * shape.qk_size, keys, keys],
            attention.qkv_bias,
            kept,
        );
        let rotated = queries + keys_and_values / 2;
        // torchtitan rotates in complex fp32, which its compiler cannot fuse.
        let bytes = match (self.job.is_megatron(), self.job.compile) {
            (true, _) => 4 * all,
            (false, true) => 20 * rotated,
            (false, false) => 32 * rotated,
        };
        let norm = 4 * rotated * u64::from(attention.qk_norm);
        if attention.rotary || attention.qk_norm {
            let kernel =
                |bytes| Kernel::elementwise("rotary positions", bytes).launched(if norm > 0 { 3.0 } else { 1.0 });
            self.add(Module::of_kernels(kernel(bytes + norm), kernel(bytes + 2 * norm), 2 * all));
        }
    }

    fn latent_projections(&mut self, latent: LatentAttention, shape: Attention) {
        let (own, hidden) = (self.job.own_tokens(), self.hidden());
        let (kv_rank, rotary) = (u64::from(latent.kv_rank), u64::from(latent.rotary_dim));
        let query_rank = latent.query_rank.map(u64::from);
        for (rank, extra) in query_rank.map(|rank| (rank, 0)).into_iter().chain([(kv_rank, rotary)]) {
            self.replicated("latent down", hidden, rank + extra, 2 * own * rank);
            self.norm(own * rank, rank, self.precision.bytes() * own * rank);
        }
        self.within(RecomputeModule::LatentUpProjection, |this| {
            this.column_parallel("query up", query_rank.unwrap_or(hidden), &[shape.heads * shape.qk_size], false, 0);
            this.column_parallel(
                "key-value up",
                kv_rank,
                &[shape.heads * (shape.qk_size - rotary + shape.v_size)],
                false,
                0,
            );
            let [queries, keys_and_values, _] = values(shape);
            let kernel = Kernel::elementwise("rotary positions", 4 * (queries + keys_and_values)).launched(3.0);
            // The backward sums the shared rotary key over the heads, and pads each slice of a gradient.
            this.add(Module::of_kernels(kernel, kernel.times(1.5), 2 * (queries + keys_and_values)));
        });
    }

    fn core_attention(&mut self, shape: Attention, mask: Mask) {
        let [forward, backward] =
            [Direction::Forward, Direction::Backward].map(|way| self.attention_pass(shape, mask, way));
        // The output, and an fp32 sum for each row of scores.
        let kept = 2 * values(shape)[2] + 4 * shape.sequences * shape.queries * shape.heads;
        let module = Module { forward, backward, kept };
        if self.recomputes_by_operator() {
            self.add_with(module, &[], kept);
        } else if self.job.recompute_modules.contains(&RecomputeModule::CoreAttention) {
            // The next product keeps the output anyway.
            let again = module.forward.clone();
            self.add_with(module, &again, kept);
        } else {
            self.add(module);
        }
    }

    /// `shape` has this rank's tokens.
    fn attention_pass(&self, shape: Attention, mask: Mask, direction: Direction) -> Vec<Step> {
        let (size, stride) = (self.job.context_parallel, self.job.tensor_parallel);
        let by_heads = match self.job.context_exchange {
            _ if size == 1 => 1,
            ContextExchange::AllGather => return self.gathered_attention(shape, mask, direction),
            ContextExchange::Ring => 1,
            ContextExchange::AllToAll => size,
            ContextExchange::Hierarchical => {
                let fits = |ranks: &u32| size.is_multiple_of(*ranks) && shape.kv_heads.is_multiple_of((*ranks).into());
                (1..=self.gpus_per_node / stride).rev().find(fits).unwrap_or(1)
            }
        };
        let ([queries, keys_and_values, outputs], ranks) = (values(shape), u64::from(by_heads));
        let exchange = |values: u64| {
            Transfer::new(Activity::ContextParallel, Collective::AllToAll, Ranks { size: by_heads, stride }, 2 * values)
                .blocking()
        };
        let (heads, kv_heads, tokens) = (shape.heads / ranks, shape.kv_heads / ranks, shape.queries * ranks);
        let shape = Attention { heads, kv_heads, queries: tokens, keys: shape.keys * ranks, ..shape };
        let middle = match size / by_heads {
            1 => run([self.attention_kernel(masked(shape, mask), direction)]),
            size => self.ring_attention(shape, Ranks { size, stride: stride * by_heads }, direction),
        };
        let mut steps = [exchange(queries + keys_and_values), middle, exchange(outputs)];
        if direction == Direction::Backward {
            steps.reverse();
        }
        steps.concat()
    }

    /// A rank holds an early and a late piece of the sequence. So after its own keys, each step of the ring is half
    /// of a full square. The next keys arrive meanwhile, and each step's result is merged into the sum.
    fn ring_attention(&self, shape: Attention, ranks: Ranks, direction: Direction) -> Vec<Step> {
        let [queries, keys_and_values, outputs] = values(shape);
        let (merged, copies) = match direction {
            Direction::Forward => (outputs, 1),
            Direction::Backward => (queries + keys_and_values, 2),
        };
        // Transformer Engine copies the first step's result and adds the others in bf16. PyTorch sums in fp32.
        let (first_bytes, later_bytes) = if self.job.is_megatron() { (4, 6) } else { (10, 10) };
        let hop = |copies: u64| Transfer {
            operation: LinkOp::Send,
            ..Transfer::new(Activity::ContextParallel, Collective::AllToAll, ranks, 2 * copies * keys_and_values)
        };
        let step = |shape, bytes: u64| {
            let attention = self.attention_kernel(shape, direction).times(self.constants.ring_slowdown);
            run([attention, Kernel::elementwise("merge", bytes * merged)])
        };
        let half = Attention { keys: shape.keys / 2, mask: hardware::Mask::Full, ..shape };
        let mut steps = hop(copies).beside(step(shape, first_bytes));
        (2..ranks.size).for_each(|_| steps.extend(hop(copies).beside(step(half, later_bytes))));
        steps.extend(step(half, later_bytes));
        if direction == Direction::Backward {
            // The gradients of the last keys return to their rank after all else.
            steps.extend(hop(1).blocking());
        }
        steps
    }

    /// Each of the rank's two pieces attends to all keys before it, which are half the sequence on average.
    fn gathered_attention(&self, shape: Attention, mask: Mask, direction: Direction) -> Vec<Step> {
        let ranks = Ranks { size: self.job.context_parallel, stride: self.job.tensor_parallel };
        let size = u64::from(ranks.size);
        let gather =
            Transfer::new(Activity::ContextParallel, Collective::AllGather, ranks, 2 * size * values(shape)[1]);
        let piece = shape.queries / 2;
        let mask = match mask {
            Mask::Chunk(chunk) => Mask::Window(chunk.div_ceil(2)),
            other => other,
        };
        let pieces = masked(Attention { queries: piece, keys: size * piece + piece / 2, ..shape }, mask);
        let returned = if direction == Direction::Backward { gather.reversed().blocking() } else { Vec::new() };
        [gather.blocking(), run([self.attention_kernel(pieces, direction).times(2.0)]), returned].concat()
    }
}

fn masked(shape: Attention, mask: Mask) -> Attention {
    match mask {
        Mask::Window(window) if u64::from(window) < shape.keys => {
            Attention { mask: hardware::Mask::Window(window.into()), ..shape }
        }
        Mask::Chunk(chunk) => {
            let chunks = shape.keys.div_ceil(chunk.into());
            Attention {
                sequences: shape.sequences * chunks,
                queries: shape.queries.div_ceil(chunks),
                keys: shape.keys.div_ceil(chunks),
                ..shape
            }
        }
        _ => shape,
    }
}
