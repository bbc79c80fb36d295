//! Everything that writes programs: generators, the placing of transfers, task graphs, search and
//! other tools' formats.
//!
//! It knows nothing of pictures or CUDA.

mod costs;
mod data_parallel;
mod job;
mod lower;
mod pipeline;
mod repair;
mod search;
mod task_graph;
mod terapipe;
mod tuned;

pub use costs::{Costs, StageCosts};
pub use lower::Lowering;
pub use pipeline::{
    Communicators, CsvError, Generator, Pipeline, PipelineError, PlacedPipeline, PyTorchCsv, PyTorchVersion, Shape,
    Transfers, Work,
};
pub use search::{Objective, Search, SearchError, SearchMonitor, SearchResult, StageOrder};

/// For the binary and the other crates of debubble. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::costs::{
        CostError, CostModel, CostOptions, ExposedCollective, Group, Layer, Layout, Parameters, Replicas,
        ResolvedCosts, Slice, SliceCosts,
    };
    pub use crate::data_parallel::{DataParallelError, Ddp, Fsdp, InterBatch, Launcher, SingleProcess};
    pub use crate::job::{
        Floor, FloorScope, GpuMemory, MeasuredRun, Predictor, PreparedJob, TimeBreakdown, WrittenRanks, calibrate,
        solve_least_squares,
    };
    pub use crate::lower::{Buckets, DataParallel, Gather, Reduce, Reshard, Sharding};
    pub use crate::pipeline::{Direction, Message, Step};
    pub use crate::repair::{Change, ProgramRepair};
    pub use crate::task_graph::{Overlap, TaskGraph};
    pub use crate::terapipe::{Slicing, TeraPipe};
}
