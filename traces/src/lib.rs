//! What real jobs leave behind: Flight Recorder dumps, profiler traces and captures.
//!
//! It knows nothing of search, pictures or CUDA. It serves the other crates of debubble, and may change in any release.
#![doc(hidden)]

mod capture;
mod flight;
mod profiler;
mod stragglers;

pub use capture::{Capture, CapturedCall, CapturedCommunicator, CapturedRank, RankEnding};
pub use flight::{Dump, DumpError, DumpFinding, DumpRecord, DumpReport};
pub use profiler::{ProfiledRun, Trace, TraceError};
pub use stragglers::{Cause, CauseKind, Cure, Diagnosis, OtherSchedule, RankSlowness, ReplayedStep, Stragglers};
