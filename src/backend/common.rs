//! Helpers that the native queues of several backends share.

use super::Fence;
use crate::types::config::WaitPolicy;
use crate::types::error::Result;
use crate::types::region::Region;

/// If the driver has no command for a fill, about this many bytes are uploaded and then doubled on
/// the device.
const FILL_SEED: usize = 64 << 10;

/// Waits for `fence` within a command. It polls for as long as `policy` allows, and then sleeps.
pub(crate) fn finish(fence: &dyn Fence, policy: WaitPolicy) -> Result<()> {
    match fence.poll_by(policy, || false)? {
        true => Ok(()),
        false => fence.wait(),
    }
}

/// Plans a fill of `dst` with a pattern of any length. Returns the bytes to upload to the start of
/// `dst`, and the copies to make after that, in order, as (from, to). Each copy reads only bytes
/// before those that it writes.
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
