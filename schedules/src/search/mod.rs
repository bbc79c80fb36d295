//! Finding faster schedules.
