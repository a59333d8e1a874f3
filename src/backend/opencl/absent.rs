//! The OpenCL platforms of a build without the `opencl` feature.

use std::sync::Arc;

use super::{Backend, compiled_out};
use crate::types::error::Result;
use crate::types::kind::PlatformKind;

pub(crate) fn device_count(_: PlatformKind) -> Result<usize> {
    Err(compiled_out("opencl"))
}

pub(crate) fn open(_: PlatformKind, _: usize, _: bool) -> Result<Arc<dyn Backend>> {
    Err(compiled_out("opencl"))
}
