//! From a shape to the calls that run its operators.

use std::cell::Cell;
use std::rc::Rc;

use debubble_model::hardware::{self, Access, Operator, Precision, Product, ProductPass, Shape};

use super::grid::{MOST_VALUES, WIDTH, bytes_per_value, rough_seconds};
use crate::cuda::Gpu;
use crate::profile::compute::{
    AdamState, Attention, AttentionShape, ComputeStream, CublasLt, Element, Matmul, Matrix, NormInputs, Result, View,
};

/// A short operator is repeated between two events until they are this far apart, within a limit.
const TURN_SECONDS: f64 = 1e-3;
const MOST_REPEATS: u32 = 12;

/// Queues one operator once.
type Call<'a> = Box<dyn Fn() -> Result<()> + 'a>;

/// One operator's turn in a batch's loop.
pub(crate) struct Turn<'a> {
    call: Call<'a>,
    pub repeats: u32,
}

impl Turn<'_> {
    pub fn run(&self) -> Result<()> {
        (0..self.repeats).try_for_each(|_| (self.call)())
    }
}

/// Memory that hands out its parts in rotation, so that no call finds its operands in the L2 cache.
struct Pool {
    memory: Matrix<u8>,
    next: Cell<usize>,
}

impl Pool {
    fn new(compute: &ComputeStream, bytes: u64) -> Result<Self> {
        Ok(Self { memory: compute.zeros(1, bytes as usize)?, next: Cell::new(0) })
    }

    fn take<T: Element>(&self, rows: usize, columns: usize) -> View<'_, T> {
        let bytes = (rows * columns * size_of::<T>()).next_multiple_of(1024);
        let start = if self.next.get() + bytes <= self.memory.columns { self.next.get() } else { 0 };
        self.next.set(start + bytes);
        self.memory.part(start, rows, columns)
    }
}

/// The memory that all products and memory-bound kernels share: 6 GiB.
pub(crate) struct Operands {
    cublas: CublasLt,
    /// Random values, which nothing overwrites.
    bf16: Pool,
    fp8: Pool,
    results: Pool,
    sums: Pool,
}

impl Operands {
    pub fn new(gpu: &Gpu, compute: &ComputeStream) -> Result<Self> {
        let (bf16, fp8) = (Pool::new(compute, 4 * MOST_VALUES)?, Pool::new(compute, 2 * MOST_VALUES)?);
        compute.fill_normal(bf16.take(1, bf16.memory.columns / 2))?;
        compute.fill_normal_fp8(fp8.memory.view())?;
        let (results, sums) = (Pool::new(compute, 2 * MOST_VALUES)?, Pool::new(compute, 4 * MOST_VALUES)?);
        Ok(Self { cublas: CublasLt::new(gpu, &compute.stream)?, bf16, fp8, results, sums })
    }

    /// A turn for each of the shape's operators. Each has run once.
    pub fn turns<'a>(&'a self, compute: &'a ComputeStream, shape: Shape) -> Result<Vec<Turn<'a>>> {
        let calls = match shape {
            Shape::Product(product) => {
                ProductPass::ALL.into_iter().map(|pass| self.product(product, pass)).collect::<Result<_>>()?
            }
            Shape::Attention(shape) => attention(compute, attention_shape(shape))?,
            Shape::Memory { access, bytes } => {
                vec![self.memory_bound(compute, access, (bytes / WIDTH / bytes_per_value(access)) as usize)?]
            }
            Shape::Optimizer { parameters } => vec![self.optimizer(compute, parameters as usize)?],
        };
        calls.iter().try_for_each(|call| call())?;
        let repeats = |operator: &Operator| ((TURN_SECONDS / rough_seconds(operator)) as u32).clamp(1, MOST_REPEATS);
        Ok(calls.into_iter().zip(shape.operators()).map(|(call, own)| Turn { call, repeats: repeats(&own) }).collect())
    }

    fn product(&self, product: Product, pass: ProductPass) -> Result<Call<'_>> {
        let matmul = Matmul::new(product, pass);
        let (plan, [left, right, result]) = (self.cublas.plan(matmul)?, matmul.bytes());
        let operands = if product.precision == Precision::Fp8 { &self.fp8 } else { &self.bf16 };
        let results = if matmul.accumulates { &self.sums } else { &self.results };
        Ok(Box::new(move || plan.run(operands.take(1, left), operands.take(1, right), results.take(1, result))))
    }

    fn memory_bound<'a>(&'a self, compute: &'a ComputeStream, access: Access, rows: usize) -> Result<Call<'a>> {
        let width = WIDTH as usize;
        let (input, output) = (move || self.bf16.take(rows, width), move || self.results.take(rows, width));
        Ok(match access {
            Access::Elementwise => Box::new(move || compute.add(output(), input(), input(), None)),
            Access::RowReduction => {
                let (stats, gain) = (compute.zeros(rows, 2)?, compute.random(1, width)?);
                Box::new(move || {
                    compute.norm(
                        output(),
                        NormInputs { input: input(), stats: stats.view(), gain: gain.view(), bias: None },
                    )
                })
            }
            Access::Gather => {
                let (picks, mut order) = (compute.zeros(rows, 1)?, Vec::from_iter(0..rows as u32));
                fastrand::Rng::with_seed(0).shuffle(&mut order);
                picks.write(&order)?;
                Box::new(move || compute.embed(output(), input(), picks.view()))
            }
        })
    }

    fn optimizer<'a>(&'a self, compute: &'a ComputeStream, parameters: usize) -> Result<Call<'a>> {
        // The products' sums may be negative, and Adam's squares must not.
        let state = Pool::new(compute, (16 * parameters as u64).max(256 << 20))?;
        Ok(Box::new(move || {
            let [masters, gradients, means, squares] = [(); 4].map(|()| state.take(1, parameters));
            compute.adam(self.results.take(1, parameters), AdamState { masters, gradients, means, squares }, 1)
        }))
    }
}

pub(crate) fn attention_shape(shape: hardware::Attention) -> AttentionShape {
    AttentionShape {
        batch: shape.sequences as usize,
        tokens: shape.queries as usize,
        context: (shape.keys - shape.queries) as usize,
        heads: shape.heads as usize,
        kv_heads: shape.kv_heads as usize,
        head_size: shape.qk_size as usize,
        value_size: shape.v_size as usize,
        mask: shape.mask,
    }
}

fn attention(compute: &ComputeStream, shape: AttentionShape) -> Result<Vec<Call<'_>>> {
    let attention = Rc::new(Attention::new(compute, shape)?);
    compute.fill_normal(attention.qkv())?;
    compute.fill_normal(attention.d_output())?;
    let same = attention.clone();
    Ok(vec![Box::new(move || attention.forward()), Box::new(move || same.backward())])
}
