//! From the SCHEDULE argument to a program.
//!
//! `spec` has the options, `load` picks the reader or the generator, and each of those gives a [`Schedule`].

mod caveats;
mod content;
mod data_parallel;
mod load;
mod loaded;
pub(crate) mod pipeline;
mod slices;
mod spec;
mod task_graph;
mod terapipe;
mod unused;

pub(crate) use load::{is_built_in, program_file};
pub(crate) use loaded::{DataParallel, DataParallelKind, LoadedPipeline, Locator, Schedule, Source, SourceFile};
pub use slices::Slices;
pub use spec::{DataParallelSpec, PipelineSpec, ScheduleSpec, ShapeSpec};
pub(crate) use unused::{no_effect, unused_options};
