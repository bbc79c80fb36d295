//! Finding and opening the GPU.
//!
//! The driver comes through cudarc, which panics on a missing library, so [`Gpu::open`] probes
//! first. Every other library is found by [`Library`] and bound with [`bindings!`], because cudarc
//! looks for the names of one CUDA version only, and never inside a pip-installed PyTorch.

mod device;
mod error;
mod library;
mod nvrtc;

pub(crate) use device::{Gpu, QUEUES};
pub use error::GpuError;
pub(crate) use library::{Library, bindings};
#[cfg(test)]
pub(crate) use nvrtc::compile;
