//! Measuring latency tables and operator tables.
//!
//! A [`ProfileGrid`] lists the points, a [`Profiler`] measures one, and a [`ProfileScan`] keeps the
//! table and knows what is left. An [`OperatorScan`] does that for operators. Only the profiler needs a GPU.

mod compute;
mod grid;
mod model;
mod operators;
mod profiler;
mod rounds;
mod scan;

pub(crate) use compute::ComputeStream;
pub use grid::ProfileGrid;
pub(crate) use model::{Part, build_part};
pub use operators::{OperatorOutcome, OperatorScan};
pub use profiler::Profiler;
pub use rounds::ProfileEffort;
pub use scan::{ProfileError, ProfileScan};
