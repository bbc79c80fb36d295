//! What a page says above its timeline: the answer, and the tables behind it.

use debubble_sim::{Bytes, Nanos};
use serde::Serialize;

use super::heatmap::Heatmap;

/// Every part may be empty. An SVG shows only `answer`, `findings`, `notes` and `warnings`.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// Labels and values. The first four are shown large.
    pub answer: Vec<(String, String)>,
    /// Why the job is unsafe, beyond the findings of the panels.
    pub findings: Vec<String>,
    /// What the picture leaves out.
    pub notes: Vec<String>,
    /// Why the answer may not hold.
    pub warnings: Vec<String>,
    /// The schedules or layouts that were compared, best first.
    pub alternatives: Vec<Alternative>,
    /// The step time by cause.
    pub time: Vec<(String, Nanos)>,
    /// The peak memory of each pipeline rank.
    pub memory: Vec<StageMemory>,
    /// What `memory` and `alternatives` are drawn against.
    pub memory_limit: Option<Bytes>,
    /// Each kind of layer, with its operators.
    pub layers: Vec<LayerKind>,
    /// Labels and texts that say where the figures came from.
    pub assumptions: Vec<(String, String)>,
    /// How slow each rank was in each step. An SVG shows this too.
    #[serde(skip)]
    pub heatmap: Option<Heatmap>,
}

/// One of the schedules or layouts that were compared.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Alternative {
    /// What tells it from the others.
    pub name: String,
    /// The time of its step.
    pub step_time: Nanos,
    /// Set if the alternatives differ in it, so that they are compared by their time per microbatch.
    pub microbatches: Option<u32>,
    /// That of its fullest GPU, if sizes are known.
    pub peak_memory: Option<Bytes>,
    /// Whether it is within the memory limit.
    pub fits: bool,
    /// Labels and values that describe it.
    pub layout: Vec<(String, String)>,
    /// Labels and command lines, for the reader to copy.
    pub commands: Vec<(String, String)>,
}

/// What one GPU of a pipeline rank holds at its peak.
#[derive(Clone, Debug, Default, Serialize)]
pub struct StageMemory {
    /// Which rank.
    pub name: String,
    /// Names and sizes. They add up to the peak.
    pub parts: Vec<(String, Bytes)>,
}

/// A kind of layer.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LayerKind {
    /// Such as `embedding`.
    pub name: String,
    /// How many each stage has.
    pub counts: Vec<u32>,
    /// In the order of the forward pass.
    pub operators: Vec<LayerOperator>,
}

/// A kernel or a collective of a layer, for one microbatch on one GPU.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LayerOperator {
    /// Such as `QKV projection`.
    pub name: String,
    /// Whether it is communication.
    pub is_collective: bool,
    /// Its time in the forward pass.
    pub forward: Nanos,
    /// Its time in the whole backward pass.
    pub backward: Nanos,
}
