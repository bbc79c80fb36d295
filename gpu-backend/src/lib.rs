//! Profiling and replay on a real GPU. This is the only crate with `unsafe`.
//!
//! A replay gets the program and its costs, and never the simulator's matching, order or predicted
//! times: otherwise agreement would prove nothing. CUDA is loaded at run time, so the crate builds
//! without it.
//!
//! It serves the `debubble` binary, and all of it may change in any release.

#![allow(unsafe_code)]
#![doc(hidden)]

mod cuda;
mod profile;
mod replay;

pub use cuda::*;
pub use profile::*;
pub use replay::*;
