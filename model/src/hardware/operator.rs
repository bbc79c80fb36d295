//! The pieces of work that an operator table can time. All sizes are those on one GPU.

use serde::{Deserialize, Serialize};

/// One piece of work on one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    /// A matrix product of a linear layer, or of a group of experts.
    Product(Product, ProductPass),
    /// Fused attention, without the projections around it.
    Attention(Attention, Direction),
    /// A kernel that is bound by memory. `bytes` counts all that it reads and writes.
    Memory {
        /// How it walks the memory.
        access: Access,
        /// Read and written.
        bytes: u64,
    },
    /// A fused Adam step on fp32 state, which also writes the bf16 weights and clears the gradients.
    Optimizer {
        /// How many it updates.
        parameters: u64,
    },
}

/// A linear layer, or several of one shape that run as one grouped product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Product {
    /// Of the two operands. Casts to FP8 are not included.
    pub precision: Precision,
    /// 1 for a dense layer.
    pub experts: u64,
    /// The rows that each expert gets.
    pub tokens: u64,
    /// The width going in.
    pub inputs: u64,
    /// The width coming out.
    pub outputs: u64,
}

/// The number format of a product's operands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    /// bfloat16.
    #[default]
    Bf16,
    /// 8 bits, with one scale for each tensor.
    Fp8,
}

/// Which of a linear layer's products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ProductPass {
    /// The output.
    Forward,
    /// The input's gradient.
    InputGradient,
    /// The weight's gradient, added to an fp32 sum, as in Megatron.
    WeightGradient,
    /// The weight's gradient, written in bf16, as by PyTorch's autograd.
    WeightGradientBf16,
}

/// Fused attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attention {
    /// The microbatch size.
    pub sequences: u64,
    /// Query heads.
    pub heads: u64,
    /// Key and value heads.
    pub kv_heads: u64,
    /// The queries of one sequence.
    pub queries: u64,
    /// Its keys. Under a mask, the queries are the last of these tokens.
    pub keys: u64,
    /// The size of a query or key head.
    pub qk_size: u64,
    /// The size of a value head. It differs in latent attention.
    pub v_size: u64,
    /// Which keys a query sees.
    pub mask: Mask,
}

/// Which keys a query sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mask {
    /// Those up to its own position.
    Causal,
    /// All, as in most steps of ring attention.
    Full,
    /// The last so many up to its own position.
    Window(u64),
}

/// Forward or backward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    /// The output.
    Forward,
    /// The gradients of all inputs.
    Backward,
}

/// How a memory-bound kernel walks the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Straight through: an addition, an activation, a cast.
    Elementwise,
    /// With a sum along each row: a norm, a softmax.
    RowReduction,
    /// Rows picked by index: an embedding, the permutation of tokens for experts.
    Gather,
}

/// Adam reads the master weight, the gradient and two moments, writes all four, and writes the bf16 weight.
const OPTIMIZER_BYTES_PER_PARAMETER: f64 = 34.0;

impl Operator {
    /// The arithmetic that the tensor cores must do. Attention's backward computes the scores again, which counts here.
    pub fn flops(&self) -> f64 {
        match *self {
            Self::Product(product, _) => product.flops(),
            Self::Attention(attention, Direction::Forward) => attention.flops(),
            Self::Attention(attention, Direction::Backward) => {
                2.0 * attention.scores() * (3.0 * attention.qk_size as f64 + 2.0 * attention.v_size as f64)
            }
            Self::Memory { .. } | Self::Optimizer { .. } => 0.0,
        }
    }

    /// The least that it must read and write.
    pub fn bytes(&self) -> f64 {
        match *self {
            Self::Product(product, pass) => product.bytes(pass),
            Self::Attention(attention, Direction::Forward) => attention.bytes(),
            Self::Attention(attention, Direction::Backward) => 2.0 * attention.bytes(),
            Self::Memory { bytes, .. } => bytes as f64,
            Self::Optimizer { parameters } => parameters as f64 * OPTIMIZER_BYTES_PER_PARAMETER,
        }
    }

    /// The precision whose peak bounds it.
    pub fn precision(&self) -> Precision {
        match self {
            Self::Product(product, _) => product.precision,
            _ => Precision::Bf16,
        }
    }
}

impl Product {
    /// One bf16 linear layer.
    pub fn dense(tokens: u64, inputs: u64, outputs: u64) -> Self {
        Self { precision: Precision::Bf16, experts: 1, tokens, inputs, outputs }
    }

    /// Of any one pass.
    pub fn flops(&self) -> f64 {
        2.0 * self.experts as f64 * self.tokens as f64 * self.inputs as f64 * self.outputs as f64
    }

    fn bytes(&self, pass: ProductPass) -> f64 {
        let [tokens, inputs, outputs] = [self.tokens, self.inputs, self.outputs].map(|size| size as f64);
        let (input, output, weight) = (tokens * inputs, tokens * outputs, inputs * outputs);
        let (operands, result_bytes) = match pass {
            ProductPass::Forward => (input + weight, 2.0 * output),
            ProductPass::InputGradient => (output + weight, 2.0 * input),
            ProductPass::WeightGradient => (input + output, 8.0 * weight),
            ProductPass::WeightGradientBf16 => (input + output, 2.0 * weight),
        };
        self.experts as f64 * (operands * self.precision.bytes() as f64 + result_bytes)
    }
}

impl Precision {
    /// Of one value.
    pub fn bytes(self) -> u64 {
        match self {
            Self::Bf16 => 2,
            Self::Fp8 => 1,
        }
    }
}

impl ProductPass {
    /// All four.
    pub const ALL: [Self; 4] = [Self::Forward, Self::InputGradient, Self::WeightGradient, Self::WeightGradientBf16];
}

impl Attention {
    /// Causal attention of whole sequences.
    pub fn causal(sequences: u64, tokens: u64, heads: u64, kv_heads: u64, head_size: u64) -> Self {
        let (queries, keys, qk_size, v_size) = (tokens, tokens, head_size, head_size);
        Self { sequences, heads, kv_heads, queries, keys, qk_size, v_size, mask: Mask::Causal }
    }

    /// Of the forward. Masked scores do not count, so causal attention counts half.
    pub fn flops(&self) -> f64 {
        2.0 * self.scores() * (self.qk_size as f64 + self.v_size as f64)
    }

    /// The queries of all heads and sequences.
    pub(super) fn rows(&self) -> f64 {
        self.sequences as f64 * self.heads as f64 * self.queries as f64
    }

    /// How many keys a query sees on average.
    pub(super) fn keys_seen(&self) -> f64 {
        let keys = self.keys as f64;
        let window = match self.mask {
            Mask::Full => return keys,
            Mask::Causal => keys,
            Mask::Window(window) => keys.min(window as f64),
        };
        // The scores of the first `n` tokens: a triangle, then a band.
        let scores_up_to = |n: f64| n.min(window).powi(2) / 2.0 + (n - window).max(0.0) * window;
        let queries = keys.min(self.queries as f64);
        (scores_up_to(keys) - scores_up_to(keys - queries)) / queries.max(1.0)
    }

    fn scores(&self) -> f64 {
        self.rows() * self.keys_seen()
    }

    fn bytes(&self) -> f64 {
        let keys_read = match self.mask {
            Mask::Window(window) => self.keys.min(self.queries.saturating_add(window)),
            Mask::Causal | Mask::Full => self.keys,
        };
        let kv_rows = self.sequences as f64 * self.kv_heads as f64 * keys_read as f64;
        2.0 * (self.rows() + kv_rows) * (self.qk_size as f64 + self.v_size as f64)
    }
}
