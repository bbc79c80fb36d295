//! Fused causal attention, forward and backward, with grouped heads and a key-value context.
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

use super::attention_graphs::Wiring;
use super::cudnn::{Cudnn, Engine, Plan};
use super::{Lane, Matrix, Result, View};

/// The most shapes that are compiled at once. Each takes about a second, and some memory.
const MOST_COMPILERS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct AttentionShape {
    pub batch: usize,
    pub tokens: usize,
    pub context: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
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
        (self.heads + 2 * self.kv_heads) * self.head_size
    }
}

impl Attention {
    pub fn new(lane: &Lane, shape: AttentionShape) -> Result<Self> {
        let (rows, all_rows) = (shape.batch * shape.tokens, shape.batch * (shape.context + shape.tokens));
        let width = shape.heads * shape.head_size;
        let memory = Memory {
            shape,
            qkv: lane.random(all_rows, shape.qkv_width())?,
            d_qkv: lane.zeros(all_rows, shape.qkv_width())?,
            output: lane.zeros(rows, width)?,
            d_output: lane.zeros(rows, width)?,
            stats: lane.zeros(rows, shape.heads)?,
            row_dots: lane.zeros(rows, shape.heads)?,
            d_query_sums: lane.zeros(rows, width)?,
        };
        let compiled = lane.compiled.borrow_mut().remove(&shape);
        let [forward, backward] = compiled.unwrap_or_else(|| compile(&lane.cudnn, shape))?;
        let (wiring, lowest) = (memory.wiring(), lane.cudnn.masked_score());
        // SAFETY: the engines are those of this shape, and so is `memory`, which is kept beside the plans.
        let (forward, backward) =
            unsafe { (Plan::new(forward, &wiring.forward(lowest))?, Plan::new(backward, &wiring.backward(lowest))?) };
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

    /// `qkv` and `d_qkv`, with the context's rows.
    #[cfg(test)]
    pub fn with_context(&self) -> [&Matrix; 2] {
        [&self.memory.qkv, &self.memory.d_qkv]
    }
}

impl Memory {
    fn past_context<'a>(&self, matrix: &'a Matrix) -> View<'a> {
        matrix.slice(self.shape.batch * self.shape.context..matrix.rows)
    }

    fn wiring(&self) -> Wiring {
        let [qkv, d_qkv, output, d_output] =
            [&self.qkv, &self.d_qkv, &self.output, &self.d_output].map(|matrix| matrix.view().address());
        let [stats, row_dots, d_query_sums] =
            [&self.stats, &self.row_dots, &self.d_query_sums].map(|matrix| matrix.view().address());
        Wiring { shape: self.shape, qkv, d_qkv, output, d_output, stats, row_dots, d_query_sums }
    }
}

fn compile(cudnn: &Arc<Cudnn>, shape: AttentionShape) -> Result<[Engine; 2]> {
    let (wiring, lowest) = (Wiring { shape, ..Wiring::default() }, cudnn.masked_score());
    Ok([Engine::compile(cudnn, &wiring.forward(lowest))?, Engine::compile(cudnn, &wiring.backward(lowest))?])
}

impl Lane {
    /// Unless the first of `upcoming` is compiled already, compiles it and those after it, one on each core.
    pub fn compile_ahead(&self, upcoming: impl Iterator<Item = AttentionShape>) {
        let (mut upcoming, mut compiled, cudnn) = (upcoming.peekable(), self.compiled.borrow_mut(), &self.cudnn);
        if upcoming.peek().is_none_or(|shape| compiled.contains_key(shape)) {
            return;
        }
        let cores = thread::available_parallelism().map_or(1, usize::from).min(MOST_COMPILERS);
        *compiled = thread::scope(|scope| {
            let jobs = upcoming.take(cores).map(|shape| scope.spawn(move || (shape, compile(cudnn, shape))));
            jobs.collect::<Vec<_>>().into_iter().map(|job| job.join().expect("compiling does not panic")).collect()
        });
    }
}
