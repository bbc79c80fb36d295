//! Models and measured tables: what a layer costs and keeps.
//!
//! It knows nothing of schedules, the file system or CUDA. It serves the other crates of debubble, and may change in
//! any release.
#![doc(hidden)]

pub mod architecture;
pub mod hardware;
pub mod job;
pub mod layer;
mod nccl_tests;
mod shape;
mod table;

pub use nccl_tests::{LogError, NcclLog};
pub use shape::{LayerFamily, ModelError, ModelPart, ModelShape};
pub use table::{
    ContextFit, Estimator, MeasuredTime, Measurement, PointKey, PointOutcome, StageMeasurements, Table, TableSource,
};
