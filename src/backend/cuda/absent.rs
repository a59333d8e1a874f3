//! The CUDA platform of a build without the `cuda` feature.

use std::sync::Arc;

use super::{Backend, compiled_out};
use crate::types::description::GpuIdentity;
use crate::types::error::Result;
use crate::types::finding::Finding;

pub(crate) fn device_count() -> Result<usize> {
    Err(compiled_out("cuda"))
}

pub(crate) fn open(_: usize) -> Result<Arc<dyn Backend>> {
    Err(compiled_out("cuda"))
}

pub(crate) fn identities() -> Result<Vec<GpuIdentity>> {
    Err(compiled_out("cuda"))
}

pub(crate) fn diagnose() -> Vec<Finding> {
    vec![Finding::of("NVIDIA driver", Err(compiled_out("cuda")))]
}
