//! The fields of a dump that are used, as PyTorch writes them. It adds fields between releases, so
//! unknown ones are passed over.

use std::borrow::Cow;
use std::collections::BTreeMap;

use debubble_sim::JsonError;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::pickle::Pickle;

#[derive(Deserialize)]
#[serde(expecting = "a Flight Recorder dump")]
pub(super) struct File<'a> {
    pub version: String,
    pub pg_config: BTreeMap<String, GroupConfig>,
    /// It has a key for each group that has seen any call.
    #[serde(default)]
    pub pg_status: BTreeMap<String, IgnoredAny>,
    #[serde(default, borrow)]
    pub entries: Vec<Entry<'a>>,
}

#[derive(Deserialize)]
pub(super) struct GroupConfig {
    #[serde(default)]
    pub desc: String,
    /// A list, as text.
    pub ranks: String,
}

#[derive(Deserialize)]
pub(super) struct Entry<'a> {
    pub record_id: u64,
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
    #[serde(default)]
    pub retired: bool,
    pub time_created_ns: Option<i64>,
    #[serde(default)]
    pub input_sizes: Vec<Vec<u64>>,
    #[serde(default)]
    pub output_sizes: Vec<Vec<u64>>,
    #[serde(default)]
    pub input_dtypes: Vec<String>,
    #[serde(default)]
    pub output_dtypes: Vec<String>,
    /// The stack, innermost first.
    #[serde(default, borrow)]
    pub frames: Vec<Frame<'a>>,
}

#[derive(Deserialize)]
pub(super) struct Frame<'a> {
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    #[serde(borrow)]
    pub filename: Cow<'a, str>,
    pub line: i64,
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
