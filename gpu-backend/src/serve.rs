//! The entry point of a child process.

use std::panic;

use crate::child::{Parent, Role};
use crate::{os, profile_process, replay};

/// The exit status of a Rust program that panicked.
const PANICKED: i32 = 101;

const BAD_USAGE: i32 = 2;

/// Does the GPU work that the parent asks for, and then ends the process.
///
/// The program of a [`ChildCommand`](crate::ChildCommand) calls this, before it starts a thread or
/// reads standard input. No other process may call it: it changes the environment, and never returns.
pub fn serve_as_child() -> ! {
    // The other threads may be stuck in CUDA or NCCL, so a panic on any thread ends the process.
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        os::exit_now(PANICKED)
    }));
    match Role::of_this_process() {
        Ok(Role::Profiler) => profile_process::serve(&Parent::connect()),
        Ok(Role::CopyReplay) => replay::serve_copies(&Parent::connect()),
        Ok(Role::NcclRanks) => replay::serve_nccl(&Parent::connect()),
        Err(cause) => {
            eprintln!("error: {cause}");
            os::exit_now(BAD_USAGE)
        }
    }
    os::exit_now(0)
}
