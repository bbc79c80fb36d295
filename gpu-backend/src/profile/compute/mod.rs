//! A stream, with the libraries and kernels that put a transformer's work on it.
//!
//! Only constructors allocate or wait. Everything else queues work and returns, so several streams
//! can run side by side, each in a context of its own. One thread uses a stream at a time.

mod attention;
mod attention_graphs;
mod cublas;
mod cublas_lt;
mod cudnn;
mod kernels;
mod matrix;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use half::bf16;

use crate::cuda::{Gpu, GpuError};
pub(crate) use attention::{Attention, AttentionShape};
use cublas::Cublas;
pub(crate) use cublas_lt::{CublasLt, Matmul};
use cudnn::{Cudnn, Engine};
use kernels::Kernels;
pub(crate) use kernels::{Activation, AdamState, NormInputs, Positions};
pub(crate) use matrix::{Element, Matrix, View};

pub(crate) type Result<T> = std::result::Result<T, GpuError>;

/// A stream, and what it takes to run layers on it.
pub(crate) struct ComputeStream {
    pub stream: Arc<CudaStream>,
    pub cublas: Cublas,
    cudnn: Arc<Cudnn>,
    kernels: Kernels,
    /// Attention's forward and backward, where they were compiled ahead of their use.
    compiled: RefCell<HashMap<AttentionShape, Result<[Engine; 2]>>>,
    /// The seed of the next random matrix.
    seed: Cell<u64>,
}

impl ComputeStream {
    /// Everything is made in the stream's own context. For a partition of the GPU, give its number of SMs.
    pub fn new(gpu: &Gpu, stream: Arc<CudaStream>, sm_count: Option<u32>) -> Result<Self> {
        if gpu.context.compute_capability()?.0 < 8 {
            let cause = format!("the {} has no bf16; an Ampere GPU or a later one is needed", gpu.name);
            return Err(GpuError::failed("CUDA", cause));
        }
        Ok(Self {
            kernels: Kernels::load(gpu, &stream)?,
            cublas: Cublas::new(gpu, &stream, sm_count)?,
            cudnn: Arc::new(Cudnn::new(&stream, gpu.cuda_version.0)?),
            stream,
            compiled: RefCell::default(),
            seed: Cell::new(0),
        })
    }

    /// The libraries' versions, such as `cuBLAS 13.1.0, cuDNN 9.19.0`.
    pub fn versions(&self) -> String {
        let dotted = |version: usize| format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100);
        format!("cuBLAS {}, cuDNN {}", dotted(self.cublas.version), dotted(self.cudnn.version))
    }

    pub fn zeros<T: Element>(&self, rows: usize, columns: usize) -> Result<Matrix<T>> {
        Matrix::zeros(&self.stream, rows, columns)
    }

    /// Values of mean 0 and variance 1. Zeros would draw less power, and so run faster than real data.
    pub fn random(&self, rows: usize, columns: usize) -> Result<Matrix> {
        self.random_around(rows, columns, 0.0, 1.0)
    }

    pub fn random_around(&self, rows: usize, columns: usize, mean: f32, deviation: f32) -> Result<Matrix> {
        let matrix = self.zeros::<bf16>(rows, columns)?;
        self.randomize(matrix.view(), self.next_seed(), mean, deviation * 3f32.sqrt())?;
        Ok(matrix)
    }

    fn next_seed(&self) -> u64 {
        self.seed.replace(self.seed.get() + 1)
    }
}
