//! Times and sizes: whole numbers inside, with units at the edges.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::limits;

/// A time or a duration in nanoseconds.
///
/// Arithmetic saturates, so a sum that is too large ends at the limit check and never wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Nanos(pub u64);

/// A size in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bytes(pub u64);

/// Text that is not a time or a size.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` {problem}")]
pub struct UnitError {
    text: String,
    problem: &'static str,
}

const TIME_UNITS: [(&str, u64); 4] = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1_000), ("ns", 1)];
const BINARY_UNITS: [(&str, u64); 5] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];
const DECIMAL_UNITS: [(&str, u64); 4] =
    [("TB", 1_000_000_000_000), ("GB", 1_000_000_000), ("MB", 1_000_000), ("kB", 1_000)];

/// Units that are read and never written. `m`, `M` and `G` could each mean two things.
const OTHER_TIME_UNITS: [(&str, u64); 10] = [
    ("µs", 1_000),
    ("μs", 1_000),
    ("nsec", 1),
    ("usec", 1_000),
    ("msec", 1_000_000),
    ("sec", 1_000_000_000),
    ("second", 1_000_000_000),
    ("seconds", 1_000_000_000),
    ("min", 60_000_000_000),
    ("h", 3_600_000_000_000),
];
const OTHER_SIZE_UNITS: [(&str, u64); 7] = [
    ("bytes", 1),
    ("Ki", 1 << 10),
    ("Mi", 1 << 20),
    ("Gi", 1 << 30),
    ("Ti", 1 << 40),
    ("PiB", 1 << 50),
    ("PB", 10u64.pow(15)),
];

impl Nanos {
    /// No time.
    pub const ZERO: Self = Self(0);

    /// So many microseconds.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1_000))
    }

    /// So many milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    /// The nearest whole nanosecond. Negative times become zero.
    pub fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1e9).round() as u64)
    }

    /// In seconds, for ratios and display.
    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }

    /// Text that parses back to the same value, unlike the rounded `Display`.
    #[doc(hidden)]
    pub fn exact(self) -> String {
        let (unit, scale) =
            TIME_UNITS.into_iter().find(|(_, scale)| self.0.is_multiple_of(*scale)).unwrap_or(("ns", 1));
        format!("{}{unit}", self.0 / scale)
    }
}

impl FromStr for Nanos {
    type Err = UnitError;

    /// Reads `250us`, `1500µs`, `1.5 ms`, `2s` or `40ns`. A bare number is milliseconds.
    fn from_str(text: &str) -> Result<Self, UnitError> {
        let scale_of = |unit: &str| match unit {
            "" => Some(1_000_000),
            _ => find_unit(&[&TIME_UNITS, &OTHER_TIME_UNITS], unit),
        };
        let malformed = "is not a time; write a number with ns, us, ms or s, such as 1.5ms";
        match parse_scaled(text, scale_of, malformed)? {
            nanos if nanos <= limits::TOTAL_TIME.0 => Ok(Self(nanos)),
            _ => Err(UnitError { text: text.into(), problem: "is over the limit of 100 years" }),
        }
    }
}

impl FromStr for Bytes {
    type Err = UnitError;

    /// Reads `64MiB` or `1.5GB`. A bare number is bytes.
    fn from_str(text: &str) -> Result<Self, UnitError> {
        let scale_of = |unit: &str| match unit {
            "" => Some(1),
            _ => find_unit(&[&BINARY_UNITS, &DECIMAL_UNITS, &OTHER_SIZE_UNITS], unit),
        };
        let malformed = "is not a size; write a number of bytes, or one such as 64MiB or 1.5GB";
        match parse_scaled(text, scale_of, malformed)? {
            _ if text.trim().parse().is_ok_and(|bytes: f64| bytes.fract() > 0.0) => Err(UnitError {
                text: text.into(),
                problem: "is not a whole number of bytes; add a unit, as in 1.5GiB",
            }),
            bytes if bytes <= limits::BYTES => Ok(Self(bytes)),
            _ => Err(UnitError { text: text.into(), problem: "is over the limit of 1 PiB" }),
        }
    }
}

/// A time or a size as people write it in JSON: text with a unit, or a bare number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quantity<T>(pub T);

impl<'de, T: FromStr<Err = UnitError>> Deserialize<'de> for Quantity<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map(Self).map_err(de::Error::custom)
    }
}

impl Serialize for Quantity<Nanos> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.exact())
    }
}

impl Serialize for Quantity<Bytes> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

fn find_unit(tables: &[&[(&str, u64)]], name: &str) -> Option<u64> {
    tables.iter().copied().flatten().find(|(unit, _)| unit.eq_ignore_ascii_case(name)).map(|(_, scale)| *scale)
}

fn parse_scaled(text: &str, scale_of: impl Fn(&str) -> Option<u64>, malformed: &'static str) -> Result<u64, UnitError> {
    let error = |problem| UnitError { text: text.into(), problem };
    let trimmed = text.trim();
    let number = trimmed.trim_end_matches(char::is_alphabetic);
    let scale = scale_of(&trimmed[number.len()..]).ok_or_else(|| error(malformed))?;
    let number = number.trim_end();
    // Whole numbers stay out of floating point, which would round those above 2^53.
    if let Ok(whole) = number.parse::<u64>() {
        return Ok(whole.saturating_mul(scale));
    }
    match number.parse::<f64>() {
        Ok(value) if value < 0.0 => Err(error("is negative")),
        Ok(value) if !value.is_nan() => Ok((value * scale as f64).round() as u64),
        _ => Err(error(malformed)),
    }
}

/// Writes `value` in the largest unit that it fills, to four significant digits.
fn write_scaled(f: &mut fmt::Formatter<'_>, value: u64, units: &[(&str, u64)]) -> fmt::Result {
    let (unit, scale) = units.iter().find(|(_, scale)| value >= *scale).unwrap_or(&units[units.len() - 1]);
    let whole_digits = (value / scale).max(1).ilog10() as usize + 1;
    let text = format!("{:.*}", 4usize.saturating_sub(whole_digits), value as f64 / *scale as f64);
    let text = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
    f.pad(&format!("{text} {unit}"))
}

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { f.pad("0 ms") } else { write_scaled(f, self.0, &TIME_UNITS) }
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_scaled(f, self.0, &BINARY_UNITS)
    }
}

macro_rules! saturating_arithmetic {
    ($($unit:ident),*) => {$(
        impl Add for $unit {
            type Output = Self;
            #[inline]
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl AddAssign for $unit {
            #[inline]
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl Sub for $unit {
            type Output = Self;
            #[inline]
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl Mul<u64> for $unit {
            type Output = Self;
            #[inline]
            fn mul(self, factor: u64) -> Self {
                Self(self.0.saturating_mul(factor))
            }
        }

        impl Div<u64> for $unit {
            type Output = Self;
            #[inline]
            fn div(self, divisor: u64) -> Self {
                Self(self.0 / divisor)
            }
        }

        impl Sum for $unit {
            fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
                items.fold(Self(0), Add::add)
            }
        }
    )*};
}

saturating_arithmetic!(Nanos, Bytes);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_in_every_spelling() {
        for text in ["1500us", "1500µs", "1500 μs", "1.5 ms", "1.5", "1.5MS", "0.0015s", "1.5e6ns", " 1500000ns "] {
            assert_eq!(text.parse(), Ok(Nanos(1_500_000)), "{text}");
        }
    }

    #[test]
    fn sizes_read_in_both_systems() {
        assert_eq!("64MiB".parse(), Ok(Bytes(64 << 20)));
        assert_eq!("1.5 gb".parse(), Ok(Bytes(1_500_000_000)));
        assert_eq!("17".parse(), Ok(Bytes(17)));
    }

    #[test]
    fn bad_quantities_say_why() {
        let why = |text: &str| text.parse::<Nanos>().unwrap_err().to_string();
        assert_eq!(why("-1ms"), "`-1ms` is negative");
        assert!(why("1e30s").contains("limit"));
        for text in ["", "ms", "nan", "nan s", "1,5ms", "3 weeks"] {
            assert!(why(text).contains("not a time"), "{text}");
        }
        assert!("64M".parse::<Bytes>().is_err(), "M could be either system");
    }

    #[test]
    fn exact_text_reads_back_and_display_rounds() {
        for nanos in [0, 1, 1_500_000, 2_000_000_000, (1 << 53) + 1] {
            assert_eq!(Nanos(nanos).exact().parse(), Ok(Nanos(nanos)));
        }
        assert_eq!(Nanos(776_065_000).to_string(), "776.1 ms");
        assert_eq!(Nanos(100_000).to_string(), "100 us");
        assert_eq!(Bytes(3 << 29).to_string(), "1.5 GiB");
    }
}
