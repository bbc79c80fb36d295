//! The costs of one part at any key, from the points that were measured.
//!
//! Without a context, a cost is linear between the nearest token counts, and then between the
//! nearest batch sizes. A context adds what the [fit](super::fit) says.

use debubble_sim::internal::{before_first, on_line};
use debubble_sim::{Bytes, Nanos, Warning};

use super::fit::{Coefficients, ContextFit, Sample};
use super::{MeasuredTime, Measurement, ModelPart, PointKey, PointOutcome, Table};

/// F, B, I and W, which come first in [`values`].
const PASSES: usize = 4;
const UPDATE: usize = 4;
const QUANTITIES: usize = 7;

fn values(costs: &Measurement) -> [Option<f64>; QUANTITIES] {
    let [forward, backward, input, weight, update] = costs.timings().map(|timing| timing.map(|timing| timing.mean.0));
    let [activation, kept] = [costs.activation, costs.kept_for_weight].map(|bytes| bytes.map(|bytes| bytes.0));
    [forward, backward, input, weight, update, activation, kept].map(|value| value.map(|value| value as f64))
}

/// Estimates the costs of one part of a model, on one of several tensor-parallel GPUs.
#[derive(Clone, Debug)]
pub struct Estimator {
    part: ModelPart,
    tensor_parallel: u32,
    /// The nearest tensor-parallel size that the table has.
    measured_tensor_parallel: u32,
    surfaces: [Surface; QUANTITIES],
    context: [Coefficients; PASSES],
    context_fit: Option<ContextFit>,
    longest_context: u32,
    out_of_memory: Vec<PointKey>,
}

/// One quantity without a context: for each batch size in rising order, its values by tokens.
#[derive(Clone, Debug, Default)]
struct Surface {
    rows: Vec<(u32, Vec<(f64, f64)>)>,
    /// The optimizer's work depends on the weights alone.
    is_flat: bool,
}

impl Estimator {
    /// `None` if the table has no point of `part` without a context.
    pub fn new(table: &Table, part: ModelPart, tensor_parallel: u32) -> Option<Self> {
        let distance = |size: &u32| (f64::from(*size) / f64::from(tensor_parallel)).ln().abs();
        let sizes = table.measured().filter(|(key, _)| key.part == part && key.context == 0);
        let nearest = sizes.map(|(key, _)| key.tensor_parallel).min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        let is_wanted = |key: &PointKey| key.part == part && key.tensor_parallel == nearest;
        let points = || table.measured().filter(|(key, _)| is_wanted(key)).map(|(key, costs)| (key, values(costs)));
        let surfaces: [Surface; QUANTITIES] = std::array::from_fn(|quantity| {
            let plain = points().filter(|(key, _)| key.context == 0);
            Surface::new(plain.filter_map(|(key, values)| Some((key, values[quantity]?))), quantity == UPDATE)
        });
        let samples: [Vec<Sample>; PASSES] = std::array::from_fn(|pass| {
            let sample = |(key, values): (PointKey, [Option<f64>; QUANTITIES])| {
                Some(Sample { key, time: values[pass]?, base: surfaces[pass].at(key.batch, key.tokens)? })
            };
            points().filter(|(key, _)| key.context > 0).filter_map(sample).collect()
        });
        let failed = table.points.iter().filter(|(_, outcome)| **outcome == PointOutcome::OutOfMemory);
        Some(Self {
            part,
            tensor_parallel,
            measured_tensor_parallel: nearest,
            context: samples.each_ref().map(|samples| Coefficients::fit(samples.iter())),
            context_fit: (!samples[0].is_empty()).then(|| ContextFit::of(&samples[..2])),
            longest_context: samples[0].iter().map(|sample| sample.key.context).max().unwrap_or(0),
            out_of_memory: failed.map(|(key, _)| *key).filter(is_wanted).collect(),
            surfaces,
        })
    }

    /// The mean costs of `batch` sequences of `tokens`, each after `context` earlier tokens.
    pub fn at(&self, batch: u32, tokens: u32, context: u32) -> Measurement {
        let key = self.key(batch, tokens, context);
        let share = f64::from(self.measured_tensor_parallel) / f64::from(self.tensor_parallel);
        let value = |quantity: usize| {
            let extra = self.context.get(quantity).map_or(0.0, |fit| fit.extra(key));
            Some(((self.surfaces[quantity].at(batch, tokens)? + extra) * share).round() as u64)
        };
        let [forward, backward, backward_input, backward_weight, update] =
            std::array::from_fn(|quantity| value(quantity).map(|time| MeasuredTime::new(Nanos(time))));
        let [activation, kept_for_weight] = [UPDATE + 1, UPDATE + 2].map(|quantity| value(quantity).map(Bytes));
        Measurement { forward, backward, backward_input, backward_weight, update, activation, kept_for_weight }
    }

    /// A warning that names the key, if [`Self::at`] has to go beyond what was measured.
    pub fn extrapolation(&self, batch: u32, tokens: u32, context: u32) -> Option<Warning> {
        let key = self.key(batch, tokens, context);
        let gap = if self.measured_tensor_parallel != self.tensor_parallel {
            format!("the nearest tensor-parallel size in the table is {}", self.measured_tensor_parallel)
        } else if context > 0 && self.longest_context == 0 {
            "the table has no point with a context, so the context is taken to be free".into()
        } else if context > self.longest_context {
            format!("the table's contexts end at {}", self.longest_context)
        } else {
            self.surfaces[0].gap(batch, tokens)?
        };
        let is_smaller =
            |failed: &&PointKey| failed.batch <= batch && failed.tokens <= tokens && failed.context <= context;
        let failure = self.out_of_memory.iter().find(is_smaller).map_or_else(String::new, |failed| {
            format!("; the GPU ran out of memory at batch {}, tokens {}", failed.batch, failed.tokens)
        });
        Some(Warning::new("extrapolation", format!("the {key} is extrapolated: {gap}{failure}")))
    }

    /// How well the context model fits, if the table has points with a context.
    pub fn context_fit(&self) -> Option<ContextFit> {
        self.context_fit
    }

    /// The token counts that were measured without a context, at the smallest batch size, in rising order.
    pub fn measured_tokens(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.surfaces[0].rows.iter().take(1).flat_map(|(_, row)| row).map(|(tokens, _)| *tokens as u32)
    }

    fn key(&self, batch: u32, tokens: u32, context: u32) -> PointKey {
        PointKey { part: self.part, tensor_parallel: self.tensor_parallel, batch, context, tokens }
    }
}

impl Surface {
    /// `points` come in the order of their keys.
    fn new(points: impl Iterator<Item = (PointKey, f64)>, is_flat: bool) -> Self {
        let points: Vec<_> = points.collect();
        let row = |same: &[(PointKey, f64)]| same.iter().map(|(key, value)| (f64::from(key.tokens), *value)).collect();
        let rows = points.chunk_by(|a, b| a.0.batch == b.0.batch).map(|same| (same[0].0.batch, row(same))).collect();
        Self { rows, is_flat }
    }

    /// The row of `batch`, or the two around it, or the nearest.
    fn rows_near(&self, batch: u32) -> &[(u32, Vec<(f64, f64)>)] {
        let next = self.rows.partition_point(|(known, _)| *known < batch);
        match self.rows.get(next) {
            Some((known, _)) if *known == batch => &self.rows[next..=next],
            _ => &self.rows[next.saturating_sub(1)..self.rows.len().min(next + 1)],
        }
    }

    fn at(&self, batch: u32, tokens: u32) -> Option<f64> {
        let point = |(batch, row): &(u32, Vec<_>)| (f64::from(*batch), self.along(row, f64::from(tokens)));
        match self.rows_near(batch) {
            [lower, upper] => Some(on_line(point(lower), point(upper), f64::from(batch))),
            [only] if self.is_flat || only.0 == batch => Some(point(only).1),
            [only] => Some(point(only).1 * f64::from(batch) / f64::from(only.0)),
            _ => None,
        }
    }

    fn along(&self, row: &[(f64, f64)], tokens: f64) -> f64 {
        match row.partition_point(|(known, _)| *known < tokens) {
            next if 0 < next && next < row.len() => on_line(row[next - 1], row[next], tokens),
            next if self.is_flat => row[next.saturating_sub(1)].1,
            0 => before_first(row[0], row[1.min(row.len() - 1)], tokens),
            _ => beyond_last(row, tokens),
        }
    }

    /// What keeps a key from lying among the measured points.
    fn gap(&self, batch: u32, tokens: u32) -> Option<String> {
        let (smallest, largest) = (self.rows.first()?.0, self.rows.last()?.0);
        if !(smallest..=largest).contains(&batch) {
            return Some(format!("the table's batch sizes go from {smallest} to {largest}"));
        }
        self.rows_near(batch).iter().find_map(|(batch, row)| {
            let (first, last) = (row.first()?.0, row.last()?.0);
            let is_outside = !(first..=last).contains(&f64::from(tokens));
            is_outside.then(|| format!("at batch {batch} the table's tokens go from {first} to {last}"))
        })
    }
}

/// Attention makes the cost of a token grow with the sequence, so that growth is continued. It is
/// read off the last point and one at half its tokens, because close neighbours differ mostly by noise.
fn beyond_last(row: &[(f64, f64)], tokens: f64) -> f64 {
    let per_token = |(tokens, value): (f64, f64)| (tokens, value / tokens);
    let last = per_token(row[row.len() - 1]);
    let half = row.iter().rev().find(|(known, _)| *known <= last.0 / 2.0).copied().map(per_token);
    tokens * half.map_or(last.1, |half| on_line(half, last, tokens).max(last.1))
}
