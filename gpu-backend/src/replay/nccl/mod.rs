//! Replay through real NCCL.
//!
//! The calling process directs the run, and touches no GPU. The ranks live in child processes, which
//! stay up from program to program, and are replaced after a program that went wrong.

mod api;
mod backend;
mod child;
mod comms;
mod handshake;
mod hosts;
mod launcher;
mod links;
mod loaded;
mod merge;
mod payload;
mod placement;
mod pool;
mod protocol;
mod ranks;
mod rendezvous;
mod run_settings;
mod session;

pub use backend::{NcclBackend, NcclOptions};
pub(crate) use child::serve;
pub use links::Link;
pub use placement::{RankLayout, Sharing};
pub use rendezvous::Rendezvous;
