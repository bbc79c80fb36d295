//! The program's file format. These types mirror the JSON, so that the program itself stays free.

mod read;
mod share;
mod write;

use std::fmt;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

pub use read::ProgramFile;

use crate::payload::Payload;
use crate::units::Quantity;
use crate::{Action, Bytes, Memory, Nanos};

const FORMAT: &str = "debubble-program";
const VERSION: u32 = 1;

/// An op with every field that any kind has. The reader says which belong to which kind.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "an op such as {\"op\": \"compute\", \"time\": \"1ms\"}")]
struct OpJson<'a> {
    op: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Quantity<Nanos>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    actions: Option<Vec<Action>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    carries: Option<Payload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allocates: Option<MemoryJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    frees: Option<MemoryJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reads: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writes: Option<Vec<String>>,
    /// Only explanations use it, and they read it from the text.
    #[serde(default, skip_serializing, rename = "source")]
    _source: Option<Vec<String>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    ops: Option<Vec<&'a RawValue>>,
}

type Size = Quantity<Bytes>;

/// A size, which means activations, or an object with a size for each part.
#[derive(Clone, Copy)]
struct MemoryJson(Memory);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MemoryParts {
    weights: Option<Size>,
    gradients: Option<Size>,
    optimizer: Option<Size>,
    activations: Option<Size>,
    receive_buffers: Option<Size>,
}

impl<'de> Deserialize<'de> for MemoryJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct SizeOrParts;

        impl<'de> Visitor<'de> for SizeOrParts {
            type Value = Memory;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a size, or an object of sizes such as {\"weights\": 1024}")
            }

            fn visit_u64<E: de::Error>(self, bytes: u64) -> Result<Memory, E> {
                self.visit_str(&bytes.to_string())
            }

            fn visit_f64<E: de::Error>(self, bytes: f64) -> Result<Memory, E> {
                self.visit_str(&bytes.to_string())
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Memory, E> {
                text.parse().map(Memory::activations).map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Memory, A::Error> {
                let parts = MemoryParts::deserialize(de::value::MapAccessDeserializer::new(map))?;
                Ok(Memory {
                    weights: parts.weights.unwrap_or_default().0,
                    gradients: parts.gradients.unwrap_or_default().0,
                    optimizer: parts.optimizer.unwrap_or_default().0,
                    activations: parts.activations.unwrap_or_default().0,
                    receive_buffers: parts.receive_buffers.unwrap_or_default().0,
                })
            }
        }

        deserializer.deserialize_any(SizeOrParts).map(Self)
    }
}

impl Serialize for MemoryJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.total() == self.0.activations {
            self.0.activations.serialize(serializer)
        } else {
            serializer.collect_map(self.0.parts().into_iter().filter(|(_, bytes)| bytes.0 > 0))
        }
    }
}
