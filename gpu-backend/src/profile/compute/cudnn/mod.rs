//! cuDNN's graph interface: as much of it as fused attention needs.

mod descriptor;
mod graph;
mod plan;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUstream;

use super::Result;
use crate::cuda::{GpuError, Library, bindings};
pub(super) use graph::{Data, Graph, Layout, Pointwise, Reduction, Scalar, Tensor};
pub(super) use plan::{Engine, Plan};

const NAME: &str = "cuDNN";

/// The first version that takes any lengths with a context, and clears its own accumulators.
const OLDEST_VERSION: usize = 90_600;

const DEVICE_ALLOCATION_FAILED: c_int = 4004;

type Raw = *mut c_void;

bindings! {
    struct Api {
        fn cudnnGetVersion() -> usize;
        fn cudnnGetCudartVersion() -> usize;
        fn cudnnGetErrorString(status: c_int) -> *const c_char;
        fn cudnnGetLastErrorString(message: *mut u8, size: usize);
        fn cudnnCreate(handle: *mut Raw) -> c_int;
        fn cudnnDestroy(handle: Raw) -> c_int;
        fn cudnnSetStream(handle: Raw, stream: CUstream) -> c_int;
        fn cudnnBackendCreateDescriptor(kind: c_int, descriptor: *mut Raw) -> c_int;
        fn cudnnBackendDestroyDescriptor(descriptor: Raw) -> c_int;
        fn cudnnBackendFinalize(descriptor: Raw) -> c_int;
        fn cudnnBackendSetAttribute(
            descriptor: Raw, name: c_int, kind: c_int, count: i64, values: *const c_void,
        ) -> c_int;
        fn cudnnBackendGetAttribute(
            descriptor: Raw, name: c_int, kind: c_int, room: i64, count: *mut i64, values: *mut c_void,
        ) -> c_int;
        fn cudnnBackendExecute(handle: Raw, plan: Raw, arguments: Raw) -> c_int;
    }
}

/// A handle, tied to one stream.
pub(super) struct Cudnn {
    api: Api,
    handle: Raw,
    stream: Arc<CudaStream>,
    pub version: usize,
}

// SAFETY: a handle belongs to no thread.
unsafe impl Send for Cudnn {}
// SAFETY: several threads may compile with one handle. Only a `Plan` runs work on it, and those stay on one thread.
unsafe impl Sync for Cudnn {}

impl Cudnn {
    /// `driver_major` is the newest CUDA that the driver supports.
    pub fn new(stream: &Arc<CudaStream>, driver_major: u32) -> Result<Self> {
        let (api, version) = Library::find_usable(NAME, &["libcudnn.so.9"], |library| {
            let (api, path) = (Api::bind(&library)?, library.path.display());
            // SAFETY: they take no arguments and need no handle.
            let (version, cuda) = unsafe { ((api.cudnnGetVersion)(), (api.cudnnGetCudartVersion)() / 1000) };
            let cause = if version < OLDEST_VERSION {
                format!("{path} is version 9.{}, and 9.6 is needed", version / 100 % 100)
            } else if cuda > driver_major as usize {
                format!("{path} is built for CUDA {cuda}, and the driver supports CUDA {driver_major}")
            } else {
                return Ok((api, version));
            };
            Err(GpuError::no_library(NAME, cause))
        })?;
        let mut handle = ptr::null_mut();
        stream.context().bind_to_thread()?;
        // SAFETY: it only writes the handle.
        api.check(unsafe { (api.cudnnCreate)(&mut handle) })?;
        let cudnn = Self { api, handle, stream: stream.clone(), version };
        // SAFETY: the handle is alive, and `cudnn` keeps the stream for as long.
        api.check(unsafe { (api.cudnnSetStream)(handle, stream.cu_stream()) })?;
        Ok(cudnn)
    }

    /// The value that this version expects in place of a masked attention score.
    pub fn masked_score(&self) -> f32 {
        if self.version < 91_000 { f32::MIN } else { f32::NEG_INFINITY }
    }
}

impl Drop for Cudnn {
    fn drop(&mut self) {
        if self.stream.context().bind_to_thread().is_ok() {
            // SAFETY: the handle is alive, and is not used again.
            unsafe { (self.api.cudnnDestroy)(self.handle) };
        }
    }
}

impl Api {
    fn check(&self, status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            DEVICE_ALLOCATION_FAILED => Err(GpuError::OutOfMemory),
            _ => {
                let mut detail = [0; 1024];
                // SAFETY: the buffer has the size given, and cuDNN returns a static string for any status.
                let name = unsafe {
                    (self.cudnnGetLastErrorString)(detail.as_mut_ptr(), detail.len());
                    CStr::from_ptr((self.cudnnGetErrorString)(status)).to_string_lossy()
                };
                let detail = CStr::from_bytes_until_nul(&detail).unwrap_or_default().to_string_lossy();
                Err(GpuError::failed(NAME, format!("{name} {detail}").trim_end()))
            }
        }
    }
}
