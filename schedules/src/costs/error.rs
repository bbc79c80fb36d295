//! Why costs cannot be worked out.

/// Costs that contradict each other, or do not fit the shape.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CostError(pub(super) String);
