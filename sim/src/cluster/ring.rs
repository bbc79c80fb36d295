//! A link as a latency and a bandwidth, and the time of a ring of such links.

use std::fmt;
use std::str::FromStr;

use super::LinkOp;
use crate::{Bytes, Collective, Nanos};

/// Bytes a second, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bandwidth(pub u64);

/// Text that is not a bandwidth.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a bandwidth; write one above zero with its unit, such as 50GB/s for bytes or 400Gb/s for bits")]
pub struct BandwidthError(String);

impl FromStr for Bandwidth {
    type Err = BandwidthError;

    /// Reads `50GB/s` or `45GiB/s` as bytes, and `400Gb/s`, `400Gbit/s` or `400Gbps` as bits.
    fn from_str(text: &str) -> Result<Self, BandwidthError> {
        let (size, per_second) = split_ending(text.trim(), &["/s", "/sec", "ps"]);
        let (size, it) = split_ending(size, &["it", "its"]);
        // With all letters in one case, only the usual spellings tell bits from bytes: `GB/s` and `gbps`.
        let is_unclear = match per_second {
            "ps" => false,
            "PS" => true,
            _ => !size.contains(char::is_uppercase) && size.trim_end_matches('b').ends_with(char::is_alphabetic),
        };
        let rate = match (size.chars().last(), size.parse()) {
            (Some('b' | 'B'), Ok(Bytes(bits))) if !it.is_empty() => bits / 8,
            _ if is_unclear => 0,
            (Some('B'), Ok(Bytes(bytes))) => bytes,
            (Some('b'), Ok(Bytes(bits))) => bits / 8,
            _ => 0,
        };
        if rate > 0 { Ok(Self(rate)) } else { Err(BandwidthError(text.into())) }
    }
}

/// Splits off the first of `endings` that `text` has, in any letter case.
fn split_ending<'a>(text: &'a str, endings: &[&str]) -> (&'a str, &'a str) {
    let split = |ending: &&str| {
        text.split_at_checked(text.len().checked_sub(ending.len())?).filter(|(_, own)| own.eq_ignore_ascii_case(ending))
    };
    endings.iter().find_map(split).unwrap_or((text, ""))
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GB/s", self.0 as f64 / 1e9)
    }
}

/// A link from one GPU to another. What is not set costs nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkSpeed {
    /// The time of an empty message.
    pub latency: Option<Nanos>,
    /// How fast a large one moves.
    pub bandwidth: Option<Bandwidth>,
}

impl LinkSpeed {
    /// A link with this latency and bandwidth.
    pub const fn new(latency: Option<Nanos>, bandwidth: Option<Bandwidth>) -> Self {
        Self { latency, bandwidth }
    }

    /// Whether anything is known of it.
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self::new(self.latency.or(other.latency), self.bandwidth.or(other.bandwidth))
    }

    /// The time of `operation` on `bytes` over a ring of `gpus` such links.
    pub fn ring_time(&self, operation: LinkOp, bytes: Bytes, gpus: u32) -> Nanos {
        let moved = bytes.0 as f64 * volume(operation, gpus);
        let moving = self.bandwidth.map_or(Nanos::ZERO, |bandwidth| Nanos::from_seconds(moved / bandwidth.0 as f64));
        self.latency.unwrap_or_default() * steps(operation, gpus) + moving
    }
}

impl fmt::Display for LinkSpeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let latency = self.latency.unwrap_or_default();
        match self.bandwidth {
            Some(bandwidth) => write!(f, "{latency} + {bandwidth}"),
            None => write!(f, "{latency} whatever the size"),
        }
    }
}

/// How many messages follow one another.
fn steps(operation: LinkOp, gpus: u32) -> u64 {
    let others = u64::from(gpus.saturating_sub(1));
    match operation {
        LinkOp::Send => 1,
        LinkOp::Collective(Collective::AllReduce) => 2 * others,
        LinkOp::Collective(_) => others,
    }
}

/// What each link carries, in buffers. It is nccl-tests' ratio of bus to algorithm bandwidth.
pub fn volume(operation: LinkOp, gpus: u32) -> f64 {
    match operation {
        LinkOp::Send => 1.0,
        LinkOp::Collective(collective) if collective.has_root() => f64::from(u8::from(gpus > 1)),
        LinkOp::Collective(_) => steps(operation, gpus) as f64 / f64::from(gpus.max(1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bandwidths_tell_bits_from_bytes() {
        for text in ["50GB/s", "50 GB/s", "50GBps", "50GB", "400Gb/s", "400Gbps", "400 Gbit/s", "0.05TB/s"] {
            assert_eq!(text.parse(), Ok(Bandwidth(50_000_000_000)), "{text}");
        }
        for text in ["400GBit/s", "400 gbits/sec", "400gbps", "50GB/S"] {
            assert_eq!(text.parse(), Ok(Bandwidth(50_000_000_000)), "{text}");
        }
        for text in ["50gb/s", "400GBPS", "50", "0GB/s", "-1GB/s", "fast", "", "/s", "50G/s"] {
            assert!(text.parse::<Bandwidth>().is_err(), "{text}");
        }
    }

    #[test]
    fn rings_follow_the_textbook() {
        // 10 us a step, and 1,000 us for the whole buffer over one link.
        let link = LinkSpeed::new(Some(Nanos::from_micros(10)), Some(Bandwidth(1_000_000_000)));
        let micros = |operation, gpus| link.ring_time(operation, Bytes(1_000_000), gpus).0 / 1000;
        assert_eq!(micros(LinkOp::Send, 2), 1010);
        let over =
            |gpus| Collective::ALL.iter().map(|kind| micros(LinkOp::Collective(*kind), gpus)).collect::<Vec<_>>();
        assert_eq!(over(4), [1560, 780, 780, 780, 1030, 1030]);
        assert_eq!(over(1), [0; 6]);
    }
}
