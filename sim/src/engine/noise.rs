//! Stragglers: workers that are slow throughout, and compute ops that vary at random.

use std::f64::consts::TAU;

use fastrand::Rng;

use crate::{Graph, Nanos, OpKind, WorkerId, limits};

/// How compute ops depart from their stated times. Transfers and host ops keep theirs. The default has no noise.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Noise {
    /// Workers whose compute takes so many times as long. The factors of a worker that is listed twice multiply.
    pub slow_workers: Vec<(WorkerId, f64)>,
    /// The standard deviation of each compute op, as a share of its time. Times are log-normal, and keep their mean.
    pub jitter: f64,
    /// A worker's k-th compute op gets the same draw in every program that is timed with this seed.
    pub seed: u64,
}

impl Noise {
    /// Whether it changes nothing.
    pub fn is_none(&self) -> bool {
        self.slow_workers.is_empty() && self.jitter == 0.0
    }

    /// The duration of every op.
    pub(super) fn durations(&self, graph: &Graph<'_>) -> Vec<Nanos> {
        let program = graph.program();
        let mut factors = vec![1.0; program.worker_count()];
        for (rank, factor) in &self.slow_workers {
            factors.get_mut(program.worker_for_rank(*rank).index()).into_iter().for_each(|own| *own *= factor);
        }
        let sigma = self.jitter.powi(2).ln_1p().sqrt();
        let mut seeds = Rng::with_seed(self.seed);
        let mut durations = Vec::with_capacity(program.op_count());
        // The engine's sums stay in range only while all times together do.
        let mut room = limits::TOTAL_TIME;
        for (worker, factor) in program.workers().zip(factors) {
            let mut rng = seeds.fork();
            durations.extend(program.ops_of(worker).map(|op| {
                if op.kind() != OpKind::Compute {
                    return graph.duration_of(op);
                }
                let factor = if sigma > 0.0 { factor * log_normal(sigma, &mut rng) } else { factor };
                let time = if factor == 1.0 { op.time() } else { Nanos((op.time().0 as f64 * factor).round() as u64) };
                let time = time.min(op.time() + room);
                room = room - (time - op.time());
                time
            }));
        }
        durations
    }
}

/// A draw with mean 1, by the Box-Muller transform.
fn log_normal(sigma: f64, rng: &mut Rng) -> f64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    (sigma * (normal - sigma / 2.0)).exp()
}
