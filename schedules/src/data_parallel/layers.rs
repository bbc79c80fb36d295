//! A model as a list of layers, and the file that holds one.

use debubble_sim::internal::Quantity;
use debubble_sim::{Action, ActionKind, Bytes, JsonError, Memory, Nanos, Op};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::script::{DataParallelError, check_size};

const FORMAT: &str = "debubble-layers";
const VERSION: u32 = 1;

/// The most layers and tensors in a file, with repeats spelt out.
const ENTRY_LIMIT: usize = 1_000_000;

/// The longest name of a layer, in bytes.
const NAME_LIMIT: usize = 256;

/// One layer of a model, and its costs for one microbatch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layer {
    /// What its ops are called.
    pub name: String,
    /// The size of all its parameters.
    pub weights: Bytes,
    /// The size of each parameter's gradient, in the order of their definition.
    pub gradients: Vec<Bytes>,
    /// The forward pass.
    pub forward: Nanos,
    /// The backward pass. All of the layer's gradients appear at its end.
    pub backward: Nanos,
    /// The optimizer, for all of its parameters.
    pub update: Nanos,
    /// Taken when the forward starts, and freed when the backward ends.
    pub activation: Bytes,
    /// The optimizer's state.
    pub optimizer_state: Bytes,
}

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
    #[serde(default)]
    update: Quantity<Nanos>,
    #[serde(default)]
    activation: Quantity<Bytes>,
    #[serde(default)]
    optimizer_state: Quantity<Bytes>,
    repeat: Option<std::num::NonZeroU32>,
}

impl Layer {
    /// A layer with these times and parameters, whose gradients have the same sizes, and which costs nothing else.
    pub fn new(name: impl Into<String>, parameters: Vec<Bytes>, forward: Nanos, backward: Nanos) -> Self {
        let weights = parameters.iter().copied().sum();
        Self { name: name.into(), weights, gradients: parameters, forward, backward, ..Self::default() }
    }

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
                update: read.update.0,
                activation: read.activation.0,
                optimizer_state: read.optimizer_state.0,
            }));
        }
        if layers.is_empty() { Err(JsonError::at(text, text, "the file has no layers")) } else { Ok(layers) }
    }

    pub(super) fn all_gradients(&self) -> Bytes {
        self.gradients.iter().copied().sum()
    }

    /// Its forward, as stage `index`. The name is left for a microbatch to end.
    pub(super) fn forward_op(&self, index: usize) -> Op {
        let op = Op::compute(self.forward).allocates(Memory::activations(self.activation));
        op.name(format!("{} F", self.name)).action(Action::new(ActionKind::Forward, index as u32, 0))
    }

    pub(super) fn backward_op(&self, index: usize) -> Op {
        let op = Op::compute(self.backward).frees(Memory::activations(self.activation));
        op.name(format!("{} B", self.name)).action(Action::new(ActionKind::Backward, index as u32, 0))
    }
}

/// How many layers and tensors there are.
pub(super) fn entries(layers: &[Layer]) -> u64 {
    layers.iter().map(|layer| 1 + layer.gradients.len() as u64).sum()
}

/// What one of `shards` workers holds of the weights, the gradients and the optimizer's state.
pub(super) fn resident(layers: &[Layer], shards: u32) -> Memory {
    let share =
        |size: fn(&Layer) -> Bytes| layers.iter().map(|layer| Bytes(size(layer).0.div_ceil(shards.into()))).sum();
    let (weights, optimizer) = (share(|layer| layer.weights), share(|layer| layer.optimizer_state));
    Memory { weights, gradients: share(Layer::all_gradients), optimizer, ..Memory::default() }
}

/// The optimizer's step on one of `shards` workers, if it takes any time.
pub(super) fn update_op(layers: &[Layer], shards: u32) -> Option<Op> {
    let time = layers.iter().map(|layer| layer.update).sum::<Nanos>() / shards.into();
    (time > Nanos::ZERO).then(|| Op::compute(time).name("update").action(Action::new(ActionKind::Update, 0, 0)))
}
