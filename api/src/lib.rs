//! Every debubble command as a library call: a spec in, a typed report out.
//!
//! ```
//! use debubble_api::{Command, Nanos, SimulateSpec};
//!
//! let mut spec = SimulateSpec::new("1f1b");
//! spec.schedule.shape.workers = Some(2);
//! let report = spec.run(&())?;
//! assert_eq!(report.step.unwrap().step_time, Nanos::from_millis(27));
//! # Ok::<(), debubble_api::Error>(())
//! ```
//!
//! A [`Spec`] is what the user wrote: each field is an option, and may be absent. Running it checks it, resolves it
//! into a job with nothing left open, and gives a [`Report`]. The command line and Python only fill specs and show
//! reports.
//!
//! This crate reads and writes files. It knows nothing of clap, the terminal, exit codes or Python, and it never
//! exits, sets an environment variable or handles a signal. GPU work runs in child processes, which
//! [`Monitor::gpu_child`] names.

mod capture;
mod check;
mod command;
mod compare;
mod costs;
mod diagnose;
mod draw;
mod error;
mod export;
mod files;
mod gpu;
mod import;
mod job;
mod monitor;
mod noise;
mod plan;
mod plot;
mod predict;
mod profile;
mod replay;
mod schedule;
mod search;
mod shapes;
mod simulate;
mod spec;
mod table_file;
mod text;
mod traces;
mod validate;
mod verdict;

pub use capture::CaptureSpec;
pub use check::{Change, CheckReport, CheckSpec, Repair};
pub use command::{Command, Outcome, Report};
pub use compare::{CompareReport, CompareSpec, ShapeListSpec};
pub use costs::{ClusterSpec, CostSpec};
pub use debubble_gpu::{ChildCommand, Optimizer, RankLayout, Sharing, SmClock, serve_as_child};
pub use debubble_model::ModelPart;
pub use debubble_model::job::Job;
pub use debubble_model::layer::{Calibration, TypicalError};
pub use debubble_reports::Explanation;
pub use debubble_reports::internal::{
    Candidate, CriticalPath, IdleReport, LargestIdle, LeftOut, RankedSchedule, Ranking, StepReport, WorkerReport,
};
pub use debubble_reports::internal::{JitterReport, NoiseReport};
pub use debubble_schedules::internal::TimeBreakdown;
pub use debubble_schedules::{Communicators, StageOrder};
pub use debubble_sim::internal::{CostNote, Origin, Overhead};
pub use debubble_sim::{Bytes, IdleCause, IdleTime, Memory, Nanos, Warning, WorkerId};
pub use debubble_traces::{CapturedRank, RankEnding};
pub use debubble_traces::{Cause, CauseKind, Cure, Diagnosis, OtherSchedule, RankSlowness};
pub use diagnose::{DiagnoseReport, DiagnoseSpec};
pub use draw::{DrawSpec, PictureFormat, Show};
pub use error::{Error, ErrorKind, Result};
pub use export::{ExportFormat, ExportReport, ExportSpec};
pub use files::Input;
pub use import::{ImportReport, ImportSpec};
pub use job::{CalibratedRun, CalibrationReport, JobSpec, MachineSpec, MemorySavingSpec, OverlapSpec, ParallelSpec};
pub use monitor::{Monitor, Progress};
pub use noise::{Jitter, NoiseSpec, SlowWorker};
pub use plan::{FlagChange, PlanLayout, PlanReport, PlanSpec, Remedies, ScalingPoint, SearchedOrder};
pub use plot::{PlotReport, PlotSpec, SavedReplayReport, TableReport};
pub use predict::{LayerReport, MemoryReport, PredictReport, PredictSpec, SpeedReport};
pub use profile::{LinkProfileSpec, ModelProfileSpec, ProfileReport, ProfileSpec};
pub use replay::{
    Behaviour, ComputeKind, Percent, ReplayReport, ReplayRun, ReplaySpec, ReplayTimes, ReplayedOp, TrainingReport,
    TransportSpec, UntimedReason, Via, WrongMessage,
};
pub use schedule::{DataParallelSpec, PipelineSpec, ScheduleSpec, ShapeSpec, Slices};
pub use search::{
    BuiltInTime, GivenTime, Objective, SearchReport, SearchSpec, StagePlacement, WholeBackward, WrittenSchedule,
};
pub use shapes::Counts;
pub use simulate::{
    Communication, Details, HostLoad, SimulateReport, SimulateSpec, SliceReport, StageReport, Throughput,
};
pub use spec::{Arity, Choice, Field, PerStage, Spec};
pub use text::{TextStyle, printable};
pub use validate::{
    SkippedStep, StageSplit, TimingCase, TimingGroup, TrainingCase, ValidateReport, ValidateSpec, ValidationPart,
    VerdictCase,
};
pub use verdict::{AssumptionSpec, Verdict};
