//! `replay`: run a schedule on the GPU, and compare the result with the simulation.

mod behaviour;
mod job;
pub(crate) mod layers;
mod report;
pub(crate) mod saved;
mod spec;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod text;
pub(crate) mod train;
mod transport;

pub use behaviour::Behaviour;
pub(crate) use behaviour::median_or_faulty;
pub use report::{ReplayReport, ReplayRun, ReplayTimes, ReplayedOp, WrongMessage};
pub use spec::{ComputeKind, Percent, ReplaySpec, TransportSpec, Via};
pub use train::TrainingReport;
pub use transport::UntimedReason;
