//! The verdict on a schedule, as every command gives it.

mod captured;
mod checks;
mod hints;
pub(crate) mod placements;
mod report;

pub use checks::AssumptionSpec;
pub(crate) use checks::Checks;
pub use report::Verdict;
