//! The child processes that do all GPU work.
//!
//! Ending a process is the only sure way to free a GPU from a hung kernel or a hung NCCL. It also
//! keeps CUDA's environment variables and crashes away from the caller.
//!
//! Parent and child exchange lines of JSON over a socket, which is the child's standard input. The
//! child ends when that socket closes or its parent dies.

mod client;
mod command;
mod lines;
mod parent;
mod process;

pub(crate) use client::Client;
pub use command::{Caller, ChildCommand};
pub(crate) use command::{POLL_INTERVAL, Role};
pub(crate) use lines::write_line;
pub(crate) use parent::Parent;
pub(crate) use process::{Process, check_system};
