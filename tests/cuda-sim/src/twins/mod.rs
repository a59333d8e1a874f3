//! The twins of the repository's kernels, one file for each group.

use crate::twin::Twin;

mod conformance;
mod filter;
mod layer;
mod peers;
mod probes;
mod saxpy;
mod variables;

const GROUPS: &[&[Twin]] = &[
    conformance::TWINS,
    filter::TWINS,
    layer::TWINS,
    peers::TWINS,
    probes::TWINS,
    saxpy::TWINS,
    variables::TWINS,
];

/// Every twin.
pub fn all() -> impl Iterator<Item = &'static Twin> {
    GROUPS.iter().copied().flatten()
}
