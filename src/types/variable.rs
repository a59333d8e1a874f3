//! What names a part of a graph that each replay may choose anew.

/// Names a scalar, a buffer or a launch size of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct VariableId {
    pub(crate) graph: u64,
    /// Its index among that graph's variables of its kind.
    pub(crate) index: usize,
}
