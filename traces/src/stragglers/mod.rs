//! Why a traced job is slow, and what each cure would gain.
//!
//! The traces are put side by side (`job`) and on one clock (`clocks`). Explaining every gap in them (`waits`) gives a
//! graph that replays the recorded steps (`replay`). Each possible cause (`causes`) is a change to its times, and costs
//! what the step gains by that change alone.

mod causes;
mod clocks;
mod diagnosis;
mod job;
mod replay;
mod schedules;
mod statistics;
mod timeline;
mod waits;

pub use causes::CauseKind;
pub use diagnosis::{Cause, Cure, Diagnosis, RankSlowness, Stragglers};
pub use schedules::OtherSchedule;
pub use timeline::ReplayedStep;
