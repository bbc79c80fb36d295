//! The file that describes a model as a list of layers.

use debubble_sim::internal::Quantity;
use debubble_sim::{Bytes, JsonError, Nanos};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::error::{DataParallelError, check_size};
use crate::costs::Layer;

const FORMAT: &str = "debubble-layers";
const VERSION: u32 = 1;

/// The most layers and tensors in a file, with repeats spelt out.
const ENTRY_LIMIT: usize = 1_000_000;

/// The longest name of a layer, in bytes.
const NAME_LIMIT: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileJson<'a> {
    #[serde(rename = "format")]
    _format: String,
    #[serde(rename = "version")]
    _version: u32,
    /// Where the figures came from.
    #[serde(rename = "note")]
    _note: Option<String>,
    #[serde(borrow)]
    layers: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a layer with a `name`, `parameters`, `forward` and `backward`")]
struct LayerJson {
    name: String,
    parameters: Vec<Quantity<Bytes>>,
    forward: Quantity<Nanos>,
    backward: Quantity<Nanos>,
    update: Option<Quantity<Nanos>>,
    activation: Option<Quantity<Bytes>>,
    optimizer_state: Option<Quantity<Bytes>>,
    repeat: Option<std::num::NonZeroU32>,
}

impl Layer {
    /// Refuses so many layers on so many workers if even their two passes are too many ops, before any is made.
    pub fn check_count(layers: u32, workers: u32) -> Result<(), DataParallelError> {
        check_size(&[layers.into(), workers.into(), 2])
    }

    /// Reads a file of layers, from the model's input to its output.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, JsonError> {
        JsonError::check_header(text, FORMAT, VERSION)?;
        let file: FileJson<'_> = JsonError::parse(text, text)?;
        let mut layers = Vec::new();
        let mut entries: usize = 0;
        for raw in file.layers.iter().map(|raw| raw.get()) {
            let read: LayerJson = JsonError::parse(text, raw)?;
            let count = read.repeat.map_or(1, |repeat| repeat.get() as usize);
            entries = entries.saturating_add(count.saturating_mul(1 + read.parameters.len()));
            if entries > ENTRY_LIMIT {
                return Err(JsonError::at(text, raw, format!("over the limit of {ENTRY_LIMIT} layers and tensors")));
            }
            if read.name.len() > NAME_LIMIT {
                return Err(JsonError::at(text, raw, format!("the name is over the limit of {NAME_LIMIT} bytes")));
            }
            layers.extend((0..count).map(|copy| Self {
                name: if count > 1 { format!("{}.{copy}", read.name) } else { read.name.clone() },
                weights: read.parameters.iter().map(|size| size.0).sum(),
                gradients: read.parameters.iter().map(|size| size.0).collect(),
                forward: read.forward.0,
                backward: read.backward.0,
                update: read.update.unwrap_or_default().0,
                activation: read.activation.unwrap_or_default().0,
                optimizer_state: read.optimizer_state.unwrap_or_default().0,
                ..Self::default()
            }));
        }
        if layers.is_empty() { Err(JsonError::at(text, text, "the file has no layers")) } else { Ok(layers) }
    }
}
