//! Attention as graphs for cuDNN.
//!
//! cuDNN recognises these two graphs and replaces each with its FlashAttention kernels, so their
//! operations and their order are not free to change.

use debubble_model::hardware::Mask;

use super::AttentionShape;
use super::cudnn::Pointwise::{Above, Add, AtLeast, Divide, Exp, Identity, Log, Multiply, Select, Subtract};
use super::cudnn::{Data, Graph, Layout, Reduction, Scalar, Tensor};

const HEADS: usize = 1;
const ROWS: usize = 2;
const COLUMNS: usize = 3;

/// A shape, and the addresses of [`Attention`](super::Attention)'s matrices.
pub(super) struct Addresses {
    pub shape: AttentionShape,
    pub qkv: u64,
    pub d_qkv: u64,
    pub output: u64,
    pub d_output: u64,
    pub stats: u64,
    pub row_dots: u64,
    pub d_query_sums: u64,
}

type Place = (Layout, Data, u64);

fn transposed((layout, data, address): Place) -> Place {
    (layout.transposed(), data, address)
}

impl Addresses {
    /// Enough to compile the graphs.
    pub fn without_addresses(shape: AttentionShape) -> Self {
        Self { shape, qkv: 0, d_qkv: 0, output: 0, d_output: 0, stats: 0, row_dots: 0, d_query_sums: 0 }
    }

    /// `heads` neighbouring heads of `length` tokens, in a matrix with `width` columns.
    fn heads(&self, address: u64, width: usize, (heads, head_size): (usize, usize), length: usize) -> Place {
        let batch = self.shape.batch;
        let sizes = [batch, heads, length, head_size].map(|size| size as i64);
        let strides = [width, head_size, batch * width, 1].map(|stride| stride as i64);
        (Layout { sizes, strides }, Data::Bf16, address)
    }

    /// The queries, keys and values in `qkv` or `d_qkv`.
    fn split(&self, address: u64) -> [Place; 3] {
        let AttentionShape { batch, tokens, context, heads, kv_heads, head_size, value_size, .. } = self.shape;
        let (width, at) =
            (self.shape.qkv_width(), |element: usize| address + (element * size_of::<half::bf16>()) as u64);
        let from_head =
            |first: usize, size| self.heads(at(first * head_size), width, (kv_heads, size), context + tokens);
        let queries = self.heads(at(batch * context * width), width, (heads, head_size), tokens);
        [queries, from_head(heads, head_size), from_head(heads + kv_heads, value_size)]
    }

    fn by_head(&self, address: u64) -> Place {
        let AttentionShape { heads, value_size, tokens, .. } = self.shape;
        self.heads(address, heads * value_size, (heads, value_size), tokens)
    }

    fn by_query(&self, address: u64, values: usize) -> Place {
        let AttentionShape { batch, heads, tokens, .. } = self.shape;
        (Layout::packed([batch, heads, tokens, values].map(|size| size as i64)), Data::Fp32, address)
    }

    fn scale(&self, graph: &mut Graph) -> Tensor {
        graph.scalar(Scalar::Float((self.shape.head_size as f32).sqrt().recip()))
    }

    fn mask(&self, graph: &mut Graph, scores: Tensor, lowest: f32) -> Tensor {
        match self.shape.mask {
            Mask::Full => scores,
            Mask::Causal => self.causal_mask(graph, scores, lowest),
            Mask::Window(window) => {
                let scores = self.causal_mask(graph, scores, lowest);
                let (row, column) = (graph.index(scores, ROWS as i64), graph.index(scores, COLUMNS as i64));
                let reach = graph.scalar(Scalar::Float(window as f32 - self.shape.context as f32));
                let first_blind_row = graph.apply(Add, &[column, reach]);
                let seen = graph.apply_in(Data::Boolean, Above, &[first_blind_row, row]);
                let lowest = graph.scalar(Scalar::Float(lowest));
                graph.apply(Select, &[scores, lowest, seen])
            }
        }
    }

    /// Query `i` sees the keys up to `context + i`.
    fn causal_mask(&self, graph: &mut Graph, scores: Tensor, lowest: f32) -> Tensor {
        let AttentionShape { tokens, context, .. } = self.shape;
        let (mut row, column) = (graph.index(scores, ROWS as i64), graph.index(scores, COLUMNS as i64));
        if context > 0 {
            // cuDNN skips the masked blocks only if it sees the two lengths, not their difference.
            for (mode, length) in [(Add, context + tokens), (Subtract, tokens)] {
                let length = graph.scalar(Scalar::Integer(length as i32));
                row = graph.apply_in(Data::Int32, mode, &[row, length]);
            }
        }
        let seen = graph.apply_in(Data::Boolean, AtLeast, &[row, column]);
        let lowest = graph.scalar(Scalar::Float(lowest));
        graph.apply(Select, &[scores, lowest, seen])
    }

    pub fn forward(&self, lowest: f32) -> Graph {
        let mut graph = Graph::default();
        let [q, k, v] = self.split(self.qkv);
        let [q, k_transposed, v] = [q, transposed(k), v].map(|place| graph.input(place));
        let scale = self.scale(&mut graph);

        let scores = graph.matmul(q, k_transposed);
        let scores = graph.apply(Multiply, &[scores, scale]);
        let scores = self.mask(&mut graph, scores, lowest);

        let top = graph.reduce(Reduction::Max, scores, COLUMNS, 1);
        let below_top = graph.apply(Subtract, &[scores, top]);
        let powers = graph.apply(Exp, &[below_top]);
        let sum = graph.reduce(Reduction::Sum, powers, COLUMNS, 1);
        let log_sum = graph.apply(Log, &[sum]);
        let stats = graph.apply(Add, &[top, log_sum]);
        graph.store(stats, self.by_query(self.stats, 1));

        let shares = graph.apply(Divide, &[powers, sum]);
        let shares = graph.cast(shares, Data::Bf16);
        let output = graph.matmul(shares, v);
        graph.store(output, self.by_head(self.output));
        graph
    }

    pub fn backward(&self, lowest: f32) -> Graph {
        let mut graph = Graph::default();
        let ([q, k, v], [d_q, d_k, d_v]) = (self.split(self.qkv), self.split(self.d_qkv));
        let [q, k_transposed, v_transposed] = [q, transposed(k), transposed(v)].map(|place| graph.input(place));
        let [output, d_output] = [self.output, self.d_output].map(|address| graph.input(self.by_head(address)));
        let stats = graph.input(self.by_query(self.stats, 1));
        let (scale, share_not_dropped) = (self.scale(&mut graph), graph.scalar(Scalar::Float(1.0)));

        let products = graph.apply(Multiply, &[d_output, output]);
        let row_dots = graph.reduce(Reduction::Sum, products, COLUMNS, 1);
        let row_dots = graph.apply(Multiply, &[row_dots, share_not_dropped]);
        graph.store(row_dots, self.by_query(self.row_dots, 1));

        let scores = graph.matmul(q, k_transposed);
        let scores = graph.apply(Multiply, &[scores, scale]);
        let scores = graph.apply(Subtract, &[scores, stats]);
        let scores = self.mask(&mut graph, scores, lowest);
        let shares = graph.apply(Exp, &[scores]);
        self.store_by_key(&mut graph, shares, d_output, d_v);

        let d_shares = graph.matmul(d_output, v_transposed);
        let d_scores = graph.apply(Subtract, &[d_shares, row_dots]);
        let d_scores = graph.apply(Multiply, &[d_scores, shares]);
        let d_scores = graph.apply(Multiply, &[d_scores, scale]);
        self.store_by_key(&mut graph, d_scores, q, d_k);

        let k = graph.transpose(k_transposed);
        let sums = graph.matmul(d_scores, k);
        graph.store(sums, self.by_query(self.d_query_sums, self.shape.head_size));
        let rounded = graph.apply(Identity, &[sums]);
        graph.store(rounded, d_q);
        graph
    }

    /// Stores `weightsᵀ · rows`, summed over each group of heads.
    fn store_by_key(&self, graph: &mut Graph, weights: Tensor, rows: Tensor, place: Place) {
        let weights = graph.transpose(weights);
        let mut gradient = graph.matmul(weights, rows);
        if self.shape.kv_heads < self.shape.heads {
            let by_head = graph.cast(gradient, Data::Bf16);
            gradient = graph.reduce(Reduction::Sum, by_head, HEADS, self.shape.kv_heads as i64);
        }
        graph.store(gradient, place);
    }
}
