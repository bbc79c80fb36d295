//! Products of any layout through cuBLASLt: bf16 or FP8, single or in a batch.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUstream;
use debubble_model::hardware::{Precision, Product, ProductPass};

use super::cublas::WORKSPACE_BYTES;
use super::{Matrix, Result, View};
use crate::cuda::{Gpu, GpuError, Library, bindings};

const NAME: &str = "cuBLASLt";

// `cudaDataType_t` and `cublasComputeType_t`.
const FP32: c_int = 0;
const BF16: c_int = 14;
const FP8_E4M3: c_int = 28;
const COMPUTE_FP32: c_int = 68;

// Attributes of a product, of a layout and of the search for an algorithm.
const FIRST_IS_TRANSPOSED: c_int = 3;
const SECOND_IS_TRANSPOSED: c_int = 4;
const FAST_ACCUMULATION: c_int = 25;
const BATCH_COUNT: c_int = 5;
const BATCH_STRIDE: c_int = 6;
const MOST_WORKSPACE: c_int = 1;

type Raw = *mut c_void;
type Setter = unsafe extern "C" fn(Raw, c_int, *const c_void, usize) -> c_int;

/// `cublasLtMatmulHeuristicResult_t`, which begins with the algorithm.
type Choice = [u64; 12];

bindings! {
    struct Api {
        fn cublasLtCreate(handle: *mut Raw) -> c_int;
        fn cublasLtDestroy(handle: Raw) -> c_int;
        fn cublasLtGetStatusString(status: c_int) -> *const c_char;
        fn cublasLtMatmulDescCreate(product: *mut Raw, compute: c_int, scale: c_int) -> c_int;
        fn cublasLtMatmulDescSetAttribute(product: Raw, name: c_int, value: *const c_void, bytes: usize) -> c_int;
        fn cublasLtMatmulDescDestroy(product: Raw) -> c_int;
        fn cublasLtMatrixLayoutCreate(layout: *mut Raw, data: c_int, rows: u64, columns: u64, stride: i64) -> c_int;
        fn cublasLtMatrixLayoutSetAttribute(layout: Raw, name: c_int, value: *const c_void, bytes: usize) -> c_int;
        fn cublasLtMatrixLayoutDestroy(layout: Raw) -> c_int;
        fn cublasLtMatmulPreferenceCreate(search: *mut Raw) -> c_int;
        fn cublasLtMatmulPreferenceSetAttribute(search: Raw, name: c_int, value: *const c_void, bytes: usize) -> c_int;
        fn cublasLtMatmulPreferenceDestroy(search: Raw) -> c_int;
        fn cublasLtMatmulAlgoGetHeuristic(
            handle: Raw, product: Raw, a: Raw, b: Raw, c: Raw, d: Raw, search: Raw,
            room: c_int, choices: *mut Choice, count: *mut c_int,
        ) -> c_int;
        fn cublasLtMatmul(
            handle: Raw, product: Raw, alpha: *const f32, a: u64, a_layout: Raw, b: u64, b_layout: Raw,
            beta: *const f32, c: u64, c_layout: Raw, d: u64, d_layout: Raw,
            algorithm: *const Choice, workspace: u64, workspace_bytes: usize, stream: CUstream,
        ) -> c_int;
    }
}

/// An object of the library, with the function that destroys it.
struct Owned(Raw, unsafe extern "C" fn(Raw) -> c_int);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the object is alive, and is not used again.
        unsafe { self.1(self.0) };
    }
}

pub(crate) struct CublasLt {
    api: Api,
    handle: Owned,
    stream: Arc<CudaStream>,
    workspace: Matrix<u8>,
}

/// `result[rows, columns] = left[rows, inner] · right[inner, columns]` for each of a batch, all row-major.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matmul {
    pub precision: Precision,
    pub batch: u64,
    pub rows: u64,
    pub columns: u64,
    pub inner: u64,
    pub left_is_transposed: bool,
    pub right_is_transposed: bool,
    /// Whether it is added to an fp32 result. Otherwise it is written in bf16.
    pub accumulates: bool,
    is_forward: bool,
}

/// A [`Matmul`] with its algorithm chosen.
pub(crate) struct MatmulPlan<'a> {
    library: &'a CublasLt,
    matmul: Matmul,
    product: Owned,
    /// Of the right operand, the left one and the result. cuBLAS is column-major, so it is asked for the transpose.
    layouts: [Owned; 3],
    choice: Choice,
}

impl Matmul {
    pub fn new(product: Product, pass: ProductPass) -> Self {
        let Product { precision, experts: batch, tokens, inputs, outputs } = product;
        let ([rows, columns, inner], transposed) = match pass {
            ProductPass::Forward => ([tokens, outputs, inputs], (false, true)),
            ProductPass::InputGradient => ([tokens, inputs, outputs], (false, false)),
            ProductPass::WeightGradient | ProductPass::WeightGradientBf16 => ([outputs, inputs, tokens], (true, false)),
        };
        // FP8 has only the forward's layout, so frameworks keep transposed copies.
        let (left_is_transposed, right_is_transposed) =
            if precision == Precision::Fp8 { (false, true) } else { transposed };
        let (accumulates, is_forward) = (pass == ProductPass::WeightGradient, pass == ProductPass::Forward);
        Self {
            precision,
            batch,
            rows,
            columns,
            inner,
            left_is_transposed,
            right_is_transposed,
            accumulates,
            is_forward,
        }
    }

    /// Of the left operand, the right one and the result.
    pub fn bytes(&self) -> [usize; 3] {
        let (operand, result) = (self.precision.bytes(), if self.accumulates { 4 } else { 2 });
        [self.rows * self.inner * operand, self.inner * self.columns * operand, self.rows * self.columns * result]
            .map(|bytes| (self.batch * bytes) as usize)
    }
}

impl CublasLt {
    pub fn new(gpu: &Gpu, stream: &Arc<CudaStream>) -> Result<Self> {
        let api = Api::bind(&Library::of_toolkit(NAME, "cublasLt", gpu.cuda_version.0)?)?;
        let workspace = Matrix::zeros(stream, 1, WORKSPACE_BYTES)?;
        // SAFETY: it only writes the handle.
        let handle = api.create(|raw| unsafe { (api.cublasLtCreate)(raw) }, api.cublasLtDestroy)?;
        Ok(Self { api, handle, stream: stream.clone(), workspace })
    }

    /// Takes the library's first suggestion, as PyTorch and Transformer Engine do.
    pub fn plan(&self, matmul: Matmul) -> Result<MatmulPlan<'_>> {
        let (api, Matmul { rows, columns, inner, .. }) = (&self.api, matmul);
        let data = if matmul.precision == Precision::Fp8 { FP8_E4M3 } else { BF16 };
        let layout = |data, (rows, columns), is_transposed| {
            api.layout(data, if is_transposed { (columns, rows) } else { (rows, columns) }, matmul.batch)
        };
        let layouts = [
            layout(data, (inner, columns), matmul.right_is_transposed)?,
            layout(data, (rows, inner), matmul.left_is_transposed)?,
            layout(if matmul.accumulates { FP32 } else { BF16 }, (rows, columns), false)?,
        ];
        let (product, [right, left, result]) = (api.product(&matmul)?, layouts.each_ref().map(|layout| layout.0));
        let (mut choice, mut count) = (Choice::default(), 0);
        self.stream.context().bind_to_thread()?;
        // SAFETY: every object is alive, the limit is a `u64`, and there is room for the one choice that is asked for.
        unsafe {
            let search =
                api.create(|raw| (api.cublasLtMatmulPreferenceCreate)(raw), api.cublasLtMatmulPreferenceDestroy)?;
            api.set(api.cublasLtMatmulPreferenceSetAttribute, &search, MOST_WORKSPACE, WORKSPACE_BYTES as u64)?;
            let (handle, suggest) = (self.handle.0, api.cublasLtMatmulAlgoGetHeuristic);
            api.check(suggest(handle, product.0, right, left, result, result, search.0, 1, &mut choice, &mut count))?;
        }
        if count == 0 {
            return Err(GpuError::failed(NAME, "it has no kernel for this product on this GPU"));
        }
        Ok(MatmulPlan { library: self, matmul, product, layouts, choice })
    }
}

impl MatmulPlan<'_> {
    pub fn run(&self, left: View<u8>, right: View<u8>, result: View<u8>) -> Result<()> {
        assert_eq!([left, right, result].map(|view| view.count()), self.matmul.bytes());
        let CublasLt { api, handle, stream, workspace } = self.library;
        let [right_layout, left_layout, result_layout] = self.layouts.each_ref().map(|layout| layout.0);
        let (beta, result) = (f32::from(u8::from(self.matmul.accumulates)), result.address());
        #[rustfmt::skip]
        // SAFETY: every object is alive, and each view is as large as its layout.
        let status = unsafe {
            (api.cublasLtMatmul)(
                handle.0, self.product.0, &1.0, right.address(), right_layout, left.address(), left_layout,
                &beta, result, result_layout, result, result_layout,
                &self.choice, workspace.view().address(), WORKSPACE_BYTES, stream.cu_stream(),
            )
        };
        api.check(status)
    }
}

impl Api {
    fn check(&self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: cuBLASLt returns a static string for any status.
        Err(GpuError::failed(NAME, unsafe { CStr::from_ptr((self.cublasLtGetStatusString)(status)) }.to_string_lossy()))
    }

    fn create(
        &self,
        make: impl FnOnce(*mut Raw) -> c_int,
        destroy: unsafe extern "C" fn(Raw) -> c_int,
    ) -> Result<Owned> {
        let mut raw = ptr::null_mut();
        self.check(make(&mut raw)).map(|()| Owned(raw, destroy))
    }

    /// # Safety
    /// `setter` must be that of the object's kind, and `T` the attribute's type.
    unsafe fn set<T>(&self, setter: Setter, object: &Owned, name: c_int, value: T) -> Result<()> {
        // SAFETY: the caller vouches for the types, and the library copies the value.
        self.check(unsafe { setter(object.0, name, ptr::from_ref(&value).cast(), size_of::<T>()) })
    }

    /// A batch of row-major matrices.
    fn layout(&self, data: c_int, (rows, columns): (u64, u64), batch: u64) -> Result<Owned> {
        // SAFETY: the count is an `i32` and the stride an `i64`.
        unsafe {
            let make = |raw| (self.cublasLtMatrixLayoutCreate)(raw, data, columns, rows, columns as i64);
            let layout = self.create(make, self.cublasLtMatrixLayoutDestroy)?;
            if batch > 1 {
                self.set(self.cublasLtMatrixLayoutSetAttribute, &layout, BATCH_COUNT, batch as i32)?;
                self.set(self.cublasLtMatrixLayoutSetAttribute, &layout, BATCH_STRIDE, (rows * columns) as i64)?;
            }
            Ok(layout)
        }
    }

    fn product(&self, matmul: &Matmul) -> Result<Owned> {
        let setter = self.cublasLtMatmulDescSetAttribute;
        // SAFETY: the transpositions are `i32`s and the switch is an `i8`.
        unsafe {
            let make = |raw| (self.cublasLtMatmulDescCreate)(raw, COMPUTE_FP32, FP32);
            let product = self.create(make, self.cublasLtMatmulDescDestroy)?;
            self.set(setter, &product, FIRST_IS_TRANSPOSED, i32::from(matmul.right_is_transposed))?;
            self.set(setter, &product, SECOND_IS_TRANSPOSED, i32::from(matmul.left_is_transposed))?;
            // Transformer Engine and torchao sum with less care in the forward only.
            if matmul.precision == Precision::Fp8 && matmul.is_forward {
                self.set(setter, &product, FAST_ACCUMULATION, 1i8)?;
            }
            Ok(product)
        }
    }
}
