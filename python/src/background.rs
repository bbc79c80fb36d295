//! Runs a command on threads of its own, while the calling thread releases the GIL, shows progress and heeds Ctrl-C.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use debubble_api::{ChildCommand, Monitor, Progress};
use pyo3::prelude::*;

const POLL: Duration = Duration::from_millis(50);

/// How long interrupted work has to end its child processes. Work that never asks whether to stop is then left behind.
const GRACE: Duration = Duration::from_secs(1);

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// What the work and the calling thread tell each other.
struct Shared {
    gpu_child: ChildCommand,
    should_stop: AtomicBool,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    progress: Option<Progress>,
    notes: Vec<String>,
}

impl Shared {
    fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tell(&self, listener: &Bound<'_, PyAny>) -> PyResult<()> {
        let News { progress, notes } = std::mem::take(&mut *self.news());
        notes.into_iter().try_for_each(|note| listener.call_method1("note", (note,)).map(drop))?;
        progress
            .map_or(Ok(()), |progress| listener.call_method1("progress", (progress.message, progress.parts)).map(drop))
    }
}

impl Monitor for Shared {
    fn should_stop(&self) -> bool {
        self.should_stop.load(Ordering::Relaxed)
    }

    fn progress(&self, progress: &Progress) {
        self.news().progress = Some(progress.clone());
    }

    fn note(&self, line: &str) {
        self.news().notes.push(line.into());
    }

    fn gpu_child(&self) -> ChildCommand {
        self.gpu_child.clone()
    }
}

/// A pool for one call. Rayon's global one would have no threads after a `fork`, and hang.
pub fn thread_pool() -> io::Result<rayon::ThreadPool> {
    rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build().map_err(io::Error::other)
}

pub fn run<T: Send + 'static>(
    listener: &Bound<'_, PyAny>,
    gpu_child: ChildCommand,
    work: impl FnOnce(&dyn Monitor) -> T + Send + 'static,
) -> PyResult<T> {
    let (py, pool) = (listener.py(), thread_pool()?);
    let shared = Arc::new(Shared { gpu_child, should_stop: false.into(), news: Mutex::default() });
    let (sender, mut receiver) = mpsc::channel();
    let monitor = Arc::clone(&shared);
    let thread = std::thread::Builder::new().spawn(move || _ = sender.send(pool.install(|| work(&*monitor))))?;
    let mut wait = |time| {
        let receiver = &mut receiver;
        py.detach(move || receiver.recv_timeout(time))
    };
    loop {
        match wait(POLL) {
            Ok(result) => return shared.tell(listener).map(|()| result),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                std::panic::resume_unwind(thread.join().expect_err("only a panic ends the work without a result"))
            }
        }
        if let Err(interruption) = py.check_signals().and_then(|()| shared.tell(listener)) {
            shared.should_stop.store(true, Ordering::Relaxed);
            _ = wait(GRACE);
            return Err(interruption);
        }
    }
}
