//! The fields of a dump that are used, as PyTorch writes them. It adds fields between releases, so
//! unknown ones are passed over.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use debubble_sim::JsonError;
use debubble_sim::internal::null_as_default;
use serde::de::Visitor;
use serde::{Deserialize, Deserializer};

use super::pickle::Pickle;

#[derive(Deserialize)]
#[serde(expecting = "a Flight Recorder dump")]
pub(super) struct File<'a> {
    pub version: String,
    pub pg_config: BTreeMap<String, GroupConfig>,
    /// It has a key for each group that has seen any call: the `pg_id` of its entries.
    #[serde(default, deserialize_with = "null_as_default")]
    pub pg_status: BTreeMap<String, Status>,
    #[serde(default, borrow, deserialize_with = "null_as_default")]
    pub entries: Vec<Entry<'a>>,
}

#[derive(Deserialize)]
pub(super) struct GroupConfig {
    #[serde(default, deserialize_with = "null_as_default")]
    pub desc: String,
    /// A list, as text.
    pub ranks: String,
}

/// The sequence numbers of a group's latest calls, whether collectives or transfers.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(super) struct Status {
    #[serde(default, rename = "last_enqueued_collective", deserialize_with = "sequence_number")]
    pub enqueued: Option<u64>,
    #[serde(default, rename = "last_completed_collective", deserialize_with = "sequence_number")]
    pub completed: Option<u64>,
}

impl Status {
    pub fn is_idle(&self) -> bool {
        self.enqueued == self.completed
    }
}

/// JSON dumps quote it. It is -1 before the first call.
fn sequence_number<'de, D: Deserializer<'de>>(field: D) -> Result<Option<u64>, D::Error> {
    struct Number;
    impl Visitor<'_> for Number {
        type Value = Option<u64>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a sequence number")
        }

        fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
            Ok(Some(number))
        }

        fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
            Ok(number.try_into().ok())
        }

        fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
            Ok(text.trim().parse().ok())
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }
    }
    field.deserialize_any(Number)
}

#[derive(Deserialize)]
pub(super) struct Entry<'a> {
    pub record_id: u64,
    /// The rank's own number for the group.
    pub pg_id: Option<u64>,
    /// Its name and its description.
    #[serde(borrow)]
    pub process_group: (Cow<'a, str>, Cow<'a, str>),
    #[serde(borrow)]
    pub profiling_name: Cow<'a, str>,
    pub collective_seq_id: u64,
    pub p2p_seq_id: u64,
    pub op_id: Option<u64>,
    #[serde(borrow)]
    pub state: Cow<'a, str>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub retired: bool,
    pub time_created_ns: Option<i64>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub input_sizes: Vec<Vec<u64>>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub output_sizes: Vec<Vec<u64>>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub input_dtypes: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub output_dtypes: Vec<String>,
    /// The stack, innermost first.
    #[serde(default, borrow, deserialize_with = "null_as_default")]
    pub frames: Vec<Frame<'a>>,
}

#[derive(PartialEq, Deserialize)]
pub(super) struct Frame<'a> {
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    #[serde(borrow)]
    pub filename: Cow<'a, str>,
    pub line: i64,
}

impl Entry<'_> {
    /// The backend, such as `nccl`, and the operation.
    pub fn backend_and_name(&self) -> (&str, &str) {
        self.profiling_name.rsplit_once(':').unwrap_or(("", &self.profiling_name))
    }

    /// Whether `FlightRecorderHook` wrote it, which marks no batches. These backends record by themselves.
    pub fn is_from_hook(&self) -> bool {
        !matches!(self.backend_and_name().0, "" | "nccl" | "xccl" | "gloo")
    }

    /// The stack outside `batch_isend_irecv`, if it shows that the call was made there.
    pub fn batch_caller(&self) -> Option<&[Frame<'_>]> {
        self.frames.iter().position(|frame| frame.name == "batch_isend_irecv").map(|at| &self.frames[at + 1..])
    }
}

const PICKLE_START: u8 = 0x80;

impl<'a> File<'a> {
    pub(super) fn is_pickle(bytes: &[u8]) -> bool {
        bytes.first() == Some(&PICKLE_START)
    }

    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let file: Self = if Self::is_pickle(bytes) {
            Pickle::parse(bytes)?.read()?
        } else {
            let text = str::from_utf8(bytes).map_err(|_| "it is neither a pickle nor JSON in UTF-8")?;
            JsonError::parse(text, text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())?
        };
        if file.version.split('.').next() != Some("2") {
            return Err(format!("its version is {}, and only versions 2.x are known", file.version));
        }
        Ok(file)
    }
}

/// The bytes in one element of a type, by its name in PyTorch's C++.
pub(super) fn element_size(dtype: &str) -> Option<u64> {
    match dtype {
        "Byte" | "Char" | "Bool" => Some(1),
        "Short" | "UInt16" | "Half" | "BFloat16" => Some(2),
        "Int" | "UInt32" | "Float" | "ComplexHalf" => Some(4),
        "Long" | "UInt64" | "Double" | "ComplexFloat" => Some(8),
        "ComplexDouble" => Some(16),
        _ => dtype.starts_with("Float8").then_some(1),
    }
}
