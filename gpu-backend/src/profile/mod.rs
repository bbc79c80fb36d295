//! Measuring latency tables.
