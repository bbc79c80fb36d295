//! The cost options, and the files that they name.

mod links;
mod pricing;
mod sources;
mod spec;

pub(crate) use links::Links;
pub(crate) use pricing::{Pricing, parsed};
pub(crate) use sources::{load_costs, load_model, load_table, load_with};
pub use spec::{ClusterSpec, CostSpec};
