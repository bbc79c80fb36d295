//! One pre-norm transformer layer.
//!
//! ```text
//! input ─┬─ norm ─ qkv ─ rotary ─ attention ─ out ─ + ─┬─ norm ─ up ─ activation ─ down ─ + ─ output
//!        └──────────────────────────────────────────┘  └──────────────────────────────────┘
//! ```

use debubble_model::LayerFamily;
use debubble_sim::Bytes;

use super::modules::{Linear, Norm, Parameter};
use super::{Part, Shard};
use crate::profile::compute::{Activation, Attention, AttentionShape, ComputeStream, Matrix, Positions, Result, View};

pub(super) struct Layer {
    /// Its input is the layer's.
    pub first_norm: Norm,
    pub qkv: Linear,
    positions: Positions,
    pub attention: Attention,
    pub out: Linear,
    /// Its input is the sum after attention.
    pub second_norm: Norm,
    pub up: Linear,
    activation: Activation,
    pub down: Linear,

    /// Scratch: the product of `out` or `down`, before it is reduced and scattered.
    projected: Matrix,
    wide: Matrix,
    activated: Matrix,
    pub output: Matrix,

    pub d_output: Matrix,
    d_activated: Matrix,
    d_wide: Matrix,
    pub d_middle: Matrix,
    pub d_input: Matrix,
}

impl Layer {
    pub fn new(compute: &ComputeStream, shard: &Shard) -> Result<Self> {
        let Shard { hidden, ffn, rows, own_rows, attention, .. } = *shard;
        let AttentionShape { batch, context, heads, kv_heads, head_size, .. } = attention;
        let (activation, rotated_columns) = match shard.architecture {
            LayerFamily::Gpt => (Activation::Gelu, 0),
            _ => (Activation::Swiglu, (heads + kv_heads) * head_size),
        };
        let wide = ffn * activation.inputs();
        Ok(Self {
            first_norm: Norm::new(compute, shard)?,
            qkv: Linear::new(compute, shard, hidden, attention.qkv_width())?,
            positions: Positions { batch, context, head_size, rotated_columns },
            out: Linear::new(compute, shard, heads * head_size, hidden)?,
            second_norm: Norm::new(compute, shard)?,
            up: Linear::new(compute, shard, hidden, wide)?,
            activation,
            down: Linear::new(compute, shard, ffn, hidden)?,
            projected: compute.zeros(rows, hidden)?,
            wide: compute.zeros(rows, wide)?,
            activated: compute.zeros(rows, ffn)?,
            output: compute.zeros(own_rows, hidden)?,
            d_output: compute.random(rows, hidden)?,
            d_activated: compute.zeros(rows, ffn)?,
            d_wide: compute.zeros(rows, wide)?,
            d_middle: compute.random(rows, hidden)?,
            d_input: compute.zeros(own_rows, hidden)?,
            // Last, so that a layer that does not fit is not compiled first.
            attention: Attention::new(compute, attention)?,
        })
    }

    fn own<'a>(&self, gathered: &'a Matrix) -> View<'a> {
        self.first_norm.own(gathered)
    }
}

impl Part for Layer {
    fn forward(&self, compute: &ComputeStream) -> Result<()> {
        let (input, middle) = (self.first_norm.input.view(), self.second_norm.input.view());

        self.first_norm.forward(compute)?;
        self.qkv.forward(compute, self.attention.qkv(), self.first_norm.output.view())?;
        compute.position(self.attention.qkv(), self.qkv.bias(), self.positions)?;
        self.attention.forward()?;
        self.out.forward(compute, self.projected.view(), self.attention.output())?;
        compute.add(middle, self.own(&self.projected), input, self.out.bias())?;

        self.second_norm.forward(compute)?;
        self.up.forward(compute, self.wide.view(), self.second_norm.output.view())?;
        compute.activate(self.activation, self.activated.view(), self.wide.view(), self.up.bias())?;
        self.down.forward(compute, self.projected.view(), self.activated.view())?;
        compute.add(self.output.view(), self.own(&self.projected), middle, self.down.bias())
    }

    fn backward_input(&self, compute: &ComputeStream) -> Result<()> {
        let (d_activated, d_wide) = (self.d_activated.view(), self.d_wide.view());

        self.down.backward_input(compute, d_activated, self.d_output.view())?;
        compute.activate_backward(self.activation, d_wide, d_activated, self.wide.view(), self.up.bias())?;
        self.up.backward_input(compute, self.second_norm.d_output.view(), d_wide)?;
        self.second_norm.backward(compute, self.own(&self.d_middle), Some(self.own(&self.d_output)))?;

        self.out.backward_input(compute, self.attention.d_output(), self.d_middle.view())?;
        self.attention.backward()?;
        compute.position_backward(self.attention.d_qkv(), self.positions)?;
        self.qkv.backward_input(compute, self.first_norm.d_output.view(), self.attention.d_qkv())?;
        self.first_norm.backward(compute, self.d_input.view(), Some(self.own(&self.d_middle)))
    }

    fn backward_weight(&self, compute: &ComputeStream) -> Result<()> {
        let (d_wide, d_qkv) = (self.d_wide.view(), self.attention.d_qkv());
        self.down.backward_weight(compute, self.d_output.view(), self.own(&self.d_output), self.activated.view())?;
        self.up.backward_weight(compute, d_wide, d_wide, self.second_norm.output.view())?;
        self.out.backward_weight(compute, self.d_middle.view(), self.own(&self.d_middle), self.attention.output())?;
        self.qkv.backward_weight(compute, d_qkv, d_qkv, self.first_norm.output.view())
    }

    fn parameters(&self) -> Vec<&Parameter> {
        let norms = [&self.first_norm, &self.second_norm].into_iter().flat_map(Norm::parameters);
        norms.chain([&self.qkv, &self.out, &self.up, &self.down].into_iter().flat_map(Linear::parameters)).collect()
    }

    fn activation(&self) -> Bytes {
        let norms = self.first_norm.kept_bytes() + self.second_norm.kept_bytes();
        Bytes(norms + self.attention.kept_bytes() + self.wide.view().bytes() + self.activated.view().bytes())
    }

    fn kept_for_weight(&self) -> Bytes {
        let gathered = [&self.first_norm.output, &self.d_middle, &self.second_norm.output, &self.d_output];
        let sharded = [self.attention.d_qkv(), self.attention.output(), self.d_wide.view(), self.activated.view()];
        Bytes(gathered.map(|matrix| self.own(matrix)).iter().chain(&sharded).map(View::bytes).sum())
    }
}
