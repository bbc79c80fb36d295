//! An object whose keys are data. A plain map would let the second of two equal keys win in silence.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The fields of an object, each still unparsed.
#[derive(Default)]
pub struct Unique<'a>(pub IndexMap<String, &'a RawValue>);

impl<'de: 'a, 'a> Deserialize<'de> for Unique<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Unique<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            if self.0.contains_key(&key) {
                return Err(de::Error::custom(format!("`{key}` is listed twice")));
            }
            self.0.insert(key, fields.next_value()?);
        }
        Ok(self)
    }
}
