//! Latency tables: what was measured, and where.
//!
//! A [`Table`] holds measurements and nothing derived from them. An [`Estimator`] answers for the
//! keys in between, and a [`Cluster`](debubble_sim::internal::Cluster) does the same for the link curves.

mod estimator;
mod fit;
mod json;
mod terapipe;

use std::collections::BTreeMap;
use std::fmt;

use debubble_sim::internal::{LinkCurve, null_as_default};
use debubble_sim::{Bytes, JsonError, Nanos};
use serde::{Deserialize, Deserializer, Serialize};

pub use estimator::Estimator;
pub use fit::ContextFit;

use crate::{ModelPart, ModelShape};

/// Measured costs. Any section may be empty.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Table {
    /// Where it was measured.
    pub source: TableSource,
    /// The model that the points belong to.
    pub model: Option<ModelShape>,
    /// The costs of a layer, the embedding and the head, by their sizes.
    pub points: BTreeMap<PointKey, PointOutcome>,
    /// The costs of whole stages, counted from the input.
    pub stages: Vec<StageMeasurements>,
    /// The times of transfers.
    pub links: Vec<LinkCurve>,
}

/// Where a table was measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TableSource {
    /// What measured it, such as `debubble profile`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The GPU, as its driver names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
    /// Anything else worth keeping: library versions, the count of repeats.
    #[serde(deserialize_with = "without_nulls", skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, String>,
}

/// What one point of a table was measured at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PointKey {
    /// What ran.
    #[serde(default, deserialize_with = "null_as_default")]
    pub part: ModelPart,
    /// How many GPUs share the part. The point is one GPU's shard, without the collectives.
    #[serde(default = "one", deserialize_with = "null_as_one")]
    pub tensor_parallel: u32,
    /// Sequences.
    pub batch: u32,
    /// Earlier tokens of each sequence that attention also reads.
    #[serde(default, deserialize_with = "null_as_default")]
    pub context: u32,
    /// Tokens of each sequence.
    pub tokens: u32,
}

/// How the measuring of a point ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "nearly every point is the large one")]
pub enum PointOutcome {
    /// It ran. The forward is always there.
    Measured(Measurement),
    /// It did not fit on the GPU.
    OutOfMemory,
}

/// The costs of a part or a stage for one microbatch, as far as they were measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Measurement {
    /// F.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forward: Option<MeasuredTime>,
    /// B, the whole backward.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backward: Option<MeasuredTime>,
    /// I.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backward_input: Option<MeasuredTime>,
    /// W.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backward_weight: Option<MeasuredTime>,
    /// The optimizer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<MeasuredTime>,
    /// The memory that F keeps for the backward.
    #[serde(rename = "activation_bytes", skip_serializing_if = "Option::is_none")]
    pub activation: Option<Bytes>,
    /// The memory that I keeps for W. Costs count no more of it than `activation`.
    #[serde(rename = "kept_for_weight_bytes", skip_serializing_if = "Option::is_none")]
    pub kept_for_weight: Option<Bytes>,
}

/// One time, over several repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct MeasuredTime {
    /// Until the device had finished.
    #[serde(rename = "mean_ns")]
    pub mean: Nanos,
    /// The standard deviation of that.
    #[serde(rename = "spread_ns", default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<Nanos>,
    /// Until the host had issued the work.
    #[serde(rename = "host_ns", default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Nanos>,
    /// The standard deviation of that.
    #[serde(rename = "host_spread_ns", default, skip_serializing_if = "Option::is_none")]
    pub host_spread: Option<Nanos>,
}

/// The costs of one whole stage of a real run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct StageMeasurements {
    /// Over all microbatches. The forward is always there.
    pub costs: Measurement,
    /// Each microbatch's own times, where they differ. What is missing here comes from `costs`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub microbatches: Vec<Measurement>,
    /// One message between this stage and the next, either way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer: Option<MeasuredTime>,
    /// The size of that message.
    #[serde(rename = "message_bytes", skip_serializing_if = "Option::is_none")]
    pub message: Option<Bytes>,
}

fn one() -> u32 {
    1
}

fn null_as_one<'de, D: Deserializer<'de>>(field: D) -> Result<u32, D::Error> {
    Option::deserialize(field).map(|number| number.unwrap_or_else(one))
}

fn without_nulls<'de, D: Deserializer<'de>>(field: D) -> Result<BTreeMap<String, String>, D::Error> {
    let details: BTreeMap<String, Option<String>> = null_as_default(field)?;
    Ok(details.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}

impl Table {
    /// Reads our own format, TeraPipe's latency table or TeraPipe's communication file.
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        json::read_any(text)
    }

    /// The points that ran, in the order of their keys.
    pub fn measured(&self) -> impl Iterator<Item = (PointKey, &Measurement)> {
        self.points.iter().filter_map(|(key, outcome)| match outcome {
            PointOutcome::Measured(measurement) => Some((*key, measurement)),
            PointOutcome::OutOfMemory => None,
        })
    }
}

impl PointKey {
    /// `batch` sequences of `tokens` through a whole, unsharded part, with no context.
    pub fn new(part: ModelPart, batch: u32, tokens: u32) -> Self {
        Self { part, tensor_parallel: 1, batch, context: 0, tokens }
    }

    /// The same after `context` earlier tokens.
    #[must_use]
    pub fn with_context(self, context: u32) -> Self {
        Self { context, ..self }
    }

    /// The same for one of `tensor_parallel` shards.
    #[must_use]
    pub fn with_tensor_parallel(self, tensor_parallel: u32) -> Self {
        Self { tensor_parallel, ..self }
    }
}

impl fmt::Display for PointKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { part, tensor_parallel, batch, context, tokens } = self;
        let part = part.name();
        write!(f, "{part} at batch {batch}, tokens {tokens}, context {context}, tensor-parallel {tensor_parallel}")
    }
}

impl Measurement {
    /// F, B, I, W and the update.
    pub(crate) fn timings(&self) -> [Option<MeasuredTime>; 5] {
        [self.forward, self.backward, self.backward_input, self.backward_weight, self.update]
    }
}

impl MeasuredTime {
    /// A time with nothing else known about it.
    pub fn new(mean: Nanos) -> Self {
        Self { mean, ..Self::default() }
    }

    /// The mean and standard deviation of `samples`, if there are any.
    pub fn of_samples(samples: &[Nanos]) -> Option<Self> {
        let count = samples.len() as f64;
        let mean = samples.iter().map(|sample| sample.as_seconds()).sum::<f64>() / count;
        let variance = samples.iter().map(|sample| (sample.as_seconds() - mean).powi(2)).sum::<f64>() / count;
        let spread = Some(Nanos::from_seconds(variance.sqrt()));
        (!samples.is_empty()).then(|| Self { spread, ..Self::new(Nanos::from_seconds(mean)) })
    }
}
