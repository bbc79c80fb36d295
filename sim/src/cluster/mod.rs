//! The links between GPUs.
