//! Launching the kernels of `kernels.cu`. Each function checks its shapes, so that no kernel reaches past a matrix.

use std::sync::Arc;

use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use debubble_sim::Nanos;

use super::{ComputeStream, Result, View};
use crate::cuda::Gpu;

const SOURCE: &str = include_str!("kernels.cu");
const THREADS: usize = 256;

macro_rules! kernels {
    ($($name:ident),*) => {
        pub(super) struct Kernels {
            $($name: CudaFunction,)*
        }

        impl Kernels {
            pub fn load(gpu: &Gpu, stream: &Arc<CudaStream>) -> Result<Self> {
                let module = stream.context().load_module(Ptx::from_binary(gpu.machine_code(SOURCE)?))?;
                Ok(Self { $($name: module.load_function(stringify!($name))?,)* })
            }
        }
    };
}

kernels! {
    randomize, spin, add, normalize, normalize_backward, column_gradients, position, gelu, gelu_backward, swiglu,
    swiglu_backward, embed, embed_backward, cross_entropy, cross_entropy_backward, to_fp32, adam, fill_normal,
    fill_normal_fp8
}

/// What a norm reads going forward, and again going back.
#[derive(Clone, Copy)]
pub(crate) struct NormInputs<'a> {
    pub input: View<'a>,
    /// Two for each row: written going forward.
    pub stats: View<'a, f32>,
    pub gain: View<'a>,
    /// With a bias it is LayerNorm, and without it RMSNorm.
    pub bias: Option<View<'a>>,
}

/// Where rows stand in their sequences, and which columns the rotary embedding rotates.
#[derive(Clone, Copy)]
pub(crate) struct Positions {
    pub batch: usize,
    pub context: usize,
    pub head_size: usize,
    /// 0 for a model without a rotary embedding.
    pub rotated_columns: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Gelu,
    Swiglu,
}

impl Activation {
    /// How many inputs make one output.
    pub fn inputs(self) -> usize {
        match self {
            Self::Gelu => 1,
            Self::Swiglu => 2,
        }
    }
}

/// The fp32 side of a parameter.
pub(crate) struct AdamState<'a> {
    pub masters: View<'a, f32>,
    pub gradients: View<'a, f32>,
    pub means: View<'a, f32>,
    pub squares: View<'a, f32>,
}

impl AdamState<'_> {
    pub const RATE: f32 = 1e-4;
    pub const BETAS: [f32; 2] = [0.9, 0.95];
}

fn optional<T>(view: Option<View<T>>, rows: usize, columns: usize) -> u64 {
    view.map_or(0, |view| view.address_as(rows, columns))
}

impl ComputeStream {
    /// Every kernel takes its addresses, then its integers, then its floats.
    fn launch(
        &self,
        kernel: &CudaFunction,
        blocks: [usize; 2],
        at: &[u64],
        sizes: &[usize],
        floats: &[f32],
    ) -> Result<()> {
        let mut launch = self.stream.launch_builder(kernel);
        at.iter().for_each(|address| _ = launch.arg(address));
        sizes.iter().for_each(|size| _ = launch.arg(size));
        floats.iter().for_each(|float| _ = launch.arg(float));
        let [x, y] = blocks.map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        let config = LaunchConfig { grid_dim: (x, y, 1), block_dim: (THREADS as u32, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the callers, all in this file, pass what the kernel declares, and have checked every shape.
        unsafe { launch.launch(config) }?;
        Ok(())
    }

    /// A block for each row. `width` is the kernel's last argument.
    fn by_rows(&self, kernel: &CudaFunction, (rows, width): (usize, usize), at: &[u64]) -> Result<()> {
        assert!(width.is_multiple_of(8));
        self.launch(kernel, [rows, 1], at, &[width], &[])
    }

    pub(super) fn randomize(&self, out: View, seed: u64, centre: f32, reach: f32) -> Result<()> {
        assert!(out.count().is_multiple_of(8));
        let blocks = [out.count().div_ceil(8 * THREADS), 1];
        self.launch(&self.kernels.randomize, blocks, &[out.address()], &[out.count(), seed as usize], &[centre, reach])
    }

    /// Fills with normally distributed values, which draw the power that real ones do.
    pub fn fill_normal(&self, out: View) -> Result<()> {
        self.fill(&self.kernels.fill_normal, out)
    }

    pub fn fill_normal_fp8(&self, out: View<u8>) -> Result<()> {
        self.fill(&self.kernels.fill_normal_fp8, out)
    }

    fn fill<T>(&self, kernel: &CudaFunction, out: View<T>) -> Result<()> {
        assert!(out.count().is_multiple_of(8));
        let blocks = [out.count().div_ceil(8 * THREADS), 1];
        self.launch(kernel, blocks, &[out.address()], &[out.count(), self.next_seed() as usize], &[])
    }

    /// Keeps the stream busy, so that the host can get ahead of it.
    pub fn spin(&self, time: Nanos) -> Result<()> {
        self.launch(&self.kernels.spin, [1, 1], &[], &[time.0 as usize], &[])
    }

    pub fn add(&self, out: View, a: View, b: View, bias: Option<View>) -> Result<()> {
        let (rows, width) = out.shape();
        let at = [out.address(), a.address_as(rows, width), b.address_as(rows, width), optional(bias, 1, width)];
        self.by_rows(&self.kernels.add, out.shape(), &at)
    }

    pub fn norm(&self, out: View, norm: NormInputs) -> Result<()> {
        let [input, stats, gain, bias] = norm.addresses(out.shape());
        self.by_rows(&self.kernels.normalize, out.shape(), &[out.address(), stats, input, gain, bias])
    }

    pub fn norm_backward(&self, d_in: View, d_out: View, d_skip: Option<View>, norm: NormInputs) -> Result<()> {
        let (rows, width) = d_in.shape();
        let gradients = [d_in.address(), d_out.address_as(rows, width), optional(d_skip, rows, width)];
        self.by_rows(
            &self.kernels.normalize_backward,
            d_in.shape(),
            &[&gradients[..], &norm.addresses(d_in.shape())].concat(),
        )
    }

    /// Adds to the gradient of a bias, of a norm's gain, or of both.
    pub fn add_column_gradients(
        &self,
        d_bias: Option<View<f32>>,
        d_gain: Option<(View<f32>, NormInputs)>,
        d_out: View,
    ) -> Result<()> {
        let (rows, width) = d_out.shape();
        assert!(width.is_multiple_of(8));
        let [input, stats, ..] = d_gain.map_or([0; 4], |(_, norm)| norm.addresses(d_out.shape()));
        let d_gain = optional(d_gain.map(|(d_gain, _)| d_gain), 1, width);
        let at = [optional(d_bias, 1, width), d_gain, d_out.address(), input, stats];
        self.launch(&self.kernels.column_gradients, [rows.div_ceil(128), width.div_ceil(256)], &at, &[rows, width], &[])
    }

    /// Adds the bias and applies the rotary embedding, in place.
    pub fn position(&self, qkv: View, bias: Option<View>, positions: Positions) -> Result<()> {
        self.rotate(qkv, bias, positions, 1.0)
    }

    pub fn position_backward(&self, d_qkv: View, positions: Positions) -> Result<()> {
        self.rotate(d_qkv, None, positions, -1.0)
    }

    fn rotate(&self, qkv: View, bias: Option<View>, positions: Positions, direction: f32) -> Result<()> {
        let ((rows, width), Positions { batch, context, head_size, rotated_columns }) = (qkv.shape(), positions);
        if bias.is_none() && rotated_columns == 0 {
            return Ok(());
        }
        assert!(head_size <= 256 && head_size.is_multiple_of(8) && width.is_multiple_of(8) && rotated_columns <= width);
        let (at, sizes) =
            ([qkv.address(), optional(bias, 1, width)], [width, rotated_columns, head_size, batch, context]);
        self.launch(&self.kernels.position, [rows, 1], &at, &sizes, &[direction])
    }

    pub fn activate(&self, kind: Activation, out: View, input: View, bias: Option<View>) -> Result<()> {
        let (rows, wide) = (out.shape().0, out.shape().1 * kind.inputs());
        let kernel = match kind {
            Activation::Gelu => &self.kernels.gelu,
            Activation::Swiglu => &self.kernels.swiglu,
        };
        self.by_rows(kernel, out.shape(), &[out.address(), input.address_as(rows, wide), optional(bias, 1, wide)])
    }

    pub fn activate_backward(
        &self,
        kind: Activation,
        d_in: View,
        d_out: View,
        input: View,
        bias: Option<View>,
    ) -> Result<()> {
        let (rows, wide) = (d_out.shape().0, d_out.shape().1 * kind.inputs());
        let kernel = match kind {
            Activation::Gelu => &self.kernels.gelu_backward,
            Activation::Swiglu => &self.kernels.swiglu_backward,
        };
        let at = [d_in.address_as(rows, wide), d_out.address(), input.address_as(rows, wide), optional(bias, 1, wide)];
        self.by_rows(kernel, d_out.shape(), &at)
    }

    pub fn embed(&self, out: View, table: View, tokens: View<u32>) -> Result<()> {
        let ((rows, width), known) = (out.shape(), table.shape().0);
        assert!(width.is_multiple_of(8));
        let at = [out.address(), table.address_as(known, width), tokens.address_as(rows, 1)];
        self.launch(&self.kernels.embed, [rows, 1], &at, &[known, width], &[])
    }

    pub fn embed_backward(&self, d_table: View<f32>, d_out: View, tokens: View<u32>) -> Result<()> {
        let ((rows, width), known) = (d_out.shape(), d_table.shape().0);
        let at = [d_table.address_as(known, width), d_out.address(), tokens.address_as(rows, 1)];
        self.launch(&self.kernels.embed_backward, [rows, 1], &at, &[known, width], &[])
    }

    /// `stats` gets two values for each row, of which the first is its loss.
    pub fn cross_entropy(&self, stats: View<f32>, logits: View, targets: View<u32>) -> Result<()> {
        let rows = logits.shape().0;
        let at = [stats.address_as(rows, 2), logits.address(), targets.address_as(rows, 1)];
        self.by_rows(&self.kernels.cross_entropy, logits.shape(), &at)
    }

    pub fn cross_entropy_backward(
        &self,
        d_logits: View,
        logits: View,
        stats: View<f32>,
        targets: View<u32>,
    ) -> Result<()> {
        let (rows, width) = logits.shape();
        let at = [
            d_logits.address_as(rows, width),
            logits.address(),
            stats.address_as(rows, 2),
            targets.address_as(rows, 1),
        ];
        self.by_rows(&self.kernels.cross_entropy_backward, logits.shape(), &at)
    }

    pub fn widen(&self, out: View<f32>, input: View) -> Result<()> {
        let (rows, width) = out.shape();
        let at = [out.address(), input.address_as(rows, width)];
        self.launch(&self.kernels.to_fp32, [out.count().div_ceil(THREADS), 1], &at, &[out.count()], &[])
    }

    /// Takes Adam's `step`, counted from 1, and clears the gradients.
    pub fn adam(&self, weights: View, state: AdamState, step: i32) -> Result<()> {
        let ((rows, width), count) = (weights.shape(), weights.count());
        assert!(count.is_multiple_of(4));
        let [masters, gradients, means, squares] =
            [state.masters, state.gradients, state.means, state.squares].map(|view| view.address_as(rows, width));
        let floats =
            [&[AdamState::RATE][..], &AdamState::BETAS, &AdamState::BETAS.map(|beta| 1.0 / (1.0 - beta.powi(step)))];
        let at = [weights.address(), masters, gradients, means, squares];
        self.launch(&self.kernels.adam, [count.div_ceil(4 * THREADS), 1], &at, &[count], &floats.concat())
    }
}

impl NormInputs<'_> {
    fn addresses(&self, (rows, width): (usize, usize)) -> [u64; 4] {
        let input = self.input.address_as(rows, width);
        [input, self.stats.address_as(rows, 2), self.gain.address_as(1, width), optional(self.bias, 1, width)]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    #[ignore = "needs NVRTC, from a CUDA toolkit or PyTorch"]
    fn the_kernels_compile_for_ampere_and_hopper() {
        for capability in [(8, 0), (9, 0)] {
            crate::cuda::compile(super::SOURCE, capability, (13, 0)).unwrap_or_else(|error| panic!("{error}"));
        }
    }
}
