//! What Megatron-LM can run, and the flags that make it do so.

use crate::costs::Layout;
use crate::pipeline::{Generator, PipelineError, Shape, Transfers};

impl Transfers {
    /// Whether it is one of Megatron's placements, which exist only for Megatron's own orders.
    #[doc(hidden)]
    pub fn is_megatrons(self) -> bool {
        matches!(self, Self::Batched | Self::MegatronOverlap | Self::Megatron0_18)
    }

    /// What it comes to with so many chunks: Megatron overlaps transfers only when it interleaves.
    #[must_use]
    #[doc(hidden)]
    pub fn with_chunks(self, chunks: u32) -> Self {
        if self.is_megatrons() && chunks == 1 { Self::Batched } else { self }
    }
}

impl Generator {
    /// The shape with which Megatron runs this schedule, or why it cannot. Unless a group size is
    /// given, `interleaved` gets the smallest that Megatron accepts.
    #[doc(hidden)]
    pub fn megatron_shape(self, shape: Shape) -> Result<Shape, PipelineError> {
        let refuse = |reason: &str| Err(PipelineError::Shape(reason.into()));
        let Shape { workers, microbatches, .. } = shape;
        match self {
            Self::OneFOneB if shape.lead.is_none_or(|lead| lead == workers) => Ok(shape),
            Self::OneFOneB => refuse("Megatron's 1F1B has no setting for the lead"),
            Self::Interleaved if workers < 2 || shape.chunks == Some(1) => {
                refuse("Megatron interleaves only with two workers and two chunks or more")
            }
            Self::Interleaved => {
                let is_accepted = |size: &u32| microbatches % size == 0 || microbatches % size >= workers;
                match shape.group_size.or_else(|| (workers..=microbatches).find(is_accepted)) {
                    Some(size) => Ok(Shape { group_size: Some(size), ..shape }),
                    None => refuse("Megatron interleaves only with at least as many microbatches as workers"),
                }
            }
            _ => refuse("Megatron has only 1f1b and interleaved"),
        }
    }
}

impl Shape {
    /// The pipeline flags of Megatron-LM for a shape from [`Generator::megatron_shape`], quoted for a shell.
    #[doc(hidden)]
    pub fn megatron_flags(self, transfers: Transfers, layout: Option<&Layout>) -> String {
        let chunks = self.chunks.unwrap_or(1);
        let mut flags = vec![format!("--pipeline-model-parallel-size {}", self.workers)];
        // A layout implies the number of chunks, and Megatron refuses to be told twice.
        match layout.filter(|layout| layout.layers().iter().any(|layers| *layers != layout.layers()[0])) {
            Some(layout) => flags.push(format!("--pipeline-model-parallel-layout '{}'", layout.to_megatron())),
            None if chunks > 1 => flags.push(format!("--num-virtual-stages-per-pipeline-rank {chunks}")),
            None => {}
        }
        if let Some(size) = self.group_size.filter(|size| *size != self.workers) {
            flags.push(format!("--microbatch-group-size-per-virtual-pipeline-stage {size}"));
        }
        if chunks > 1 && transfers == Transfers::Batched {
            flags.push("--no-overlap-p2p-communication".into());
        }
        flags.join(" ")
    }
}
