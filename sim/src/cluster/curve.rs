//! The time of a transfer against its size.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::json::null_as_default;
use crate::suggest::did_you_mean;
use crate::{Collective, Nanos};

/// What crosses a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum LinkOp {
    /// One message from one GPU to another.
    Send,
    /// A collective.
    Collective(Collective),
}

/// What the sizes of a curve count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SizeUnit {
    /// The message, or a collective's whole buffer.
    #[default]
    Bytes,
    /// The tokens whose activations a message carries, as in TeraPipe's files.
    Tokens,
}

/// The measured times of one operation over one group of GPUs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkCurve {
    /// What was timed.
    pub operation: LinkOp,
    /// How many GPUs took part, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    /// On how many nodes, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// What the sizes count.
    #[serde(default, deserialize_with = "null_as_default")]
    pub unit: SizeUnit,
    /// Each size with its time, in rising order of size. There is at least one.
    #[serde(rename = "times_ns")]
    pub times: Vec<(u64, Nanos)>,
}

impl LinkOp {
    /// Its name in JSON and in messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Collective(collective) => collective.name(),
        }
    }

    /// The program of nccl-tests that times it.
    pub fn nccl_test(self) -> &'static str {
        match self {
            Self::Send => "sendrecv_perf",
            Self::Collective(Collective::AllReduce) => "all_reduce_perf",
            Self::Collective(Collective::AllGather) => "all_gather_perf",
            Self::Collective(Collective::ReduceScatter) => "reduce_scatter_perf",
            Self::Collective(Collective::AllToAll) => "alltoall_perf",
            Self::Collective(Collective::Broadcast) => "broadcast_perf",
            Self::Collective(Collective::Reduce) => "reduce_perf",
        }
    }
}

impl fmt::Display for LinkOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for LinkOp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for LinkOp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let all = || Collective::ALL.iter().copied().map(Self::Collective).chain([Self::Send]);
        all().find(|operation| operation.name() == name).ok_or_else(|| {
            de::Error::custom(format!("`{name}` is no operation{}", did_you_mean(&name, all().map(Self::name))))
        })
    }
}

impl LinkCurve {
    /// A curve by bytes from samples in any order. Samples of one size are averaged.
    pub fn new(operation: LinkOp, mut samples: Vec<(u64, Nanos)>) -> Self {
        samples.sort_unstable();
        let mean = |same: &[(u64, Nanos)]| same.iter().map(|(_, time)| *time).sum::<Nanos>() / same.len() as u64;
        let times = samples.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, mean(same))).collect();
        Self { operation, gpus: None, nodes: None, unit: SizeUnit::Bytes, times }
    }

    /// Whether `size` lies within the measured sizes.
    pub fn covers(&self, size: u64) -> bool {
        self.times.first().is_some_and(|first| first.0 <= size) && self.times.last().is_some_and(|last| size <= last.0)
    }

    /// The time of `size`: on the line between its neighbours, and past the last size at that size's bandwidth.
    pub fn time(&self, size: u64) -> Nanos {
        let point = |index: usize| (self.times[index].0 as f64, self.times[index].1.0 as f64);
        let at = size as f64;
        let time = match self.times.partition_point(|(known, _)| *known < size) {
            _ if self.times.is_empty() => 0.0,
            0 => before_first(point(0), point(1.min(self.times.len() - 1)), at),
            next if next == self.times.len() => point(next - 1).1 * at / point(next - 1).0.max(1.0),
            next => on_line(point(next - 1), point(next), at),
        };
        Nanos(time.round() as u64)
    }
}

/// The value at `x` of the line through two points.
pub fn on_line((x0, y0): (f64, f64), (x1, y1): (f64, f64), x: f64) -> f64 {
    if x == x1 { y1 } else { y0 + (y1 - y0) * (x - x0) / (x1 - x0) }
}

/// Continues a cost down to `x`. Less work never costs more, and never less than its share.
pub fn before_first(first: (f64, f64), second: (f64, f64), x: f64) -> f64 {
    if x >= first.0 {
        return first.1;
    }
    let share = first.1 * x / first.0;
    if second.0 == first.0 { share } else { on_line(first, second, x).max(share).min(first.1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curve_interpolates_and_continues_at_both_ends() {
        let samples = [(400, 700), (100, 200), (200, 290), (200, 310)].map(|(size, time)| (size, Nanos(time)));
        let curve = LinkCurve::new(LinkOp::Send, samples.into());
        let times = [0, 50, 100, 150, 200, 300, 400, 800].map(|size| curve.time(size).0);
        assert_eq!(times, [100, 150, 200, 250, 300, 500, 700, 1400]);
        assert_eq!([99, 100, 400, 401].map(|size| curve.covers(size)), [false, true, true, false]);
    }

    #[test]
    fn noise_at_the_small_end_never_gives_a_free_or_slower_message() {
        let curve = |second| LinkCurve::new(LinkOp::Send, vec![(100, Nanos(100)), (200, Nanos(second))]);
        assert_eq!(curve(900).time(50), Nanos(50));
        assert_eq!(curve(60).time(50), Nanos(100));
    }
}
