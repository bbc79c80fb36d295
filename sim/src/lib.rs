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
mod idle;
mod ids;
mod json;
mod limits;
mod memory;
mod payload;
mod places;
mod program;
mod provenance;
mod suggest;
mod summary;
mod timeline;
mod times;
mod units;

pub use action::{Action, ActionKind};
pub use check::{Deadlock, Finding, Link, Verdict, Warning, check};
pub use graph::{Assumptions, Graph, Queues, Reason};
pub use idle::{Idle, IdleCause, IdleGap, IdleTime};
pub use ids::{BufferId, CommId, EventId, OpId, StreamId, WorkerId};
pub use json::JsonError;
pub use memory::{Memory, MemorySample};
pub use places::Places;
pub use program::{
    Collective, Label, Op, OpKind, OpRef, Program, ProgramBuilder, ProgramError, ProgramFile, Template, WorkerBuilder,
};
pub use summary::{Summary, WorkerSummary};
pub use timeline::{Span, Timeline};
pub use units::{Bytes, Nanos, UnitError};

/// For the binary and the other crates of debubble. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::agreement::Agreement;
    pub use crate::check::{BufferNeed, name_workers};
    pub use crate::cluster::{
        Bandwidth, Cluster, DefaultLinks, LinkCurve, LinkOp, LinkSpeed, SizeUnit, Traffic, before_first, on_line,
        volume,
    };
    pub use crate::engine::{Contention, Noise, Overhead, Timing};
    pub use crate::graph::{Dependency, Node, Phase};
    pub use crate::json::{Unique, null_as_default};
    pub use crate::payload::Payload;
    pub use crate::program::{RepeatedOps, Symmetry, Transfer};
    pub use crate::provenance::{CostNote, Origin};
    pub use crate::suggest::{closest, did_you_mean, misspelt_field};
    pub use crate::units::Quantity;

    pub mod limits {
        pub use crate::limits::{BYTES, TOTAL_TIME, WORKERS};
    }
}
