//! Searching the parallel layouts of a training job. It knows nothing of files, pictures or CUDA.
//!
//! The options that the user left open are chosen a few at a time, which makes a tree (`tree`). Each node has a time
//! that no layout below it can beat, and the node with the least is always looked at next (`search`). So a layout that
//! has been simulated and comes first is the fastest that is left, and most of the tree is never made. A node is dropped
//! only if the framework would refuse it or it cannot fit in memory.
//!
//! It serves the other crates of debubble, and may change in any release.

#![doc(hidden)]

mod choices;
mod planner;
mod remedies;
mod search;
#[cfg(test)]
mod tests;
mod tree;

pub use choices::without_layout;
pub use planner::{Plan, Planner};
pub use remedies::Remedies;
pub use search::{Found, PlanMonitor, Stopped};
