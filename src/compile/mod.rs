//! CUDA C for each target.
