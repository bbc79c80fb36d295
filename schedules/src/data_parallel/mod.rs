//! Schedules in which every worker runs the whole model on its own data.
//!
//! Their collectives and messages have sizes and no times: give them times from a link table with
//! [`Program::fill_transfer_times`](debubble_sim::Program::fill_transfer_times).

mod ddp;
mod fsdp;
mod inter_batch;
mod layers;
mod script;
mod single_process;

pub use ddp::Ddp;
pub use fsdp::{Fsdp, Reshard};
pub use inter_batch::InterBatch;
pub use layers::Layer;
pub use script::DataParallelError;
pub use single_process::{Launcher, SingleProcess};
