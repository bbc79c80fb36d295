//! Latency tables.
