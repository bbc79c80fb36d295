//! Running a program on the GPU.
