//! The CUDA platform of a build without the `cuda` feature.

use std::sync::Arc;

use super::{Backend, compiled_out};
use crate::types::error::Result;

pub(crate) fn device_count() -> Result<usize> {
    Err(compiled_out("cuda"))
}

pub(crate) fn open(_: usize) -> Result<Arc<dyn Backend>> {
    Err(compiled_out("cuda"))
}
