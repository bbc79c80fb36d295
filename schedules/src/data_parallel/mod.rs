//! Data-parallel and prefetch schedules.
