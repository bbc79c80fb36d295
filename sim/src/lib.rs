//! The core of debubble: units, the program, the checker, the engine and the timeline.
//!
//! It knows nothing of pipelines, the file system, clocks or CUDA.
//!
//! A [`Program`] lists the ops that each worker's host thread issues. A [`Graph`] says what each op
//! waits for. Simulating the graph gives a [`Timeline`], and [`check`] reads the verdict off it.
//!
//! ```
//! use debubble_sim::{Assumptions, Graph, Nanos, Op, ProgramBuilder, WorkerId, check};
//!
//! let mut builder = ProgramBuilder::new(2)?;
//! let mut first = builder.next_worker();
//! first.push(Op::compute(Nanos::from_millis(2)))?;
//! first.push(Op::send(WorkerId(1), 1024).time(Nanos::from_micros(100)))?;
//! let mut second = builder.next_worker();
//! second.push(Op::recv(WorkerId(0), 1024))?;
//! let program = builder.finish()?;
//!
//! let graph = Graph::new(&program, Assumptions::default());
//! let timeline = graph.simulate();
//! assert!(check(&timeline, None).is_safe());
//! assert_eq!(timeline.step_time(), Nanos::from_micros(2100));
//! # Ok::<(), debubble_sim::ProgramError>(())
//! ```

mod action;
mod agreement;
mod check;
mod cluster;
mod engine;
mod graph;
mod ids;
mod json;
pub mod limits;
mod memory;
mod payload;
mod program;
mod provenance;
mod suggest;
mod summary;
mod table;
mod timeline;
mod times;
mod units;
mod why;

pub use action::{Action, ActionKind};
pub use agreement::Agreement;
pub use check::*;
pub use cluster::*;
pub use engine::Overhead;
pub use graph::{Assumptions, Cause, Graph, Moment, Phase, Queues, Reason};
pub use ids::{BufferId, CommId, EventId, OpId, StreamId, WorkerId};
pub use json::JsonError;
pub use memory::{Memory, MemorySample};
pub use payload::Payload;
pub use program::{
    Collective, Label, Op, OpKind, OpRef, Program, ProgramBuilder, ProgramError, ProgramFile, Template, Transfer,
    WorkerBuilder,
};
pub use provenance::{CostNote, Origin};
pub use suggest::{closest, did_you_mean};
pub use summary::{Summary, WorkerSummary};
pub use table::*;
pub use timeline::{Span, Timeline};
pub use units::{Bytes, Nanos, Quantity, UnitError};
pub use why::*;
