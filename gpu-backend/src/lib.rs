//! Profiling and replay on a real GPU. This is the only crate with `unsafe`.
//!
//! A replay gets the program and its costs, and never the simulator's matching, order or predicted
//! times: otherwise agreement would prove nothing. CUDA is loaded at run time, so the crate builds
//! without it.
//!
//! The caller's process never loads CUDA, changes its environment, handles a signal or exits. All
//! GPU work runs in child processes: the caller names their program in a [`ChildCommand`], and that
//! program calls [`serve_as_child`]. The children need Linux. Elsewhere, starting one is an error.
//!
//! The crate serves debubble's own crates, and all of it may change in any release.

#![allow(unsafe_code)]
#![doc(hidden)]

mod child;
mod cuda;
mod os;
mod profile;
mod profile_process;
mod replay;
mod serve;

pub use child::{Caller, ChildCommand};
pub use cuda::GpuError;
pub use profile::{OperatorOutcome, OperatorScan, ProfileEffort, ProfileError, ProfileGrid, ProfileScan};
pub use profile_process::ProfilerProcess;
pub use replay::{
    Accuracy, Backend, Calibration, Compute, CopyBackend, LayerProbe, LayerSetup, Link, NcclBackend, NcclOptions,
    Observation, Optimizer, RankLayout, Readings, Rendezvous, ReplayError, Sharing, SmClock, TrainSetup, Trained,
};
pub use serve::serve_as_child;
