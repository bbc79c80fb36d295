//! Comparing the timed cases with their targets.

use super::timing::{TimingCase, TimingGroup};

pub(super) const MEAN_TARGET: f64 = 0.02;
pub(super) const WORST_TARGET: f64 = 0.05;

/// Two schedules whose measured steps differ by more than this have a winner that the prediction must name.
pub(super) const CLEAR_LEAD: f64 = 0.05;

#[derive(Debug, PartialEq)]
pub(super) struct Score<'a> {
    pub cases: usize,
    pub mean_error: f64,
    pub worst_error: f64,
    /// Pairs of schedules, on the same workers and stages, with a clear winner.
    pub clear_pairs: usize,
    /// Those whose winner was not predicted: where, the winner and the loser.
    pub wrong_winners: Vec<(&'a TimingGroup, &'a TimingCase, &'a TimingCase)>,
    pub throttled: usize,
}

impl<'a> Score<'a> {
    pub fn of(groups: &'a [TimingGroup]) -> Self {
        let cases = || groups.iter().flat_map(|group| &group.cases);
        let errors = || cases().map(|case| case.error().abs());
        let pairs = |group: &'a TimingGroup| {
            group.cases.iter().flat_map(move |winner| group.cases.iter().map(move |loser| (group, winner, loser)))
        };
        let is_clear = |winner: &TimingCase, loser: &TimingCase| {
            winner.stages == loser.stages && loser.measured.0 as f64 > winner.measured.0 as f64 * (1.0 + CLEAR_LEAD)
        };
        let clear_pairs = || groups.iter().flat_map(pairs).filter(|(_, winner, loser)| is_clear(winner, loser));
        Self {
            cases: cases().count(),
            mean_error: errors().sum::<f64>() / cases().count().max(1) as f64,
            worst_error: errors().fold(0.0, f64::max),
            clear_pairs: clear_pairs().count(),
            wrong_winners: clear_pairs().filter(|(_, winner, loser)| winner.predicted >= loser.predicted).collect(),
            throttled: cases().filter(|case| case.sm_clock.is_some_and(|clock| clock.is_throttled())).count(),
        }
    }

    pub fn is_met(&self) -> bool {
        self.mean_error <= MEAN_TARGET && self.worst_error <= WORST_TARGET && self.wrong_winners.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use debubble_sim::{Bytes, Nanos};

    use super::super::timing::StageSplit;
    use super::*;
    use crate::replay::Via;

    fn group(times: &[(StageSplit, u64, u64)]) -> [TimingGroup; 1] {
        let case = |&(stages, predicted, measured): &(StageSplit, u64, u64)| TimingCase {
            schedule: measured.to_string(),
            stages,
            layout: vec![],
            message: Bytes(0),
            predicted: Nanos(predicted),
            measured: Nanos(measured),
            runs: vec![],
            sm_clock: None,
        };
        let cases = times.iter().map(case).collect();
        [TimingGroup {
            via: Via::Copy,
            workers: 2,
            table: Default::default(),
            layer_alone: None,
            sm_clock: None,
            cases,
        }]
    }

    #[test]
    fn each_target_can_be_missed_alone() {
        use StageSplit::*;
        let is_met = |times: &[_]| Score::of(&group(times)).is_met();
        let exact = [(Uneven, 1000, 1000); 3];
        assert!(is_met(&[(Even, 1010, 1000), (Even, 1080, 1100)]));
        assert!(!is_met(&[(Even, 1030, 1000), (Even, 970, 1000)]));
        assert!(!is_met(&[&exact[..], &[(Even, 940, 1000)]].concat()));
        assert!(!is_met(&[&exact[..], &[(Even, 1030, 1000), (Even, 1029, 1060)]].concat()));
    }

    #[test]
    fn only_clear_leads_on_the_same_stages_count() {
        let groups =
            group(&[(StageSplit::Even, 104, 100), (StageSplit::Even, 103, 105), (StageSplit::Uneven, 200, 200)]);
        assert_eq!(Score::of(&groups).clear_pairs, 0);
    }
}
