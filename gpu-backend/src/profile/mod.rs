//! Measuring latency tables.
//!
//! A [`ProfileGrid`] lists the points, a [`Profiler`] measures one, and a [`ProfileScan`] keeps the
//! table and knows what is left. Only the profiler needs a GPU.

mod grid;
mod lane;
mod model;
mod profiler;
mod rounds;
mod scan;

pub use grid::ProfileGrid;
pub(crate) use lane::Lane;
pub(crate) use model::{Part, build_part};
pub use profiler::Profiler;
pub use rounds::ProfileEffort;
pub use scan::{ProfileError, ProfileScan};
