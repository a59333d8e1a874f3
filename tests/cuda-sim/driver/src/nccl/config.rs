//! Reads a caller's `ncclConfig_t`.

use std::ffi::CStr;

use crate::ffi::In;
use crate::violation::require;

const MAGIC_NUMBER: i32 = 0xcafe_beef_u32.cast_signed();
/// `NCCL_CONFIG_UNDEF_INT`.
const UNSET: i32 = i32::MIN;

/// The offsets of the fields that follow `size`.
const MAGIC: usize = 8;
const VERSION: usize = 12;
const BLOCKING: usize = 16;
const CLUSTER_SIZE: usize = 20;
const CTA_LIMITS: [usize; 2] = [24, 28];

/// The release that has non-blocking communicators.
pub(super) const NON_BLOCKING_SINCE: i32 = 21400;
/// The release that has the cluster size and the CTA limits.
const LIMITS_SINCE: i32 = 21700;

/// Gives the reason if NCCL would refuse `config`. A field counts as unset if it lies past `size`, or
/// is newer than `version`.
pub(super) fn check(config: In<u8>) -> Result<(), &'static CStr> {
    require!(
        !config.is_null(),
        "a null config makes a blocking communicator"
    );
    let size = usize::from_ne_bytes(std::array::from_fn(|byte| config.get(byte)));
    let field = |offset: usize| {
        if offset + size_of::<i32>() > size {
            return UNSET;
        }
        i32::from_ne_bytes(std::array::from_fn(|byte| config.get(offset + byte)))
    };
    if field(MAGIC) != MAGIC_NUMBER {
        return Err(c"the config lacks the magic number");
    }
    let version = field(VERSION);
    let since = |release, offset| {
        if version < release {
            UNSET
        } else {
            field(offset)
        }
    };
    let blocking = since(NON_BLOCKING_SINCE, BLOCKING);
    let is_below = |least, offset| (UNSET + 1..least).contains(&since(LIMITS_SINCE, offset));
    if ![UNSET, 0, 1].contains(&blocking)
        || is_below(0, CLUSTER_SIZE)
        || CTA_LIMITS.iter().any(|offset| is_below(1, *offset))
    {
        return Err(c"a field of the config is out of range");
    }
    require!(blocking == 0, "the config makes a blocking communicator");
    Ok(())
}
