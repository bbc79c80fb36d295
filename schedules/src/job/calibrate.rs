//! Correcting predictions by a user's own runs.

use debubble_model::job::{JobError, JobOptions};
use debubble_model::layer::Calibration;
use debubble_sim::Nanos;

use super::Predictor;

/// How much each factor of a [`Calibration`] is taken to differ between clusters, as the standard deviation of its
/// logarithm. Everyone's products are cuBLAS's, while attention kernels differ twofold. So what the runs leave open
/// goes mostly to the factors that vary most.
const SPREADS: [f64; 5] = [0.1, 0.35, 0.3, 0.3, 0.3];

/// The error that one run is allowed. It is small, so that a single run is reproduced.
const RUN_ERROR: f64 = 0.005;

/// The factors with which the runs are predicted best. Each is a predictor, a job and its measured step time.
pub fn calibrate(runs: &[(Predictor, JobOptions, Nanos)]) -> Result<Calibration, JobError> {
    let calibration = |logs: &[f64]| Calibration::from(std::array::from_fn(|factor| logs[factor].exp()));
    let errors = |logs: &[f64]| {
        let error = |(predictor, options, measured): &(Predictor, JobOptions, Nanos)| {
            let predicted = predictor.calibrated(calibration(logs)).prepare(options)?.step_time()?;
            Ok((predicted.as_seconds() / measured.as_seconds()).ln())
        };
        runs.iter().map(error).collect()
    };
    // Several runs scatter by a few percent, which should not be read as a difference between the factors.
    let allowed = if runs.len() > 1 { 4.0 * RUN_ERROR } else { RUN_ERROR };
    solve_least_squares(&SPREADS.map(|spread| allowed / spread), errors).map(|logs| calibration(&logs))
}

/// The values that minimise the squares of `errors`, plus the square of each value times its `reluctance`.
///
/// It takes Gauss-Newton steps from zero, each of limited length.
pub fn solve_least_squares<E>(
    reluctance: &[f64],
    errors: impl Fn(&[f64]) -> Result<Vec<f64>, E>,
) -> Result<Vec<f64>, E> {
    const ROUNDS: usize = 8;
    const PROBE: f64 = 0.03;
    const LONGEST_STEP: f64 = 0.5;
    let dot = |one: &[f64], other: &[f64]| one.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
    let mut values = vec![0.0; reluctance.len()];
    for _ in 0..ROUNDS {
        let mut left = errors(&values)?;
        let slope = |which: usize| {
            let mut probed = values.clone();
            probed[which] += PROBE;
            Ok(errors(&probed)?.iter().zip(&left).map(|(moved, error)| (moved - error) / PROBE).collect())
        };
        let slopes: Vec<Vec<f64>> = (0..values.len()).map(slope).collect::<Result<_, E>>()?;
        // The linear problem is small, so one value at a time is quick enough.
        let mut steps = vec![0.0; values.len()];
        for which in (0..values.len()).cycle().take(2000 * values.len()) {
            let (slope, weight) = (&slopes[which], reluctance[which].powi(2));
            let wanted = -(dot(slope, &left) + weight * (values[which] + steps[which])) / (dot(slope, slope) + weight);
            let change = (steps[which] + wanted).clamp(-LONGEST_STEP, LONGEST_STEP) - steps[which];
            steps[which] += change;
            left.iter_mut().zip(slope).for_each(|(error, slope)| *error += slope * change);
        }
        values.iter_mut().zip(&steps).for_each(|(value, step)| *value += step);
        if dot(&steps, &steps) < 1e-4 {
            break;
        }
    }
    Ok(values)
}
