//! Finding and opening the GPU.
