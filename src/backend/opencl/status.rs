//! The driver's status codes, as errors.

use opencl3::error_codes::*;
use opencl3::types::cl_int;

use crate::types::error::{Error, ErrorKind, Result};

/// The result of a driver call, in either of the two forms that opencl3 gives.
pub(super) trait Status<T> {
    /// An error that fails only `call`.
    fn of(self, call: &str) -> Result<T>;

    /// An error that loses the device, for a call without which we cannot learn that work has
    /// finished.
    fn fatal(self, call: &str) -> Result<T>;
}

impl<T, E: Into<ClError>> Status<T> for Result<T, E> {
    fn of(self, call: &str) -> Result<T> {
        self.map_err(|error| {
            let ClError(code) = error.into();
            failure(kind(code), call, code)
        })
    }

    fn fatal(self, call: &str) -> Result<T> {
        self.map_err(|error| failure(ErrorKind::DeviceLost, call, error.into().0))
    }
}

fn failure(kind: ErrorKind, call: &str, code: cl_int) -> Error {
    let message = format!("{call} gave {} ({code})", error_text(code));
    Error::from_driver(kind, message, Some(code))
}

fn kind(code: cl_int) -> ErrorKind {
    match code {
        CL_MEM_OBJECT_ALLOCATION_FAILURE
        | CL_OUT_OF_RESOURCES
        | CL_OUT_OF_HOST_MEMORY
        | CL_INVALID_BUFFER_SIZE => ErrorKind::OutOfMemory,
        CL_BUILD_PROGRAM_FAILURE | CL_INVALID_BINARY => ErrorKind::Compile,
        CL_DEVICE_NOT_FOUND
        | CL_DEVICE_NOT_AVAILABLE
        | CL_COMPILER_NOT_AVAILABLE
        | CL_PLATFORM_NOT_FOUND_KHR
        | DLOPEN_RUNTIME_LOAD_FAILED
        | DLOPEN_FUNCTION_NOT_AVAILABLE => ErrorKind::Unavailable,
        // Our contexts and queues are never released, so only a fault makes them invalid.
        CL_INVALID_CONTEXT
        | CL_INVALID_COMMAND_QUEUE
        | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => ErrorKind::DeviceLost,
        CL_INVALID_OPERATION => ErrorKind::Unsupported,
        _ => ErrorKind::InvalidArgument,
    }
}
