//! Replay by device copies. All workers share one GPU and one child process, and sends, receives
//! and collectives are kernels that exchange data through the GPU's memory.

mod backend;
mod child;
mod device;
mod hosts;

pub use backend::CopyBackend;
pub(crate) use child::serve;
