//! The three matrix products of a linear layer, in bf16 with fp32 accumulation.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUstream;

use super::{Matrix, Result, View};
use crate::cuda::{Gpu, GpuError, Library, bindings};

const NAME: &str = "cuBLAS";

/// What NVIDIA recommends for Hopper and later GPUs.
pub(super) const WORKSPACE_BYTES: usize = 32 << 20;

const PLAIN: c_int = 0;
const TRANSPOSED: c_int = 1;
const FP32: c_int = 0;
const BF16: c_int = 14;
const COMPUTE_FP32: c_int = 68;
const DEFAULT_ALGORITHM: c_int = -1;
const ALLOCATION_FAILED: c_int = 3;

type Handle = *mut c_void;

bindings! {
    struct Api {
        fn cublasCreate_v2(handle: *mut Handle) -> c_int;
        fn cublasDestroy_v2(handle: Handle) -> c_int;
        fn cublasGetVersion_v2(handle: Handle, version: *mut c_int) -> c_int;
        fn cublasSetStream_v2(handle: Handle, stream: CUstream) -> c_int;
        fn cublasSetWorkspace_v2(handle: Handle, workspace: u64, bytes: usize) -> c_int;
        fn cublasSetSmCountTarget(handle: Handle, count: c_int) -> c_int;
        fn cublasGetStatusString(status: c_int) -> *const c_char;
        fn cublasGemmEx(
            handle: Handle, a_form: c_int, b_form: c_int, m: c_int, n: c_int, k: c_int, alpha: *const f32,
            a: u64, a_type: c_int, a_stride: c_int, b: u64, b_type: c_int, b_stride: c_int,
            beta: *const f32, c: u64, c_type: c_int, c_stride: c_int, compute: c_int, algorithm: c_int,
        ) -> c_int;
    }
}

pub(crate) struct Cublas {
    api: Api,
    handle: Handle,
    stream: Arc<CudaStream>,
    workspace: Matrix<u8>,
    pub(super) version: usize,
}

impl Cublas {
    pub(super) fn new(gpu: &Gpu, stream: &Arc<CudaStream>, sm_count: Option<u32>) -> Result<Self> {
        let api = Api::bind(&Library::of_toolkit(NAME, "cublas", gpu.cuda_version.0)?)?;
        let workspace = Matrix::zeros(stream, 1, WORKSPACE_BYTES)?;
        let (mut handle, mut version) = (ptr::null_mut(), 0);
        stream.context().bind_to_thread()?;
        // SAFETY: it only writes the handle.
        api.check(unsafe { (api.cublasCreate_v2)(&mut handle) })?;
        let mut cublas = Self { api, handle, stream: stream.clone(), workspace, version: 0 };
        // SAFETY: the handle is alive, and `cublas` keeps the stream and the workspace for as long.
        unsafe {
            api.check((api.cublasSetStream_v2)(handle, stream.cu_stream()))?;
            api.check((api.cublasSetWorkspace_v2)(handle, cublas.workspace.view().address(), WORKSPACE_BYTES))?;
            api.check((api.cublasSetSmCountTarget)(handle, sm_count.unwrap_or(0) as c_int))?;
            api.check((api.cublasGetVersion_v2)(handle, &mut version))?;
        }
        cublas.version = version as usize;
        Ok(cublas)
    }

    /// `output = input · weightᵀ`.
    pub fn forward(&self, output: View, input: View, weight: View) -> Result<()> {
        self.multiply((output, BF16), 0.0, (input, PLAIN), (weight, TRANSPOSED))
    }

    /// `d_input = d_output · weight`.
    pub fn input_gradient(&self, d_input: View, d_output: View, weight: View) -> Result<()> {
        self.multiply((d_input, BF16), 0.0, (d_output, PLAIN), (weight, PLAIN))
    }

    /// `d_weight += d_outputᵀ · input`.
    pub fn add_weight_gradient(&self, d_weight: View<f32>, d_output: View, input: View) -> Result<()> {
        self.multiply((d_weight, FP32), 1.0, (d_output, TRANSPOSED), (input, PLAIN))
    }

    /// `c = a · b + beta · c`. cuBLAS is column-major, so it is asked for `cᵀ = bᵀ · aᵀ`.
    fn multiply<T>(&self, c: (View<T>, c_int), beta: f32, a: (View, c_int), b: (View, c_int)) -> Result<()> {
        let shape = |(view, form): (View, c_int)| match view.shape() {
            (rows, columns) if form == PLAIN => (rows, columns),
            (rows, columns) => (columns, rows),
        };
        let ((m, k), (inner, n)) = (shape(a), shape(b));
        assert_eq!(k, inner);
        let int = |size: usize| c_int::try_from(size).map_err(|_| GpuError::failed(NAME, "a matrix is too large"));
        self.stream.context().bind_to_thread()?;
        #[rustfmt::skip]
        // SAFETY: the three shapes agree, and each view is as large as its shape.
        let status = unsafe {
            (self.api.cublasGemmEx)(
                self.handle, b.1, a.1, int(n)?, int(m)?, int(k)?, &1.0,
                b.0.address(), BF16, int(b.0.shape().1)?, a.0.address(), BF16, int(a.0.shape().1)?,
                &beta, c.0.address_as(m, n), c.1, int(n)?, COMPUTE_FP32, DEFAULT_ALGORITHM,
            )
        };
        self.api.check(status)
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        if self.stream.context().bind_to_thread().is_ok() {
            // SAFETY: the handle is alive, and is not used again.
            unsafe { (self.api.cublasDestroy_v2)(self.handle) };
        }
    }
}

impl Api {
    fn check(&self, status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            ALLOCATION_FAILED => Err(GpuError::OutOfMemory),
            _ => {
                // SAFETY: cuBLAS returns a static string for any status.
                let text = unsafe { CStr::from_ptr((self.cublasGetStatusString)(status)) };
                Err(GpuError::failed(NAME, text.to_string_lossy()))
            }
        }
    }
}
