//! CUDA C source, with everything that shapes how it compiles.

use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) struct CudaSource {
    /// The file name that diagnostics show.
    pub(crate) name: String,
    pub(crate) text: Arc<str>,
}
