//! The course of a search: the built-ins, and then rounds of attempts, each twice as long as the last.
//!
//! A round's attempts and their seeds are fixed before it begins, and their results are taken in that
//! order. So the number of cores changes nothing but the time that it takes.

use debubble_sim::Nanos;
use fastrand::Rng;
use rayon::prelude::*;

use super::attempt::{Attempt, Record, Start};
use super::model::{Order, Time};
use super::opening::{Opening, Winner};
use super::solver::{self, Answer};
use super::track::{Ground, Track};
use super::{Search, SearchError, SearchMonitor, SearchResult, setting};
use crate::Costs;

/// The attempts in a round. A search without a fixed amount of work has one for each core, if that is more.
const ATTEMPTS: usize = 8;
/// The least and the most work of an attempt in the first round, which is enough for so many passes.
const FIRST_WORK: (u64, u64) = (50_000, 400_000);
const FIRST_PASSES: u64 = 8;
/// The work of one of the solver's steps, for each op.
const SOLVER_WORK: u64 = 6;

struct Rounds<'a> {
    search: &'a Search,
    costs: &'a [Costs],
    monitor: &'a dyn SearchMonitor,
    grounds: Vec<Ground>,
    tracks: Vec<Track>,
    winner: Winner,
    rng: Rng,
}

pub(super) fn run(search: &Search, costs: &[Costs], monitor: &dyn SearchMonitor) -> Result<SearchResult, SearchError> {
    let Opening { grounds, tracks, winner, best_built_in } = Opening::new(search, costs)?;
    let mut rounds = Rounds { search, costs, monitor, grounds, tracks, winner, rng: Rng::with_seed(search.seed) };
    rounds.run();
    let lower_bound = Nanos(rounds.bound() as u64);
    let Winner { pipeline, costs, stage_order, length } = rounds.winner;
    Ok(SearchResult { pipeline, costs, stage_order, time: Nanos(length as u64), lower_bound, best_built_in })
}

impl Rounds<'_> {
    fn run(&mut self) {
        let largest = self.tracks.iter().map(|track| track.model.op_count()).max().unwrap_or(0);
        let mut work = (FIRST_PASSES * largest as u64).clamp(FIRST_WORK.0, FIRST_WORK.1);
        let mut spent: u64 = 0;
        for round in 0.. {
            self.monitor.report(Nanos(self.winner.length as u64), Nanos(self.bound() as u64));
            self.tracks.retain(|track| self.grounds[track.ground].bound < self.winner.length);
            let is_spent = self.search.work.is_some_and(|allowed| spent + work * ATTEMPTS as u64 > allowed);
            // However short the time, there is one greedy order from each attempt of the first round.
            if self.tracks.is_empty() || round > 0 && (is_spent || self.monitor.should_stop()) {
                return;
            }
            // Where the solver can settle the matter, attempts have long found what there is to find.
            let is_small = self.open_grounds().all(|(_, ground)| ground.small.is_some());
            self.attempt(round, if is_small && round > 1 { work / 4 } else { work });
            if is_small && round % 2 == 1 {
                self.solve(work * ATTEMPTS as u64);
            }
            spent += work * ATTEMPTS as u64;
            work = (2 * work).min(1 << 40);
        }
    }

    fn bound(&self) -> Time {
        self.grounds.iter().map(|ground| ground.bound).min().unwrap_or(0)
    }

    fn open_grounds(&self) -> impl Iterator<Item = (usize, &Ground)> {
        self.grounds.iter().enumerate().filter(|(_, ground)| ground.bound < self.winner.length)
    }

    /// The track of each attempt: at first all alike, and later the leader above all.
    fn share_out(&self, round: usize) -> Vec<usize> {
        let mut ranked: Vec<usize> = (0..self.tracks.len()).collect();
        ranked.sort_by_key(|&index| {
            let track = &self.tracks[index];
            let length = track.refereed.length().or(track.own.length()).unwrap_or(Time::MAX);
            if track.is_untried() { self.grounds[track.ground].bound } else { length }
        });
        let cores = if self.search.work.is_none() { rayon::current_num_threads() } else { 0 };
        let count = ATTEMPTS.max(cores);
        let ranks: Vec<usize> = match round {
            0 => (0..count.max(ranked.len().min(4 * ATTEMPTS))).collect(),
            1 => (0..count).map(|attempt| attempt % 4).collect(),
            _ => (0..count).map(|attempt| [0, 1, 0, 0, 2 + round % 2, 0, 0, 0][attempt % 8]).collect(),
        };
        ranks.into_iter().map(|rank| ranked[rank % ranked.len()]).collect()
    }

    fn attempt(&mut self, round: usize, work: u64) {
        let shares = self.share_out(round);
        let work = work * ATTEMPTS as u64 / if round == 0 { shares.len() } else { ATTEMPTS } as u64;
        let mut plans = Vec::new();
        for index in shares {
            let is_ideal = self.is_ideal(index);
            let (start, is_refereed) = self.tracks[index].next_start(is_ideal);
            plans.push((index, start, is_refereed, self.rng.fork()));
        }
        let records: Vec<(usize, Record, Record)> = (plans.into_par_iter().with_max_len(1))
            .map(|(index, start, is_refereed, rng)| {
                let record = self.run_attempt(index, start, is_refereed, work, rng);
                if is_refereed {
                    return (index, Record::default(), record);
                }
                let unsure = record.order.as_ref().filter(|_| !self.is_ideal(index));
                let order = unsure.and_then(|(order, _)| Some((order.clone(), self.referee(index, order)?)));
                (index, record, Record { order, rule: None })
            })
            .collect();
        for (index, own, refereed) in records {
            self.tracks[index].own.merge(&own);
            self.tracks[index].refereed.merge(&refereed);
        }
        self.crown();
    }

    fn run_attempt(&self, index: usize, start: Start, is_refereed: bool, work: u64, rng: Rng) -> Record {
        let track = &self.tracks[index];
        let referee = |order: &Order| self.referee(index, order);
        let attempt = Attempt {
            model: &track.model,
            referee: is_refereed.then_some(&referee),
            referee_work: self.search.scoring_work(&self.costs[self.grounds[track.ground].costs]),
            bound: self.grounds[track.ground].bound,
            work,
            rng,
            should_stop: &|| self.monitor.should_stop(),
            record: Record::default(),
        };
        attempt.run(start)
    }

    fn is_ideal(&self, track: usize) -> bool {
        self.search.is_ideal(&self.costs[self.grounds[self.tracks[track].ground].costs])
    }

    fn referee(&self, track: usize, order: &Order) -> Option<Time> {
        let track = &self.tracks[track];
        let pipeline = setting::pipeline(&track.model, order);
        let score = self.search.score(&pipeline, &self.costs[self.grounds[track.ground].costs]).ok()??;
        self.search.admits(&score).then_some(score.time.0 as Time)
    }

    /// Puts the tracks' best orders to the engine, best first, for as long as they might win.
    fn crown(&mut self) {
        let best = |index: usize| {
            let track = &self.tracks[index];
            Some((index, if self.is_ideal(index) { &track.own } else { &track.refereed }.order.as_ref()?))
        };
        let mut claims: Vec<(usize, &(Order, Time))> = (0..self.tracks.len()).filter_map(best).collect();
        claims.sort_by_key(|(_, (_, length))| *length);
        let upheld = claims.into_iter().take_while(|(_, (_, claimed))| *claimed < self.winner.length).find_map(
            |(index, (order, _))| {
                Some((index, order, self.referee(index, order).filter(|length| *length < self.winner.length)?))
            },
        );
        if let Some((index, order, length)) = upheld {
            let track = &self.tracks[index];
            let Ground { costs, stage_order, .. } = self.grounds[track.ground];
            self.winner = Winner { pipeline: setting::pipeline(&track.model, order), costs, stage_order, length };
        }
    }

    /// Asks the solver, on each open ground, for an order shorter than any known. There being none
    /// raises the ground's bound.
    fn solve(&mut self, work: u64) {
        let open: Vec<usize> = self.open_grounds().map(|(index, _)| index).collect();
        let work = work / open.len().div_ceil(2).max(1) as u64;
        let outcomes: Vec<_> = open.par_iter().map(|&ground| self.solve_ground(ground, work)).collect();
        for (ground, (bound, order)) in open.into_iter().zip(outcomes) {
            self.grounds[ground].bound = bound;
            for track in self.tracks.iter_mut().filter(|track| track.ground == ground) {
                order.iter().for_each(|order| _ = track.adopt(order));
            }
        }
        self.crown();
    }

    /// The ground's new bound, and the shortest order that the solver found.
    fn solve_ground(&self, index: usize, work: u64) -> (Time, Option<Order>) {
        let Ground { bound, small: Some((model, windows)), .. } = &self.grounds[index] else {
            return (self.grounds[index].bound, None);
        };
        let known = self.tracks.iter().filter(|track| track.ground == index).filter_map(|track| track.own.length());
        let mut shortest = (known.fold(self.winner.length, Time::min), None);
        let mut steps = work / (SOLVER_WORK * model.op_count() as u64);
        while shortest.0 > *bound {
            let stop = || {
                steps = steps.saturating_sub(1);
                steps == 0 || self.monitor.should_stop()
            };
            match solver::solve(model, windows, shortest.0 - 1, stop) {
                Answer::Impossible => return shortest,
                Answer::Found(order, length) if length < shortest.0 => shortest = (length, Some(order)),
                _ => break,
            }
        }
        (*bound, shortest.1)
    }
}
