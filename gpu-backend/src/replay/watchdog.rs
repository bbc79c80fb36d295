//! Telling a stall from a long op, with no knowledge of the schedule.

use std::time::{Duration, Instant};

use debubble_sim::Nanos;

/// Covers copying the largest message that fits on a GPU, and a host thread that loses its core.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Watchdog {
    timeout: Duration,
    progress: usize,
    since: Instant,
}

impl Watchdog {
    /// While a program runs, some op ends at least once in the time of its longest.
    pub(super) fn new(longest_op: Nanos, now: Instant) -> Self {
        Self { timeout: Duration::from_nanos(longest_op.0) + GRACE, progress: 0, since: now }
    }

    /// Whether `progress`, a count of ended ops, has not changed for too long.
    pub(super) fn is_stalled(&mut self, progress: usize, now: Instant) -> bool {
        if progress != self.progress {
            (self.progress, self.since) = (progress, now);
        }
        now - self.since > self.timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_silence_beyond_the_longest_op_is_a_stall() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut watchdog = Watchdog::new(Nanos::from_millis(5000), start);
        assert!(!watchdog.is_stalled(0, at(5)));
        assert!(!watchdog.is_stalled(1, at(7)));
        assert!(!watchdog.is_stalled(1, at(13)));
        assert!(watchdog.is_stalled(1, at(14)));
    }
}
