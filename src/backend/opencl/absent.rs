//! The OpenCL platforms of a build without the `opencl` feature.

use std::sync::Arc;

use super::Backend;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::kind::PlatformKind;

pub(crate) fn device_count(_: PlatformKind) -> Result<usize> {
    Err(compiled_out())
}

pub(crate) fn open(_: PlatformKind, _: usize) -> Result<Arc<dyn Backend>> {
    Err(compiled_out())
}

fn compiled_out() -> Error {
    let message = "stream-executor was built without its `opencl` feature";
    Error::new(ErrorKind::Unavailable, message)
}
