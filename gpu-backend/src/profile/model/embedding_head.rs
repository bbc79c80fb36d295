//! The two ends of a model: the token embedding, and the head with its loss.

use debubble_sim::Bytes;

use super::modules::{Linear, Norm, Parameter};
use super::{Part, Shard};
use crate::profile::compute::{ComputeStream, Matrix, Result};

/// Tokens from the whole vocabulary, of which this GPU has the first rows.
fn random_tokens(compute: &ComputeStream, shard: &Shard) -> Result<Matrix<u32>> {
    let tokens = compute.zeros(shard.rows, 1)?;
    let mut random = fastrand::Rng::with_seed(0);
    let vocabulary = (shard.vocabulary * shard.gpus) as u32;
    tokens.write(&(0..shard.rows).map(|_| random.u32(..vocabulary)).collect::<Vec<_>>())?;
    Ok(tokens)
}

pub(super) struct Embedding {
    pub table: Parameter,
    pub output: Matrix,
    pub d_output: Matrix,
    pub tokens: Matrix<u32>,
}

impl Embedding {
    pub fn new(compute: &ComputeStream, shard: &Shard) -> Result<Self> {
        Ok(Self {
            table: Parameter::new(compute, shard.vocabulary, shard.hidden, 0.0, 1.0)?,
            output: compute.zeros(shard.rows, shard.hidden)?,
            d_output: compute.random(shard.rows, shard.hidden)?,
            tokens: random_tokens(compute, shard)?,
        })
    }
}

impl Part for Embedding {
    fn forward(&self, compute: &ComputeStream) -> Result<()> {
        compute.embed(self.output.view(), self.table.weights.view(), self.tokens.view())
    }

    /// Tokens have no gradient.
    fn backward_input(&self, _: &ComputeStream) -> Result<()> {
        Ok(())
    }

    fn backward_weight(&self, compute: &ComputeStream) -> Result<()> {
        compute.embed_backward(self.table.gradients.view(), self.d_output.view(), self.tokens.view())
    }

    fn parameters(&self) -> Vec<&Parameter> {
        vec![&self.table]
    }

    fn activation(&self) -> Bytes {
        Bytes(self.tokens.view().bytes())
    }

    /// The output's gradient is the first layer's to count.
    fn kept_for_weight(&self) -> Bytes {
        self.activation()
    }
}

/// The last norm, the projection to the vocabulary, and the mean cross-entropy.
pub(super) struct Head {
    pub norm: Norm,
    pub projection: Linear,
    logits: Matrix,
    pub losses: Matrix<f32>,
    d_logits: Matrix,
    pub d_input: Matrix,
    pub targets: Matrix<u32>,
}

impl Head {
    pub fn new(compute: &ComputeStream, shard: &Shard) -> Result<Self> {
        Ok(Self {
            norm: Norm::new(compute, shard)?,
            projection: Linear::without_bias(compute, shard.hidden, shard.vocabulary)?,
            logits: compute.zeros(shard.rows, shard.vocabulary)?,
            losses: compute.zeros(shard.rows, 2)?,
            d_logits: compute.zeros(shard.rows, shard.vocabulary)?,
            d_input: compute.zeros(shard.own_rows, shard.hidden)?,
            targets: random_tokens(compute, shard)?,
        })
    }
}

impl Part for Head {
    fn forward(&self, compute: &ComputeStream) -> Result<()> {
        self.norm.forward(compute)?;
        self.projection.forward(compute, self.logits.view(), self.norm.output.view())?;
        compute.cross_entropy(self.losses.view(), self.logits.view(), self.targets.view())
    }

    fn backward_input(&self, compute: &ComputeStream) -> Result<()> {
        compute.cross_entropy_backward(
            self.d_logits.view(),
            self.logits.view(),
            self.losses.view(),
            self.targets.view(),
        )?;
        self.projection.backward_input(compute, self.norm.d_output.view(), self.d_logits.view())?;
        self.norm.backward(compute, self.d_input.view(), None)
    }

    fn backward_weight(&self, compute: &ComputeStream) -> Result<()> {
        self.projection.backward_weight(compute, self.d_logits.view(), self.d_logits.view(), self.norm.output.view())
    }

    fn parameters(&self) -> Vec<&Parameter> {
        self.norm.parameters().chain(self.projection.parameters()).collect()
    }

    fn activation(&self) -> Bytes {
        let by_token = self.losses.view().bytes() + self.targets.view().bytes();
        Bytes(self.norm.kept_bytes() + self.logits.view().bytes() + by_token)
    }

    fn kept_for_weight(&self) -> Bytes {
        Bytes(self.norm.own(&self.norm.output).bytes() + self.d_logits.view().bytes())
    }
}
