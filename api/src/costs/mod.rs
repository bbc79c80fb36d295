//! The cost options, and the files that they name.

mod links;
mod pricing;
mod sources;
mod spec;

pub(crate) use pricing::Pricing;
pub use spec::{ClusterSpec, CostSpec};
