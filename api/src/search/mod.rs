//! `search`: find the fastest schedule within a memory limit.

mod job;
mod load;
mod report;
mod spec;
mod splits;

pub use load::WrittenSchedule;
pub use report::{BuiltInTime, GivenTime, SearchReport, WholeBackward};
pub use spec::{Objective, SearchSpec, StagePlacement};
