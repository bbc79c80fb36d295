//! Showing a search's progress on a terminal, and ending it at the time limit or on Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use debubble_schedules::SearchMonitor;
use debubble_sim::Nanos;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Its line is cleared when it is dropped.
pub struct Monitor {
    deadline: Option<Instant>,
    is_interrupted: Arc<AtomicBool>,
    bar: ProgressBar,
}

impl Monitor {
    pub fn new(time_limit: Option<Nanos>) -> Self {
        let is_interrupted = Arc::new(AtomicBool::new(false));
        if time_limit.is_some() {
            let flag = Arc::clone(&is_interrupted);
            // Without the handler, Ctrl-C ends the process as usual.
            _ = ctrlc::set_handler(move || flag.store(true, Ordering::Relaxed));
        }
        let style = ProgressStyle::with_template("{spinner} searching for {elapsed}{msg}").expect("a valid template");
        let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        let deadline = time_limit.and_then(|limit| Instant::now().checked_add(Duration::from_nanos(limit.0)));
        Self { deadline, is_interrupted, bar }
    }
}

impl SearchMonitor for Monitor {
    fn should_stop(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn report(&self, best: Nanos, lower_bound: Nanos) {
        self.bar.set_message(format!(": {best} so far, and nothing beats {lower_bound}"));
    }
}
