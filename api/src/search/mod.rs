//! `search`: find the fastest schedule within a memory limit.

mod job;
mod report;
mod spec;

pub use report::{BuiltInTime, SearchReport};
pub use spec::{Objective, SearchSpec};
