//! TeraPipe's model of what a context adds to a layer's time:
//!
//! ```text
//! t(b, s, c) = t(b, s, 0) + a0 + a1·bs + a2·bc + a3·bsc
//! ```

use super::PointKey;

const TERMS: usize = 4;

/// Each point is predicted once, by a fit to the points of the other folds.
const FOLDS: usize = 5;

/// How well the context model fits a table.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ContextFit {
    /// The points with a context.
    pub points: usize,
    /// The mean and the largest relative error of F and B at points that the fit had not seen.
    /// `None` when there are too few points to hold any out.
    pub held_out_error: Option<(f64, f64)>,
}

/// One measured time with a context.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub key: PointKey,
    pub time: f64,
    /// The time of the same tokens without a context.
    pub base: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Coefficients([f64; TERMS]);

/// The attention term comes first, so that it is the one kept when the points cannot tell terms apart.
fn terms(key: PointKey) -> [f64; TERMS] {
    let [batch, tokens, context] = [key.batch, key.tokens, key.context].map(f64::from);
    [batch * tokens * context, batch * context, batch * tokens, 1.0]
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Coefficients {
    /// Least squares, by modified Gram-Schmidt. A term that the earlier ones already explain gets 0.
    pub(super) fn fit<'a>(samples: impl Iterator<Item = &'a Sample> + Clone) -> Self {
        let column = |term: usize| samples.clone().map(|sample| terms(sample.key)[term]).collect::<Vec<_>>();
        let mut columns: Vec<Vec<f64>> = (0..TERMS).map(column).collect();
        let lengths: Vec<f64> = columns.iter().map(|column| dot(column, column)).collect();
        columns.push(samples.map(|sample| sample.time - sample.base).collect());
        let mut triangle = [[0.0; TERMS + 1]; TERMS];
        for term in 0..TERMS {
            let (done, later) = columns.split_at_mut(term + 1);
            let length = dot(&done[term], &done[term]);
            if length <= 1e-18 * lengths[term] {
                continue;
            }
            for (other, share) in later.iter_mut().zip(&mut triangle[term][term + 1..]) {
                *share = dot(&done[term], other) / length;
                other.iter_mut().zip(&done[term]).for_each(|(value, along)| *value -= *share * along);
            }
        }
        let mut solution = [0.0; TERMS];
        for term in (0..TERMS).rev() {
            solution[term] = triangle[term][TERMS] - dot(&triangle[term][..TERMS], &solution);
        }
        Self(solution)
    }

    /// What the context adds. Noise can make the fit negative, which a context never is.
    pub(super) fn extra(&self, key: PointKey) -> f64 {
        if key.context == 0 { 0.0 } else { dot(&self.0, &terms(key)).max(0.0) }
    }
}

impl ContextFit {
    /// Cross-validates the samples of each time on their own, and pools the errors.
    pub(super) fn of(times: &[Vec<Sample>]) -> Self {
        let mut errors = Vec::new();
        for samples in times.iter().filter(|samples| samples.len() > TERMS + 1) {
            for fold in 0..FOLDS {
                let seen = samples.iter().enumerate().filter(|(index, _)| index % FOLDS != fold);
                let fit = Coefficients::fit(seen.map(|(_, sample)| sample));
                let unseen = samples.iter().skip(fold).step_by(FOLDS).filter(|sample| sample.time > 0.0);
                errors.extend(unseen.map(|sample| ((sample.base + fit.extra(sample.key)) / sample.time - 1.0).abs()));
            }
        }
        let worst = errors.iter().copied().reduce(f64::max);
        Self {
            points: times.iter().map(Vec::len).max().unwrap_or(0),
            held_out_error: worst.map(|worst| (errors.iter().sum::<f64>() / errors.len() as f64, worst)),
        }
    }
}

impl std::fmt::Display for ContextFit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "fitted to {} points, ", self.points)?;
        match self.held_out_error {
            Some((mean, worst)) => {
                write!(f, "held-out error {:.1}% on average and {:.1}% at worst", 100.0 * mean, 100.0 * worst)
            }
            None => write!(f, "too few to hold any out"),
        }
    }
}
