//! Profiler traces.
