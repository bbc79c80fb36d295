//! Why a step takes as long as it does: its critical path, and the cause of all idle time.
//!
//! Every node of a timeline came last after one of its dependencies, so a chain of ops leads from it
//! back to time zero. The chain of the last op is the critical path.
//!
//! An idle gap lies between two compute ops of a worker, and its length is the difference between
//! their chains. What the later chain has more of, in transfers, queueing, host work or overhead,
//! is blamed for that part of the gap. So a delay keeps its cause while it spreads: a stage that is
//! late because of a transfer far upstream does not pass for a slow one. The rest of the gap is
//! compute on other workers, and [`IdleCause`] says how that is divided.
//!
//! Only times and [`Graph::dependencies`](crate::Graph::dependencies) are read, so a measured timeline serves
//! as well as a simulated one.

mod cause;
mod chain;
mod critical;
mod gaps;
mod queue;
#[cfg(test)]
mod tests;
mod what_if;

pub use cause::{IdleCause, IdleTime};
pub use gaps::{Idle, IdleGap};
