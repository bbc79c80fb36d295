//! The two ends of a model: the token embedding, and the head with its loss.

use debubble_sim::Bytes;

use super::pieces::{Linear, Norm, Parameter};
use super::{Part, Shard};
use crate::profile::lane::{Lane, Matrix, Result};

/// Tokens from the whole vocabulary, of which this GPU has the first rows.
fn random_tokens(lane: &Lane, shard: &Shard) -> Result<Matrix<u32>> {
    let tokens = lane.zeros(shard.rows, 1)?;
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
    pub fn new(lane: &Lane, shard: &Shard) -> Result<Self> {
        Ok(Self {
            table: Parameter::new(lane, shard.vocabulary, shard.hidden, 0.0, 1.0)?,
            output: lane.zeros(shard.rows, shard.hidden)?,
            d_output: lane.random(shard.rows, shard.hidden)?,
            tokens: random_tokens(lane, shard)?,
        })
    }
}

impl Part for Embedding {
    fn forward(&self, lane: &Lane) -> Result<()> {
        lane.embed(self.output.view(), self.table.weights.view(), self.tokens.view())
    }

    /// Tokens have no gradient.
    fn backward_input(&self, _: &Lane) -> Result<()> {
        Ok(())
    }

    fn backward_weight(&self, lane: &Lane) -> Result<()> {
        lane.embed_backward(self.table.gradients.view(), self.d_output.view(), self.tokens.view())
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
    pub fn new(lane: &Lane, shard: &Shard) -> Result<Self> {
        Ok(Self {
            norm: Norm::new(lane, shard)?,
            projection: Linear::without_bias(lane, shard.hidden, shard.vocabulary)?,
            logits: lane.zeros(shard.rows, shard.vocabulary)?,
            losses: lane.zeros(shard.rows, 2)?,
            d_logits: lane.zeros(shard.rows, shard.vocabulary)?,
            d_input: lane.zeros(shard.own_rows, shard.hidden)?,
            targets: random_tokens(lane, shard)?,
        })
    }
}

impl Part for Head {
    fn forward(&self, lane: &Lane) -> Result<()> {
        self.norm.forward(lane)?;
        self.projection.forward(lane, self.logits.view(), self.norm.output.view())?;
        lane.cross_entropy(self.losses.view(), self.logits.view(), self.targets.view())
    }

    fn backward_input(&self, lane: &Lane) -> Result<()> {
        lane.cross_entropy_backward(self.d_logits.view(), self.logits.view(), self.losses.view(), self.targets.view())?;
        self.projection.backward_input(lane, self.norm.d_output.view(), self.d_logits.view())?;
        self.norm.backward(lane, self.d_input.view(), None)
    }

    fn backward_weight(&self, lane: &Lane) -> Result<()> {
        self.projection.backward_weight(lane, self.d_logits.view(), self.d_logits.view(), self.norm.output.view())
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
