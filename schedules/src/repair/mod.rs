//! Repairs: the same work, with its transfers in other places.

mod op_lists;
mod pipeline;
mod program;
mod rules;
#[cfg(test)]
mod tests;

use debubble_sim::WorkerId;

pub use program::ProgramRepair;

/// One thing that a repair changed.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Change {
    /// In whose list.
    pub worker: WorkerId,
    /// What happened, in the user's names.
    pub description: String,
}

impl Change {
    /// A change that was found elsewhere.
    #[doc(hidden)]
    pub fn new(worker: WorkerId, description: String) -> Self {
        Self { worker, description }
    }
}
