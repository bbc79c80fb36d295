//! A latency table inside a report or another file.

use debubble_model::Table;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// It serialises as the table's own file does, with its `format` and `version`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TableFile(pub Table);

impl Serialize for TableFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_written(|out| self.0.write_json(out), serializer)
    }
}

/// Serialises the JSON that `write` writes.
pub(crate) fn serialize_written<S: Serializer>(
    write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut text = Vec::new();
    write(&mut text).map_err(ser::Error::custom)?;
    serde_json::from_slice::<serde_json::Value>(&text).map_err(ser::Error::custom)?.serialize(serializer)
}

impl<'de> Deserialize<'de> for TableFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = serde_json::Value::deserialize(deserializer)?.to_string();
        Table::parse(&text).map(Self).map_err(|error| de::Error::custom(format!("in this latency table, {error}")))
    }
}
