//! The course of a search: the built-ins, and then rounds of attempts, each twice as long as the last.
//!
//! A round's attempts and their seeds are fixed before it begins, and their results are taken in that
//! order. So the number of cores changes nothing but the time that it takes.

use debubble_sim::Nanos;
use fastrand::Rng;
use rayon::prelude::*;

use super::attempt::{Attempt, Best, Start};
use super::baseline::{Baseline, Winner};
use super::model::{Order, Time};
use super::solver::{self, Answer};
use super::subsearch::{Partition, Subsearch};
use super::{SearchError, SearchJob, SearchMonitor, SearchResult, convert};
use crate::costs::Costs;

/// The attempts in a round. A search without a fixed amount of work has one for each core, if that is more.
const ATTEMPTS: usize = 8;
/// The least and the most work of an attempt in the first round, which is enough for so many passes.
const FIRST_WORK: (u64, u64) = (50_000, 400_000);
const FIRST_PASSES: u64 = 8;
/// The work of one of the solver's steps, for each op.
const SOLVER_WORK: u64 = 6;

struct Rounds<'a> {
    search: &'a SearchJob<'a>,
    costs: &'a [Costs],
    monitor: &'a dyn SearchMonitor,
    partitions: Vec<Partition>,
    subsearches: Vec<Subsearch>,
    winner: Winner,
    rng: Rng,
}

pub(super) fn run(
    search: &SearchJob<'_>,
    costs: &[Costs],
    monitor: &dyn SearchMonitor,
) -> Result<SearchResult, SearchError> {
    let Baseline { partitions, subsearches, winner, best_built_in } = Baseline::new(search, costs)?;
    let mut rounds =
        Rounds { search, costs, monitor, partitions, subsearches, winner, rng: Rng::with_seed(search.seed) };
    rounds.run();
    let lower_bound = Nanos(rounds.bound() as u64);
    let Winner { pipeline, costs, stage_order, length } = rounds.winner;
    Ok(SearchResult { pipeline, costs, stage_order, time: Nanos(length as u64), lower_bound, best_built_in })
}

impl Rounds<'_> {
    fn run(&mut self) {
        let largest = self.subsearches.iter().map(|subsearch| subsearch.model.op_count()).max().unwrap_or(0);
        let mut work = (FIRST_PASSES * largest as u64).clamp(FIRST_WORK.0, FIRST_WORK.1);
        let mut spent: u64 = 0;
        for round in 0.. {
            self.monitor.report(Nanos(self.winner.length as u64), Nanos(self.bound() as u64));
            self.subsearches.retain(|subsearch| self.partitions[subsearch.partition].bound < self.winner.length);
            let is_spent = self.search.work.is_some_and(|allowed| spent + work * ATTEMPTS as u64 > allowed);
            // However short the time, there is one greedy order from each attempt of the first round.
            if self.subsearches.is_empty() || round > 0 && (is_spent || self.monitor.should_stop()) {
                return;
            }
            // Where the solver can settle the matter, attempts have long found what there is to find.
            let is_small = self.open_partitions().all(|(_, partition)| partition.small.is_some());
            self.attempt(round, if is_small && round > 1 { work / 4 } else { work });
            if is_small && round % 2 == 1 {
                self.solve(work * ATTEMPTS as u64);
            }
            spent += work * ATTEMPTS as u64;
            work = (2 * work).min(1 << 40);
        }
    }

    fn bound(&self) -> Time {
        self.partitions.iter().map(|partition| partition.bound).min().unwrap_or(0)
    }

    fn open_partitions(&self) -> impl Iterator<Item = (usize, &Partition)> {
        self.partitions.iter().enumerate().filter(|(_, partition)| partition.bound < self.winner.length)
    }

    /// The subsearch of each attempt: at first all alike, and later the leader above all.
    fn share_out(&self, round: usize) -> Vec<usize> {
        let mut ranked: Vec<usize> = (0..self.subsearches.len()).collect();
        ranked.sort_by_key(|&index| {
            let subsearch = &self.subsearches[index];
            let length = subsearch.simulated.length().or(subsearch.own.length()).unwrap_or(Time::MAX);
            if subsearch.is_untried() { self.partitions[subsearch.partition].bound } else { length }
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
            let (start, uses_engine) = self.subsearches[index].next_start(is_ideal);
            plans.push((index, start, uses_engine, self.rng.fork()));
        }
        let results: Vec<(usize, Best, Best)> = (plans.into_par_iter().with_max_len(1))
            .map(|(index, start, uses_engine, rng)| {
                let found = self.run_attempt(index, start, uses_engine, work, rng);
                if uses_engine {
                    return (index, Best::default(), found);
                }
                let unsure = found.order.as_ref().filter(|_| !self.is_ideal(index));
                let order = unsure.and_then(|(order, _)| Some((order.clone(), self.simulate(index, order)?)));
                (index, found, Best { order, rule: None })
            })
            .collect();
        for (index, own, simulated) in results {
            self.subsearches[index].own.merge(&own);
            self.subsearches[index].simulated.merge(&simulated);
        }
        self.update_winner();
    }

    fn run_attempt(&self, index: usize, start: Start, uses_engine: bool, work: u64, rng: Rng) -> Best {
        let subsearch = &self.subsearches[index];
        let simulate = |order: &Order| self.simulate(index, order);
        let attempt = Attempt {
            model: &subsearch.model,
            simulate: uses_engine.then_some(&simulate),
            engine_work: self.search.scoring_work(&self.costs[self.partitions[subsearch.partition].costs]),
            bound: self.partitions[subsearch.partition].bound,
            work,
            rng,
            should_stop: &|| self.monitor.should_stop(),
            found: Best::default(),
        };
        attempt.run(start)
    }

    fn is_ideal(&self, subsearch: usize) -> bool {
        self.search.is_ideal(&self.costs[self.partitions[self.subsearches[subsearch].partition].costs])
    }

    fn simulate(&self, subsearch: usize, order: &Order) -> Option<Time> {
        let subsearch = &self.subsearches[subsearch];
        let pipeline = convert::pipeline(&subsearch.model, order);
        let score = self.search.score(&pipeline, &self.costs[self.partitions[subsearch.partition].costs]).ok()??;
        self.search.admits(&score).then_some(score.time.0 as Time)
    }

    /// Puts the subsearches' best orders to the engine, best first, for as long as they might win.
    fn update_winner(&mut self) {
        let best = |index: usize| {
            let subsearch = &self.subsearches[index];
            Some((index, if self.is_ideal(index) { &subsearch.own } else { &subsearch.simulated }.order.as_ref()?))
        };
        let mut claims: Vec<(usize, &(Order, Time))> = (0..self.subsearches.len()).filter_map(best).collect();
        claims.sort_by_key(|(_, (_, length))| *length);
        let confirmed = claims.into_iter().take_while(|(_, (_, claimed))| *claimed < self.winner.length).find_map(
            |(index, (order, _))| {
                Some((index, order, self.simulate(index, order).filter(|length| *length < self.winner.length)?))
            },
        );
        if let Some((index, order, length)) = confirmed {
            let subsearch = &self.subsearches[index];
            let Partition { costs, stage_order, .. } = self.partitions[subsearch.partition];
            self.winner = Winner { pipeline: convert::pipeline(&subsearch.model, order), costs, stage_order, length };
        }
    }

    /// Asks the solver, on each open partition, for an order shorter than any known. There being none
    /// raises the partition's bound.
    fn solve(&mut self, work: u64) {
        let open: Vec<usize> = self.open_partitions().map(|(index, _)| index).collect();
        let work = work / open.len().div_ceil(2).max(1) as u64;
        let outcomes: Vec<_> = open.par_iter().map(|&partition| self.solve_partition(partition, work)).collect();
        for (partition, (bound, order)) in open.into_iter().zip(outcomes) {
            self.partitions[partition].bound = bound;
            for subsearch in self.subsearches.iter_mut().filter(|subsearch| subsearch.partition == partition) {
                order.iter().for_each(|order| _ = subsearch.adopt(order));
            }
        }
        self.update_winner();
    }

    /// The partition's new bound, and the shortest order that the solver found.
    fn solve_partition(&self, index: usize, work: u64) -> (Time, Option<Order>) {
        let Partition { bound, small: Some((model, windows)), .. } = &self.partitions[index] else {
            return (self.partitions[index].bound, None);
        };
        let known = self
            .subsearches
            .iter()
            .filter(|subsearch| subsearch.partition == index)
            .filter_map(|subsearch| subsearch.own.length());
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
