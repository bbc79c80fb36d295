//! Schedules in which every worker runs the whole model on its own data.
//!
//! Their collectives and messages have sizes and no times: give them times from a link table with
//! [`Program::fill_transfer_times`](debubble_sim::Program::fill_transfer_times).

mod ddp;
mod error;
mod inter_batch;
mod layer_file;
mod op_list;
mod single_process;

pub use ddp::{Ddp, Fsdp};
pub use error::DataParallelError;
pub use inter_batch::InterBatch;
pub use single_process::{Launcher, SingleProcess};
