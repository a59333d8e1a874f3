//! What each kind of operation has to say about itself.

use crate::backend::NativeQueue;
use crate::runtime::device::DeviceCore;
use crate::scheduler::Header;
use crate::types::error::Result;
use crate::types::signature::KernelInfo;

/// A kind of operation. Nothing here has a default, so that a new kind cannot leave anything out.
pub(super) trait Kind {
    /// Whether dropping it may run a user's code.
    const OWNS_USER_VALUES: bool;

    /// How the scheduler is to run it and count it.
    fn header(&self) -> Header;

    /// The kernels that it runs.
    fn kernels(&self) -> impl Iterator<Item = &KernelInfo>;

    /// Gives it to `queue`. After an error, a part of it may be queued.
    ///
    /// # Safety
    /// `queue` is of `device`, against which the API has checked the work; a launch keeps the promises
    /// of `Stream::launch`. The work and its memory stay alive, and free of conflicting accesses,
    /// until a later fence of the queue is reached.
    unsafe fn submit(&mut self, queue: &mut dyn NativeQueue, device: &DeviceCore) -> Result<()>;

    /// Gives its value to its future. It has been submitted or called, and has succeeded.
    fn deliver(&mut self, device: &DeviceCore) -> Result<()>;

    /// Leaks whatever it owns that a faulted driver might still touch.
    fn abandon(&self);
}
