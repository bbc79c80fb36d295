//! The `debubble` binary.

use std::env;
use std::process::ExitCode;

use debubble_api::ChildCommand;

/// It asks for huge pages. With small ones, page faults are a quarter of a large simulation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let program = env::current_exe().unwrap_or_else(|_| "debubble".into());
    debubble::run(env::args_os(), &ChildCommand::new(program, [debubble::GPU_CHILD])).into()
}
