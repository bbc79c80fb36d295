//! Why the GPU could not be used.

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use serde::{Deserialize, Serialize};

/// Why the GPU could not be used, with advice where there is any to give.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum GpuError {
    /// This is macOS, Windows or another system on which GPU work is not supported.
    #[error("this command needs Linux and an NVIDIA GPU. On Windows, run it in WSL 2")]
    NotLinux,
    /// The NVIDIA driver's library is not installed.
    #[error(
        "no NVIDIA driver was found (libcuda.so.1), and this command needs a GPU. Run it where `nvidia-smi` works; \
         in a container, pass `--gpus all`"
    )]
    NoDriver,
    /// The driver predates CUDA 12.
    #[error("the NVIDIA driver supports CUDA {major}.{minor}, and CUDA 12 is needed. Install driver 525 or later")]
    OldDriver {
        /// The major version of the newest CUDA that it supports.
        major: u32,
        /// The minor version.
        minor: u32,
    },
    /// The driver is there, and offers no GPU.
    #[error("the NVIDIA driver offers no GPU ({cause}). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES")]
    NoDevice {
        /// What the driver said.
        cause: String,
    },
    /// A library is missing, or lacks a function.
    #[error(
        "{library} could not be loaded: {cause}. Activate a Python environment that has PyTorch for CUDA 12 or 13, \
         which brings it along, or name its folder in DEBUBBLE_CUDA_LIBS"
    )]
    NoLibrary {
        /// The library's name, such as `cuBLAS`.
        library: String,
        /// What was tried, and what went wrong.
        cause: String,
    },
    /// The GPU has too little free memory.
    #[error("the GPU is out of memory")]
    OutOfMemory,
    /// A call failed.
    #[error("{library} failed: {cause}")]
    Failed {
        /// The library's name, such as `CUDA`.
        library: String,
        /// What it said.
        cause: String,
    },
    /// A child process could not be started, or died.
    #[error("{0}")]
    Child(String),
    /// The caller cancelled. Any lines in it say what each worker or process was doing.
    #[error("{}", format!("interrupted\n{}", .0).trim_end())]
    Cancelled(String),
}

impl GpuError {
    pub(crate) fn failed(library: &'static str, cause: impl std::fmt::Display) -> Self {
        Self::Failed { library: library.into(), cause: cause.to_string() }
    }

    pub(crate) fn no_library(library: &'static str, cause: impl std::fmt::Display) -> Self {
        Self::NoLibrary { library: library.into(), cause: cause.to_string() }
    }
}

#[doc(hidden)]
impl From<DriverError> for GpuError {
    fn from(error: DriverError) -> Self {
        match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Self::OutOfMemory,
            _ => Self::failed("CUDA", describe(error)),
        }
    }
}

/// The driver's own message for an error.
pub(super) fn describe(error: DriverError) -> String {
    match (error.error_string(), error.error_name()) {
        (Ok(text), Ok(name)) => format!("{}, {}", text.to_string_lossy(), name.to_string_lossy()),
        _ => format!("error {}", error.0 as u32),
    }
}
