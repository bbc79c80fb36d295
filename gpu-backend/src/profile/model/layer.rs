//! One pre-norm transformer layer.
//!
//! ```text
//! input ─┬─ norm ─ qkv ─ rotary ─ attention ─ out ─ + ─┬─ norm ─ up ─ activation ─ down ─ + ─ output
//!        └──────────────────────────────────────────┘  └──────────────────────────────────┘
//! ```

use debubble_model::LayerFamily;
use debubble_sim::Bytes;

use super::pieces::{Linear, Norm, Parameter};
use super::{Part, Shard};
use crate::profile::lane::{Activation, Attention, AttentionShape, Lane, Matrix, Positions, Result, View};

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
    pub fn new(lane: &Lane, shard: &Shard) -> Result<Self> {
        let Shard { hidden, ffn, rows, own_rows, attention, .. } = *shard;
        let AttentionShape { batch, context, heads, kv_heads, head_size, .. } = attention;
        let (activation, turned_columns) = match shard.architecture {
            LayerFamily::Gpt => (Activation::Gelu, 0),
            _ => (Activation::Swiglu, (heads + kv_heads) * head_size),
        };
        let wide = ffn * activation.inputs();
        Ok(Self {
            first_norm: Norm::new(lane, shard)?,
            qkv: Linear::new(lane, shard, hidden, attention.qkv_width())?,
            positions: Positions { batch, context, head_size, turned_columns },
            out: Linear::new(lane, shard, heads * head_size, hidden)?,
            second_norm: Norm::new(lane, shard)?,
            up: Linear::new(lane, shard, hidden, wide)?,
            activation,
            down: Linear::new(lane, shard, ffn, hidden)?,
            projected: lane.zeros(rows, hidden)?,
            wide: lane.zeros(rows, wide)?,
            activated: lane.zeros(rows, ffn)?,
            output: lane.zeros(own_rows, hidden)?,
            d_output: lane.random(rows, hidden)?,
            d_activated: lane.zeros(rows, ffn)?,
            d_wide: lane.zeros(rows, wide)?,
            d_middle: lane.random(rows, hidden)?,
            d_input: lane.zeros(own_rows, hidden)?,
            // Last, so that a layer that does not fit is not compiled first.
            attention: Attention::new(lane, attention)?,
        })
    }

    fn own<'a>(&self, gathered: &'a Matrix) -> View<'a> {
        self.first_norm.own(gathered)
    }
}

impl Part for Layer {
    fn forward(&self, lane: &Lane) -> Result<()> {
        let (input, middle) = (self.first_norm.input.view(), self.second_norm.input.view());

        self.first_norm.forward(lane)?;
        self.qkv.forward(lane, self.attention.qkv(), self.first_norm.output.view())?;
        lane.position(self.attention.qkv(), self.qkv.bias(), self.positions)?;
        self.attention.forward()?;
        self.out.forward(lane, self.projected.view(), self.attention.output())?;
        lane.add(middle, self.own(&self.projected), input, self.out.bias())?;

        self.second_norm.forward(lane)?;
        self.up.forward(lane, self.wide.view(), self.second_norm.output.view())?;
        lane.activate(self.activation, self.activated.view(), self.wide.view(), self.up.bias())?;
        self.down.forward(lane, self.projected.view(), self.activated.view())?;
        lane.add(self.output.view(), self.own(&self.projected), middle, self.down.bias())
    }

    fn backward_input(&self, lane: &Lane) -> Result<()> {
        let (d_activated, d_wide) = (self.d_activated.view(), self.d_wide.view());

        self.down.backward_input(lane, d_activated, self.d_output.view())?;
        lane.activate_backward(self.activation, d_wide, d_activated, self.wide.view(), self.up.bias())?;
        self.up.backward_input(lane, self.second_norm.d_output.view(), d_wide)?;
        self.second_norm.backward(lane, self.own(&self.d_middle), Some(self.own(&self.d_output)))?;

        self.out.backward_input(lane, self.attention.d_output(), self.d_middle.view())?;
        self.attention.backward()?;
        lane.position_backward(self.attention.d_qkv(), self.positions)?;
        self.qkv.backward_input(lane, self.first_norm.d_output.view(), self.attention.d_qkv())?;
        self.first_norm.backward(lane, self.d_input.view(), Some(self.own(&self.d_middle)))
    }

    fn backward_weight(&self, lane: &Lane) -> Result<()> {
        let (d_wide, d_qkv) = (self.d_wide.view(), self.attention.d_qkv());
        self.down.backward_weight(lane, self.d_output.view(), self.own(&self.d_output), self.activated.view())?;
        self.up.backward_weight(lane, d_wide, d_wide, self.second_norm.output.view())?;
        self.out.backward_weight(lane, self.d_middle.view(), self.own(&self.d_middle), self.attention.output())?;
        self.qkv.backward_weight(lane, d_qkv, d_qkv, self.first_norm.output.view())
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
