//! loom models of the runtime. They run its own code, built on [`crate::threads::sync`].

mod admission;
mod completion;
mod devices;
mod ready;
mod rig;

use crate::types::error::{ErrorKind, Result};

/// An outcome that can be compared.
fn kind<T>(outcome: Result<T>) -> Result<T, ErrorKind> {
    outcome.map_err(|error| error.kind())
}
