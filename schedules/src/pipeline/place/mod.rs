//! Placing transfers: the passes that turn a pipeline into a program.

mod emit;
mod overlap;

use debubble_sim::Program;

use super::{Pipeline, PipelineError};
use crate::Costs;

/// Where a pipeline's sends and receives go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transfers {
    /// The ideal: each result leaves as soon as it is made, and never holds up compute.
    #[default]
    Overlap,
}

impl Pipeline {
    /// Adds the costs and the messages.
    pub fn to_program(&self, costs: &Costs, transfers: Transfers) -> Result<Program, PipelineError> {
        if costs.stages.len() != self.stages() as usize {
            return Err(PipelineError::CostCount { costs: costs.stages.len(), stages: self.stages() });
        }
        match transfers {
            Transfers::Overlap => overlap::place(self, costs),
        }
        .map_err(PipelineError::from)
    }
}
