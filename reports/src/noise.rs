//! What slow workers and jitter cost.

use debubble_sim::Nanos;
use serde::Serialize;

/// What slow workers and jitter cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct NoiseReport {
    /// The step time with neither.
    #[serde(rename = "step_time_without_noise_ns")]
    pub step_time_without_noise: Nanos,
    /// If there is jitter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter: Option<JitterReport>,
}

/// The step time over several draws of jitter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JitterReport {
    /// How many.
    pub draws: usize,
    /// Their mean.
    #[serde(rename = "mean_step_time_ns")]
    pub mean_step_time: Nanos,
    /// Their standard deviation.
    #[serde(rename = "spread_ns")]
    pub spread: Nanos,
    /// The shortest.
    #[serde(rename = "shortest_step_time_ns")]
    pub shortest: Nanos,
    /// The longest.
    #[serde(rename = "longest_step_time_ns")]
    pub longest: Nanos,
}

impl JitterReport {
    /// Of the step times of the draws.
    #[doc(hidden)]
    pub fn of(times: &[Nanos]) -> Self {
        let seconds = || times.iter().map(|time| time.as_seconds());
        let mean = seconds().sum::<f64>() / times.len().max(1) as f64;
        let variance = seconds().map(|time| (time - mean).powi(2)).sum::<f64>() / (times.len().max(2) - 1) as f64;
        Self {
            draws: times.len(),
            mean_step_time: Nanos::from_seconds(mean),
            spread: Nanos::from_seconds(variance.sqrt()),
            shortest: times.iter().copied().min().unwrap_or_default(),
            longest: times.iter().copied().max().unwrap_or_default(),
        }
    }
}

impl NoiseReport {
    /// What the noise adds, as in `+4.2%`. `step_time` is that with the noise, and gives way to the mean of any draws.
    #[doc(hidden)]
    pub fn cost(&self, step_time: Nanos) -> String {
        let noisy = self.jitter.map_or(step_time, |jitter| jitter.mean_step_time);
        format!("{:+.1}%", 100.0 * (noisy.0 as f64 / self.step_time_without_noise.0.max(1) as f64 - 1.0))
    }

    /// The same in a line, with the draws.
    #[doc(hidden)]
    pub fn describe(&self, step_time: Nanos) -> String {
        let draws = self.jitter.map(|JitterReport { draws, mean_step_time, spread, .. }| {
            format!("; {draws} draws take {mean_step_time} on average, with a standard deviation of {spread}")
        });
        format!(
            "{} on {} without them{}",
            self.cost(step_time),
            self.step_time_without_noise,
            draws.unwrap_or_default()
        )
    }
}
