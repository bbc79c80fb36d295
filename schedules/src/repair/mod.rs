//! Repairing unsafe schedules.
