//! How often a point is repeated, and the statistics of the repeats.

use std::ops::Range;

use debubble_model::MeasuredTime;
use debubble_sim::Nanos;

/// More repeats than this tell nothing new.
const MOST_ROUNDS: usize = 10_000;

/// How long each point is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct ProfileEffort {
    /// How long it runs before anything counts, so that the GPU settles at the clock that the load allows.
    pub warm_up: Nanos,
    /// The least time for which it then runs.
    pub time: Nanos,
    /// The least number of repeats in that time.
    pub repeats: u32,
}

impl Default for ProfileEffort {
    fn default() -> Self {
        Self { warm_up: Nanos::from_millis(500), time: Nanos::from_millis(500), repeats: 5 }
    }
}

/// One run of one pass.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PassTime {
    pub device: Nanos,
    pub host: Nanos,
}

/// Rounds of passes that run one after another.
pub(super) struct Rounds {
    effort: ProfileEffort,
    /// When the warm-up ended, and when the latest round did.
    warm_at: Nanos,
    now: Nanos,
    counted: Vec<Vec<PassTime>>,
}

impl Rounds {
    pub fn new(effort: ProfileEffort) -> Self {
        Self { effort, warm_at: Nanos::ZERO, now: Nanos::ZERO, counted: Vec::new() }
    }

    /// Takes a round that ended at `now`. It counts if it began after the warm-up.
    pub fn push(&mut self, round: Vec<PassTime>, now: Nanos) {
        if self.now < self.effort.warm_up {
            self.warm_at = now;
        } else {
            self.counted.push(round);
        }
        self.now = now;
    }

    pub fn are_enough(&self) -> bool {
        let is_long_enough = self.now - self.warm_at >= self.effort.time || self.counted.len() >= MOST_ROUNDS;
        is_long_enough && self.counted.len() >= self.effort.repeats.max(1) as usize
    }

    /// The time of some neighbouring passes together.
    pub fn timing(&self, passes: Range<usize>) -> Option<MeasuredTime> {
        let of = |side: fn(&PassTime) -> Nanos| {
            let sums = self.counted.iter().map(|round| round[passes.clone()].iter().map(side).sum());
            MeasuredTime::of_samples(&sums.collect::<Vec<Nanos>>())
        };
        let (mut timing, host) = (of(|pass| pass.device)?, of(|pass| pass.host)?);
        (timing.host, timing.host_spread) = (Some(host.mean), host.spread);
        Some(timing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs rounds of two passes with the given device times, until there are enough.
    fn run(warm_up: u64, time: u64, repeats: u32, times: impl Fn(u64) -> [u64; 2]) -> Rounds {
        let mut rounds = Rounds::new(ProfileEffort { warm_up: Nanos(warm_up), time: Nanos(time), repeats });
        for index in 0.. {
            let round = times(index).map(|time| PassTime { device: Nanos(time), host: Nanos(7) });
            rounds.push(round.into(), rounds.now + round[0].device + round[1].device);
            if rounds.are_enough() {
                break;
            }
        }
        rounds
    }

    #[test]
    fn the_warm_up_does_not_count() {
        let rounds = run(1500, 0, 3, |index| if index < 2 { [500, 500] } else { [10, 20] });
        assert_eq!(rounds.counted.len(), 3);
        assert_eq!(rounds.timing(0..1).unwrap().mean, Nanos(10));
    }

    #[test]
    fn it_takes_both_the_time_and_the_repeats() {
        assert_eq!(run(100, 1000, 3, |_| [40, 60]).counted.len(), 10);
        assert_eq!(run(100, 1000, 12, |_| [40, 60]).counted.len(), 12);
        assert_eq!(run(0, u64::MAX, 0, |_| [0, 0]).counted.len(), MOST_ROUNDS);
    }

    #[test]
    fn the_spread_of_two_passes_is_that_of_their_sums() {
        let rounds = run(0, 0, 4, |index| if index % 2 == 0 { [100, 300] } else { [300, 100] });
        let (first, both) = (rounds.timing(0..1).unwrap(), rounds.timing(0..2).unwrap());
        assert_eq!((first.mean, first.spread), (Nanos(200), Some(Nanos(100))));
        assert_eq!((both.mean, both.spread, both.host), (Nanos(400), Some(Nanos(0)), Some(Nanos(14))));
    }
}
