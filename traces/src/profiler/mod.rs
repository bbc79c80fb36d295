//! PyTorch profiler traces.
//!
//! A file is read as a stream (`json`) into the few events that matter (`events`). Its forwards and backwards come from
//! annotations or are inferred (`passes`), and each step's kernels are reduced to a few segments (`segments`). The
//! result is a [`Trace`], which is small whatever the file's size. `layout` places the traces of a job in its pipelines.

mod error;
mod events;
mod import;
mod json;
mod kernels;
pub(crate) mod layout;
mod passes;
mod samples;
pub(crate) mod segments;
pub(crate) mod trace;
pub(crate) mod warnings;

pub use error::TraceError;
pub use import::ProfiledRun;
pub(crate) use kernels::nanos;
pub(crate) use passes::Label;
pub use trace::Trace;
