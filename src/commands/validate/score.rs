//! Holding the timed cases against their targets.

use super::timing::{Bench, Case};

pub const MEAN_TARGET: f64 = 0.02;
pub const WORST_TARGET: f64 = 0.05;

/// Two schedules whose measured steps differ by more than this have a winner that must be named.
pub const CLEAR_LEAD: f64 = 0.05;

#[derive(Debug, PartialEq)]
pub struct Score<'a> {
    pub cases: usize,
    pub mean_error: f64,
    pub worst_error: f64,
    /// Pairs of schedules, on the same workers and stages, with a clear winner.
    pub contests: usize,
    /// Those whose winner was not predicted: where, the winner and the loser.
    pub upsets: Vec<(&'a Bench, &'a Case, &'a Case)>,
    pub throttled: usize,
}

impl<'a> Score<'a> {
    pub fn of(benches: &'a [Bench]) -> Self {
        let cases = || benches.iter().flat_map(|bench| &bench.cases);
        let errors = || cases().map(|case| case.error().abs());
        let pairs = |bench: &'a Bench| {
            bench.cases.iter().flat_map(move |winner| bench.cases.iter().map(move |loser| (bench, winner, loser)))
        };
        let is_contest = |winner: &Case, loser: &Case| {
            winner.stages == loser.stages
                && loser.measured_ns.0 as f64 > winner.measured_ns.0 as f64 * (1.0 + CLEAR_LEAD)
        };
        let contests = || benches.iter().flat_map(pairs).filter(|(_, winner, loser)| is_contest(winner, loser));
        Self {
            cases: cases().count(),
            mean_error: errors().sum::<f64>() / cases().count().max(1) as f64,
            worst_error: errors().fold(0.0, f64::max),
            contests: contests().count(),
            upsets: contests().filter(|(_, winner, loser)| winner.predicted_ns >= loser.predicted_ns).collect(),
            throttled: cases().filter(|case| case.sm_clock.is_some_and(|clock| clock.is_throttled())).count(),
        }
    }

    pub fn is_met(&self) -> bool {
        self.mean_error <= MEAN_TARGET && self.worst_error <= WORST_TARGET && self.upsets.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use debubble_sim::{Bytes, Nanos};

    use super::super::timing::Stages;
    use super::*;
    use crate::commands::replay::transport::Via;

    fn bench(times: &[(Stages, u64, u64)]) -> [Bench; 1] {
        let case = |&(stages, predicted, measured): &(Stages, u64, u64)| Case {
            schedule: measured.to_string(),
            stages,
            layout: vec![],
            message_bytes: Bytes(0),
            predicted_ns: Nanos(predicted),
            measured_ns: Nanos(measured),
            runs_ns: vec![],
            sm_clock: None,
        };
        let cases = times.iter().map(case).collect();
        [Bench { via: Via::Copy, workers: 2, table: Default::default(), layer_alone: None, sm_clock: None, cases }]
    }

    #[test]
    fn each_target_can_be_missed_alone() {
        use Stages::*;
        let is_met = |times: &[_]| Score::of(&bench(times)).is_met();
        let exact = [(Uneven, 1000, 1000); 3];
        assert!(is_met(&[(Even, 1010, 1000), (Even, 1080, 1100)]));
        assert!(!is_met(&[(Even, 1030, 1000), (Even, 970, 1000)]));
        assert!(!is_met(&[&exact[..], &[(Even, 940, 1000)]].concat()));
        assert!(!is_met(&[&exact[..], &[(Even, 1030, 1000), (Even, 1029, 1060)]].concat()));
    }

    #[test]
    fn only_clear_leads_on_the_same_stages_are_contests() {
        let benches = bench(&[(Stages::Even, 104, 100), (Stages::Even, 103, 105), (Stages::Uneven, 200, 200)]);
        assert_eq!(Score::of(&benches).contests, 0);
    }
}
