//! Parameters, linear maps and norms.

use std::cell::Cell;

use super::Shard;
use crate::profile::compute::{AdamState, ComputeStream, Matrix, NormInputs, Result, View};

/// bf16 weights, with their gradients, master copy and Adam's two moments in fp32: 18 bytes each.
pub(crate) struct Parameter {
    pub(super) weights: Matrix,
    pub(super) gradients: Matrix<f32>,
    pub(super) masters: Matrix<f32>,
    means: Matrix<f32>,
    squares: Matrix<f32>,
    steps: Cell<i32>,
}

impl Parameter {
    pub(super) fn new(compute: &ComputeStream, rows: usize, columns: usize, mean: f32, deviation: f32) -> Result<Self> {
        let weights = compute.random_around(rows, columns, mean, deviation)?;
        let zeros = || compute.zeros(rows, columns);
        let masters = zeros()?;
        compute.widen(masters.view(), weights.view())?;
        Ok(Self { weights, gradients: zeros()?, masters, means: zeros()?, squares: zeros()?, steps: Cell::new(0) })
    }

    fn bias(compute: &ComputeStream, width: usize) -> Result<Self> {
        Self::new(compute, 1, width, 0.0, 0.1)
    }

    pub(super) fn update(&self, compute: &ComputeStream) -> Result<()> {
        self.steps.set(self.steps.get().saturating_add(1));
        let [masters, gradients, means, squares] =
            [&self.masters, &self.gradients, &self.means, &self.squares].map(Matrix::view);
        compute.adam(self.weights.view(), AdamState { masters, gradients, means, squares }, self.steps.get())
    }
}

/// A matrix and perhaps a bias. The kernel that next reads the product adds the bias.
pub(super) struct Linear {
    pub matrix: Parameter,
    pub bias: Option<Parameter>,
}

impl Linear {
    pub fn without_bias(compute: &ComputeStream, inputs: usize, outputs: usize) -> Result<Self> {
        Ok(Self { matrix: Parameter::new(compute, outputs, inputs, 0.0, (inputs as f32).sqrt().recip())?, bias: None })
    }

    pub fn new(compute: &ComputeStream, shard: &Shard, inputs: usize, outputs: usize) -> Result<Self> {
        let bias = shard.has_biases().then(|| Parameter::bias(compute, outputs)).transpose()?;
        Ok(Self { bias, ..Self::without_bias(compute, inputs, outputs)? })
    }

    pub fn bias(&self) -> Option<View<'_>> {
        self.bias.as_ref().map(|bias| bias.weights.view())
    }

    pub fn forward(&self, compute: &ComputeStream, output: View, input: View) -> Result<()> {
        compute.cublas.forward(output, input, self.matrix.weights.view())
    }

    pub fn backward_input(&self, compute: &ComputeStream, d_input: View, d_output: View) -> Result<()> {
        compute.cublas.input_gradient(d_input, d_output, self.matrix.weights.view())
    }

    /// `d_biased` is those rows of `d_output` to which this GPU added the bias.
    pub fn backward_weight(&self, compute: &ComputeStream, d_output: View, d_biased: View, input: View) -> Result<()> {
        compute.cublas.add_weight_gradient(self.matrix.gradients.view(), d_output, input)?;
        self.bias.iter().try_for_each(|bias| compute.add_column_gradients(Some(bias.gradients.view()), None, d_biased))
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        [&self.matrix].into_iter().chain(&self.bias)
    }
}

/// A norm of this GPU's own rows, with its input and its gathered output.
pub(super) struct Norm {
    pub gain: Parameter,
    pub bias: Option<Parameter>,
    pub input: Matrix,
    stats: Matrix<f32>,
    pub output: Matrix,
    pub d_output: Matrix,
}

impl Norm {
    pub fn new(compute: &ComputeStream, shard: &Shard) -> Result<Self> {
        Ok(Self {
            gain: Parameter::new(compute, 1, shard.hidden, 1.0, 0.1)?,
            bias: shard.has_biases().then(|| Parameter::bias(compute, shard.hidden)).transpose()?,
            input: compute.random(shard.own_rows, shard.hidden)?,
            stats: compute.zeros(shard.own_rows, 2)?,
            output: compute.random(shard.rows, shard.hidden)?,
            d_output: compute.zeros(shard.rows, shard.hidden)?,
        })
    }

    /// This GPU's rows of a gathered matrix.
    pub fn own<'a>(&self, gathered: &'a Matrix) -> View<'a> {
        gathered.slice(0..self.input.rows)
    }

    fn inputs(&self) -> NormInputs<'_> {
        let bias = self.bias.as_ref().map(|bias| bias.weights.view());
        NormInputs { input: self.input.view(), stats: self.stats.view(), gain: self.gain.weights.view(), bias }
    }

    pub fn forward(&self, compute: &ComputeStream) -> Result<()> {
        compute.norm(self.own(&self.output), self.inputs())
    }

    /// `d_skip` is the gradient that reaches the input by the residual connection.
    pub fn backward(&self, compute: &ComputeStream, d_input: View, d_skip: Option<View>) -> Result<()> {
        let d_output = self.own(&self.d_output);
        compute.norm_backward(d_input, d_output, d_skip, self.inputs())?;
        let d_bias = self.bias.as_ref().map(|bias| bias.gradients.view());
        compute.add_column_gradients(d_bias, Some((self.gain.gradients.view(), self.inputs())), d_output)
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        [&self.gain].into_iter().chain(&self.bias)
    }

    pub fn kept_bytes(&self) -> u64 {
        self.input.view().bytes() + self.stats.view().bytes() + self.own(&self.output).bytes()
    }
}
