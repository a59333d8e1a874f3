//! What the lanes of several backends do alike.

use super::Fence;
use crate::types::config::WaitPolicy;
use crate::types::error::Result;
use crate::types::region::Region;

/// A fill that a driver has no command for uploads about this much, then doubles it on the device.
const FILL_SEED: usize = 64 << 10;

/// Waits for `mark` in the midst of a command: polls for as long as `policy` allows, then sleeps.
pub(super) fn finish(mark: &dyn Fence, policy: WaitPolicy) -> Result<()> {
    match mark.poll_by(policy, || false)? {
        true => Ok(()),
        false => mark.wait(),
    }
}

/// How to fill `dst` with any pattern: bytes to upload to its start, then copies to make in order,
/// as (from, to). Each reads only bytes before those that it writes.
pub(crate) fn fill_by_doubling(
    pattern: &[u8],
    dst: Region,
) -> (Vec<u8>, impl Iterator<Item = (Region, Region)> + use<>) {
    let seed = pattern.repeat(
        FILL_SEED
            .div_ceil(pattern.len())
            .min(dst.len / pattern.len()),
    );
    let filled = std::iter::successors(Some(seed.len()), |filled| filled.checked_mul(2));
    let copies = filled
        .take_while(move |&filled| filled < dst.len)
        .map(move |filled| {
            let to = dst.part(filled, filled);
            (dst.part(0, to.len), to)
        });
    (seed, copies)
}
