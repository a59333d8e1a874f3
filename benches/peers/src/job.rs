//! The work that every contender does.

pub(crate) const KERNELS: &str = include_str!("kernels.ptx");
pub(crate) const PAUSE: &str = include_str!("../../../tests/bundle/probe/pause.ptx");

pub(crate) const BLOCK: u32 = 256;

/// Each is queued on one stream, and then awaited once.
#[derive(Clone, Copy)]
pub(crate) enum Job {
    /// The kernel that does nothing.
    Empty,
    /// This many launches of `advance` on the first element, with the salts 0, 1, 2 and so on.
    Chain(u32),
    /// A kernel that takes this many milliseconds.
    Pause(u32),
    /// From the input to the device.
    Upload,
    /// From the device to the output.
    Download,
    /// An upload, `advance` on every element with this salt, and a download.
    Request(u32),
}

/// What `advance` makes of an element.
pub(crate) fn advanced(value: u32, salt: u32) -> u32 {
    value.wrapping_mul(31).wrapping_add(salt)
}

/// Pinned memory, or a `Vec`.
pub(crate) trait Memory: AsRef<[u32]> + AsMut<[u32]> + Send + 'static {}

impl<T: AsRef<[u32]> + AsMut<[u32]> + Send + 'static> Memory for T {}

/// A client's host memory. A job takes it and gives it back.
pub(crate) struct Data<H> {
    pub(crate) input: H,
    pub(crate) output: H,
}
