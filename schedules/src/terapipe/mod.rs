//! Pipelining within a sequence.
