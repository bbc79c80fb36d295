//! Everything that writes programs: generators, the placing of transfers, task graphs, search and
//! other tools' formats.
//!
//! It knows nothing of pictures or CUDA.

mod costs;
mod data_parallel;
mod flight;
mod pipeline;
mod repair;
mod search;
mod task_graph;
mod terapipe;
mod traces;
mod tuned;

pub use costs::*;
pub use data_parallel::*;
pub use flight::*;
pub use pipeline::*;
pub use repair::*;
pub use search::*;
pub use task_graph::*;
pub use terapipe::*;
pub use traces::*;
