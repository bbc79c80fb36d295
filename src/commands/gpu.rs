//! How the GPU commands start their child processes, and stop at Ctrl-C.

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use debubble_gpu::{Caller, ChildCommand};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

static COMMAND: LazyLock<ChildCommand> = LazyLock::new(|| {
    _ = ctrlc::set_handler(|| INTERRUPTED.store(true, Relaxed));
    ChildCommand { program: std::env::current_exe().unwrap_or("debubble".into()), args: vec!["gpu-child".into()] }
});

pub fn caller() -> Caller<'static> {
    Caller { command: &COMMAND, is_cancelled: &|| INTERRUPTED.load(Relaxed) }
}

pub fn warn(message: &str) {
    crate::files::print_note(format_args!("warning: {message}"));
}
