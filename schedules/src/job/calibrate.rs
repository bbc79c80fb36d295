//! Correcting predictions by a user's own runs.

use debubble_model::job::{JobError, JobOptions};
use debubble_model::layer::Calibration;
use debubble_sim::Nanos;

use super::Predictor;

/// How much a change of each factor's logarithm counts against an error of the same size. One run cannot tell compute
/// from links, and is then put down to compute.
const RELUCTANCE: [f64; 2] = [0.01, 0.1];

/// The factors with which the runs are predicted best. Each is a predictor, a job and its measured step time.
pub fn calibrate(runs: &[(Predictor, JobOptions, Nanos)]) -> Result<Calibration, JobError> {
    let calibration = |logs: &[f64]| Calibration { compute: logs[0].exp(), links: logs[1].exp() };
    let errors = |logs: &[f64]| {
        let error = |(predictor, options, measured): &(Predictor, JobOptions, Nanos)| {
            let predicted = predictor.calibrated(calibration(logs)).prepare(options)?.step_time()?;
            Ok((predicted.as_seconds() / measured.as_seconds()).ln())
        };
        runs.iter().map(error).collect()
    };
    solve_least_squares(&RELUCTANCE, errors).map(|logs| calibration(&logs))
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
        if dot(&steps, &steps) < 1e-6 {
            break;
        }
    }
    Ok(values)
}
