//! The launch attributes that say how a kernel's blocks are scheduled.
//!
//! The types are those of `cuda.h` from CUDA 12.0 on. Some of cudarc's bindings lack them.

use std::ffi::c_uint;

use cudarc::driver::sys::CUstream;
use smallvec::SmallVec;

use crate::types::dims::Scheduling;

const COOPERATIVE: c_uint = 2;
const CLUSTER_DIMENSION: c_uint = 4;
const PROGRAMMATIC_STREAM_SERIALIZATION: c_uint = 6;

/// `CUlaunchAttributeValue`, a union of 64 bytes. Each member that is used here is its first words.
#[repr(C, align(8))]
pub(super) struct Value([c_uint; 16]);

/// `CUlaunchAttribute`.
#[repr(C)]
pub(super) struct Attribute {
    pub(super) id: c_uint,
    pub(super) value: Value,
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct LaunchConfig {
    pub(super) grid: [c_uint; 3],
    pub(super) block: [c_uint; 3],
    pub(super) shared_bytes: c_uint,
    pub(super) stream: CUstream,
    pub(super) attributes: *const Attribute,
    pub(super) count: c_uint,
}

/// Lists the attributes of a launch. A programmatic one is ordinary unless it `may_overlap`.
pub(super) fn attributes(scheduling: Scheduling, may_overlap: bool) -> SmallVec<[Attribute; 3]> {
    let switch = |is_on: bool| is_on.then_some([1, 0, 0]);
    let overlaps = may_overlap && scheduling.is_programmatic();
    let all = [
        (COOPERATIVE, switch(scheduling.is_cooperative())),
        (CLUSTER_DIMENSION, scheduling.cluster()),
        (PROGRAMMATIC_STREAM_SERIALIZATION, switch(overlaps)),
    ];
    let attribute = |(id, words): (c_uint, Option<[c_uint; 3]>)| {
        let mut value = Value([0; 16]);
        value.0[..3].copy_from_slice(&words?);
        Some(Attribute { id, value })
    };
    all.into_iter().filter_map(attribute).collect()
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use cudarc::driver::sys::{CUlaunchAttribute, CUlaunchAttributeID as Id, CUlaunchConfig};

    use super::*;

    #[test]
    fn layouts_and_numbers_are_those_of_the_generated_bindings() {
        assert_eq!(
            [size_of::<Attribute>(), offset_of!(Attribute, value)],
            [
                size_of::<CUlaunchAttribute>(),
                offset_of!(CUlaunchAttribute, value)
            ]
        );
        assert_eq!(
            [
                size_of::<LaunchConfig>(),
                offset_of!(LaunchConfig, stream),
                offset_of!(LaunchConfig, count)
            ],
            [
                size_of::<CUlaunchConfig>(),
                offset_of!(CUlaunchConfig, hStream),
                offset_of!(CUlaunchConfig, numAttrs)
            ]
        );
        let theirs = [
            Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
            Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
        ];
        assert_eq!(
            [
                COOPERATIVE,
                CLUSTER_DIMENSION,
                PROGRAMMATIC_STREAM_SERIALIZATION
            ],
            theirs.map(|id| id as c_uint)
        );
    }
}
