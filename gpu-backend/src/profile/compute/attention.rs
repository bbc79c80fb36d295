//! Fused attention, forward and backward, with grouped heads and a key-value context.
//!
//! Rows run through the batch first and then along the sequence, so the context is simply the
//! first rows, and cuDNN reads queries, keys and values where the projection wrote them:
//!
//! ```text
//!             queries      keys    values
//! context   | (unused)   | k k   | v v   |
//! tokens    | q q q q    | k k   | v v   |
//! ```

use std::sync::Arc;
use std::thread;

use debubble_model::hardware::Mask;

use super::attention_graphs::Addresses;
use super::cudnn::{Cudnn, Engine, Plan};
use super::{ComputeStream, Matrix, Result, View};

/// The most shapes that are compiled at once. Each takes about a second, and some memory.
const MOST_COMPILERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AttentionShape {
    pub batch: usize,
    pub tokens: usize,
    pub context: usize,
    pub heads: usize,
    pub kv_heads: usize,
    /// Of a query or key.
    pub head_size: usize,
    pub value_size: usize,
    pub mask: Mask,
}

/// Attention, with the memory that its plans are bound to.
pub(crate) struct Attention {
    forward: Plan,
    backward: Plan,
    memory: Memory,
}

struct Memory {
    shape: AttentionShape,
    qkv: Matrix,
    d_qkv: Matrix,
    output: Matrix,
    d_output: Matrix,
    /// For each query, the logarithm of its softmax's denominator.
    stats: Matrix<f32>,
    /// Scratch: for each query, the dot product of its output and that output's gradient.
    row_dots: Matrix<f32>,
    /// Scratch: the queries' gradient while it is being summed.
    d_query_sums: Matrix<f32>,
}

impl AttentionShape {
    pub fn qkv_width(&self) -> usize {
        (self.heads + self.kv_heads) * self.head_size + self.kv_heads * self.value_size
    }
}

impl Attention {
    pub fn new(compute: &ComputeStream, shape: AttentionShape) -> Result<Self> {
        let (rows, all_rows) = (shape.batch * shape.tokens, shape.batch * (shape.context + shape.tokens));
        let width = shape.heads * shape.value_size;
        let memory = Memory {
            shape,
            qkv: compute.random(all_rows, shape.qkv_width())?,
            d_qkv: compute.zeros(all_rows, shape.qkv_width())?,
            output: compute.zeros(rows, width)?,
            d_output: compute.zeros(rows, width)?,
            stats: compute.zeros(rows, shape.heads)?,
            row_dots: compute.zeros(rows, shape.heads)?,
            d_query_sums: compute.zeros(rows, shape.heads * shape.head_size)?,
        };
        let compiled = compute.compiled.borrow_mut().remove(&shape);
        let [forward, backward] = compiled.unwrap_or_else(|| compile(&compute.cudnn, shape))?;
        let (addresses, lowest) = (memory.addresses(), compute.cudnn.masked_score());
        // SAFETY: the engines are those of this shape, and so is `memory`, which is kept beside the plans.
        let (forward, backward) = unsafe {
            (Plan::new(forward, &addresses.forward(lowest))?, Plan::new(backward, &addresses.backward(lowest))?)
        };
        Ok(Self { forward, backward, memory })
    }

    /// From `qkv` to `output`.
    pub fn forward(&self) -> Result<()> {
        self.forward.run()
    }

    /// From `d_output` to `d_qkv`. The context's keys and values get their gradients too.
    pub fn backward(&self) -> Result<()> {
        self.backward.run()
    }

    /// The new tokens' queries, keys and values.
    pub fn qkv(&self) -> View<'_> {
        self.memory.past_context(&self.memory.qkv)
    }

    pub fn d_qkv(&self) -> View<'_> {
        self.memory.past_context(&self.memory.d_qkv)
    }

    pub fn output(&self) -> View<'_> {
        self.memory.output.view()
    }

    pub fn d_output(&self) -> View<'_> {
        self.memory.d_output.view()
    }

    /// What the backward needs from the forward. The context is kept by the slices that made it.
    pub fn kept_bytes(&self) -> u64 {
        self.qkv().bytes() + self.output().bytes() + self.memory.stats.view().bytes()
    }

    /// `qkv` and `d_qkv`, with the context's rows, then `output` and `d_output`.
    #[cfg(test)]
    pub fn matrices(&self) -> [&Matrix; 4] {
        [&self.memory.qkv, &self.memory.d_qkv, &self.memory.output, &self.memory.d_output]
    }
}

impl Memory {
    fn past_context<'a>(&self, matrix: &'a Matrix) -> View<'a> {
        matrix.slice(self.shape.batch * self.shape.context..matrix.rows)
    }

    fn addresses(&self) -> Addresses {
        let [qkv, d_qkv, output, d_output] =
            [&self.qkv, &self.d_qkv, &self.output, &self.d_output].map(|matrix| matrix.view().address());
        let [stats, row_dots, d_query_sums] =
            [&self.stats, &self.row_dots, &self.d_query_sums].map(|matrix| matrix.view().address());
        Addresses { shape: self.shape, qkv, d_qkv, output, d_output, stats, row_dots, d_query_sums }
    }
}

fn compile(cudnn: &Arc<Cudnn>, shape: AttentionShape) -> Result<[Engine; 2]> {
    let (addresses, lowest) = (Addresses::without_addresses(shape), cudnn.masked_score());
    Ok([Engine::compile(cudnn, &addresses.forward(lowest))?, Engine::compile(cudnn, &addresses.backward(lowest))?])
}

impl ComputeStream {
    /// Unless the first of `upcoming` is compiled already, compiles it and those after it, `turns` on each core.
    pub fn compile_ahead(&self, upcoming: impl Iterator<Item = AttentionShape>, turns: usize) {
        let (mut upcoming, mut compiled, cudnn) = (upcoming.peekable(), self.compiled.borrow_mut(), &self.cudnn);
        if upcoming.peek().is_none_or(|shape| compiled.contains_key(shape)) {
            return;
        }
        let cores = thread::available_parallelism().map_or(1, usize::from).min(MOST_COMPILERS);
        let shapes: Vec<AttentionShape> = upcoming.take(cores * turns).collect();
        let share =
            |core| shapes.iter().skip(core).step_by(cores).map(|&shape| (shape, compile(cudnn, shape))).collect();
        *compiled = thread::scope(|scope| {
            let jobs: Vec<_> = (0..cores).map(|core| scope.spawn(move || -> Vec<_> { share(core) })).collect();
            jobs.into_iter().flat_map(|job| job.join().expect("compiling does not panic")).collect()
        });
    }
}
