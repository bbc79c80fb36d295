//! Stragglers before the run: slow workers, and jitter over seeded draws.

use debubble_reports::internal::{JitterReport, NoiseReport};
use debubble_sim::internal::{Noise, Timing};
use debubble_sim::{Assumptions, Graph, Nanos, WorkerId};
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::monitor::{Monitor, Progress};
use crate::schedule::{Schedule, no_effect};
use crate::spec::{Value, spec};

/// The default number of draws: the most, or as many as time so many ops in all, but never under the fewest.
const DRAWS: (usize, usize, usize) = (32, 100_000_000, 4);
const DRAW_LIMIT: u32 = 10_000;

/// Larger programs are drawn one at a time, to spare memory.
const OPS_IN_PARALLEL: usize = 1_000_000;

spec! {
    /// Slow GPUs and random noise.
    pub struct NoiseSpec in "Stragglers" {
        /// A rank whose compute takes so many times as long, such as 3=1.3. May be repeated
        slow_worker: Vec<SlowWorker>,
        /// The standard deviation of each compute op, such as 2%
        ///
        /// The step is simulated for several draws. The result gives their mean and spread, and its other figures are
        /// those of the draw nearest to the mean.
        jitter: Option<Jitter>,
        /// The seed of --jitter. Defaults to 0
        seed: Option<u64>,
        /// How many steps to draw for --jitter. Defaults to 32, or fewer above 3 million ops
        draws: Option<u32> where is_draw_count,
    }
}

fn is_draw_count(draws: &u32) -> Result<(), String> {
    if (1..=DRAW_LIMIT).contains(draws) { Ok(()) } else { Err(format!("it must be from 1 to {DRAW_LIMIT}")) }
}

/// A rank whose compute is slow. It is written `3=1.3`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlowWorker {
    /// With replicas, the replicas of each pipeline worker are numbered in a row.
    pub rank: WorkerId,
    /// How many times as long its compute takes.
    pub factor: f64,
}

/// A standard deviation as a share of the time. It is written `2%` or `0.02`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Jitter(pub f64);

impl Value for SlowWorker {
    const NAME: &'static str = "RANK=FACTOR";
    const IS_COMMA_SEPARATED: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').and_then(|(rank, factor)| {
            rank.trim().parse().ok().zip(factor.trim().trim_end_matches(['x', 'X']).parse().ok())
        });
        let (rank, factor) = parts.ok_or("write a rank and a factor, such as 3=1.3")?;
        Ok(Self { rank: WorkerId(rank), factor })
    }
}

impl Value for Jitter {
    const NAME: &'static str = "PERCENT";

    fn parse(text: &str) -> Result<Self, String> {
        match text
            .trim()
            .strip_suffix('%')
            .map_or(f64::parse(text.trim()), |percent| Ok(f64::parse(percent.trim())? / 100.0))?
        {
            share if share >= 1.0 && !text.contains('%') => {
                Err(format!("write a percentage with its sign, as in {share}%"))
            }
            share => Ok(Self(share)),
        }
    }
}

impl NoiseSpec {
    pub(crate) fn resolve(&self) -> Result<Noise> {
        let jitter = self.jitter.map_or(0.0, |jitter| jitter.0);
        if !(0.0..=1.0).contains(&jitter) {
            return Err(Error::in_field("jitter", "it must be from 0% to 100%"));
        }
        let mut slow_workers: Vec<(WorkerId, f64)> =
            self.slow_worker.iter().map(|slow| (slow.rank, slow.factor)).collect();
        slow_workers.sort_by_key(|(rank, _)| *rank);
        if let Some((_, factor)) = slow_workers.iter().find(|(_, factor)| !(0.01..=1000.0).contains(factor)) {
            return Err(Error::in_field("slow_worker", format!("the factor {factor} is not from 0.01 to 1000")));
        }
        if let Some(twice) = slow_workers.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::in_field("slow_worker", format!("rank {} is given twice", twice[0].0)));
        }
        Ok(Noise { slow_workers, jitter, seed: self.seed.unwrap_or(0) })
    }

    /// Refuses a slow worker that a job of so many ranks does not have.
    pub(crate) fn check_ranks(&self, ranks: usize) -> Result<()> {
        match self.slow_worker.iter().find(|slow| slow.rank.index() >= ranks) {
            Some(slow) => Err(Error::in_field(
                "slow_worker",
                format!("there is no rank {}; the last is {}", slow.rank, ranks - 1),
            )),
            None => Ok(()),
        }
    }

    /// Finds what the noise in a schedule's timing costs. With jitter, it leaves the schedule set to the draw nearest to
    /// the mean, so that all further figures and pictures are of a typical step.
    pub(crate) fn measure(
        &self,
        schedule: &mut Schedule,
        assumptions: Assumptions,
        monitor: &dyn Monitor,
    ) -> Result<Option<NoiseReport>> {
        let unused = [("seed", self.seed.is_some()), ("draws", self.draws.is_some())].into_iter();
        let unused = unused.filter(|(_, is_given)| *is_given && self.jitter.is_none());
        schedule.warnings.extend(unused.map(|(field, _)| no_effect(field, "without --jitter")));
        if schedule.timing.noise.is_none() {
            return Ok(None);
        }
        let graph = Graph::new(&schedule.program, assumptions);
        let quiet = Timing { noise: Noise::default(), ..schedule.timing.clone() }.simulate(&graph);
        if !quiet.is_complete() {
            return Ok(None);
        }
        let mut report = NoiseReport { step_time_without_noise: quiet.step_time(), jitter: None };
        drop(quiet);
        if schedule.timing.noise.jitter > 0.0 {
            let draws = self.draw(&graph, &schedule.timing, monitor)?;
            let jitter = JitterReport::of(&draws.iter().map(|(_, time)| *time).collect::<Vec<_>>());
            let typical = draws.iter().min_by_key(|(_, time)| time.0.abs_diff(jitter.mean_step_time.0));
            schedule.timing.noise.seed = typical.map_or(0, |(seed, _)| *seed);
            report.jitter = Some(jitter);
        }
        Ok(Some(report))
    }

    /// The seed and the step time of each draw.
    fn draw(&self, graph: &Graph<'_>, timing: &Timing, monitor: &dyn Monitor) -> Result<Vec<(u64, Nanos)>> {
        let (ops, (most, all_ops, fewest)) = (graph.program().op_count().max(1), DRAWS);
        let count = self.draws.map_or((all_ops / ops).clamp(fewest, most), |draws| draws as usize);
        let draw = |number: usize| {
            if monitor.should_stop() {
                return Err(Error::cancelled());
            }
            if ops > OPS_IN_PARALLEL {
                monitor.progress(&Progress::counted("drawing jitter", number, count));
            }
            // Neighbouring seeds share no draw.
            let seed = timing.noise.seed.wrapping_mul(DRAW_LIMIT.into()).wrapping_add(number as u64);
            let timing = Timing { noise: Noise { seed, ..timing.noise.clone() }, ..timing.clone() };
            Ok((seed, timing.simulate(graph).step_time()))
        };
        if ops > OPS_IN_PARALLEL {
            (0..count).map(draw).collect()
        } else {
            (0..count).into_par_iter().map(draw).collect()
        }
    }
}
