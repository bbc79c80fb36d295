//! What one GPU does for one microbatch in each part of a model, and what that costs and keeps.
//!
//! A part (the embedding, a layer, the head) is first described with no times: lists of [`Step`]s whose shapes the
//! parallel layout has divided. A [`Timer`] then times the lists on some hardware.

mod attention;
mod builder;
mod constants;
mod ends;
mod experts;
mod key;
mod linear;
mod state;
mod step;
mod table;
#[cfg(test)]
mod tests;
mod timer;

use debubble_sim::{Bytes, Nanos};

pub use constants::{Calibration, Constants, TypicalError};
pub use key::PartsKey;
pub use state::{ParameterCounts, State};
pub use step::{Activity, Kernel, Step, Transfer};
pub use timer::{Exposed, PassTime, Timer};

use crate::architecture::{Architecture, LayerKind};
use crate::job::Job;
use builder::Builder;

/// A piece of a model that a pipeline stage holds whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PartKind {
    Embedding,
    Layer {
        kind: LayerKind,
        is_recomputed: bool,
    },
    /// A multi-token prediction module, without its use of the head.
    MultiToken,
    /// The last norm, the logits and the loss.
    Head,
}

/// The work and memory of a part, on one GPU and for one microbatch.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub forward: Vec<Step>,
    /// With any recomputation in front.
    pub backward: Vec<Step>,
    pub memory: PartMemory,
    /// Before data parallelism shards them.
    pub parameters: ParameterCounts,
}

/// The activations of a part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PartMemory {
    /// From its forward to its backward.
    pub kept: Bytes,
    /// What its backward holds on top of that: recomputed tensors, and the gradients of activations.
    pub working: Bytes,
    /// What a split backward holds from I to W: each product's input, and the gradient of its output.
    pub kept_for_weight: Bytes,
}

/// A [`Part`], timed.
#[derive(Clone, Debug)]
pub struct PartCosts {
    pub forward: PassTime,
    pub backward: PassTime,
    pub backward_input: PassTime,
    pub backward_weight: Nanos,
    pub memory: PartMemory,
    pub parameters: ParameterCounts,
}

impl Part {
    /// Describes a part of `model` as `job` runs it.
    pub fn new(kind: PartKind, model: &Architecture, job: &Job, timer: &Timer<'_>) -> Self {
        Builder::new(kind, model, job, timer).describe().finish()
    }

    /// The same without the copies that sharded weights take, and perhaps without all that follows a router. No job
    /// with these shapes does less.
    pub fn without_sharding(
        kind: PartKind,
        model: &Architecture,
        job: &Job,
        timer: &Timer<'_>,
        has_experts: bool,
    ) -> Self {
        let mut builder = Builder::new(kind, model, job, timer);
        builder.has_experts = has_experts;
        builder.describe().finish_without_copies()
    }

    pub fn costs(&self, job: &Job, timer: &Timer<'_>) -> PartCosts {
        let (mut forward, mut backward) = (timer.pass(&self.forward), timer.pass(&self.backward));
        let (mut backward_input, backward_weight) = timer.split_backward(&self.backward);
        if job.gathers_for_each_microbatch() {
            let [gather, reduction] = State(job).contention(self.parameters, timer);
            forward.spend(Activity::DataParallel, gather);
            backward.spend(Activity::DataParallel, gather + reduction);
            backward_input.spend(Activity::DataParallel, gather + reduction);
        }
        PartCosts {
            forward,
            backward,
            backward_input,
            backward_weight,
            memory: self.memory,
            parameters: self.parameters,
        }
    }
}

impl Builder<'_> {
    fn describe(mut self) -> Self {
        match self.kind {
            PartKind::Embedding => self.embedding(),
            PartKind::Layer { kind, .. } => self.layer(kind),
            PartKind::MultiToken => self.multi_token_module(),
            PartKind::Head => self.head(),
        }
        self
    }
}
