//! The work that every contender does.

pub(crate) const KERNELS: &str = include_str!("kernels.ptx");

pub(crate) const BLOCK: u32 = 256;

/// The size of a request, and of what one stage of a pipeline hands to the next.
pub(crate) const SMALL_KIB: usize = 16;
/// The same in elements.
pub(crate) const SMALL: usize = (SMALL_KIB << 10) / size_of::<u32>();

/// Each is queued on one stream, and then awaited once.
#[derive(Clone, Copy)]
pub(crate) enum Job {
    /// The kernel that does nothing.
    Empty,
    /// This many launches of `advance` on the first element, with the salts 0, 1, 2 and so on.
    Chain(u32),
    /// A kernel that takes this many microseconds.
    Pause(u32),
    /// From the input to the device.
    Upload,
    /// From the device to the output.
    Download,
}

/// A launch of `advance_slowly`, apart from its two buffers.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub(crate) micros: u32,
    /// How many elements it reads from the one buffer and writes to the other.
    pub(crate) len: u32,
    pub(crate) salt: u32,
}

impl Step {
    /// A step that only takes time.
    pub(crate) fn pause(micros: u32) -> Self {
        Self {
            micros,
            len: 0,
            salt: 0,
        }
    }

    /// The blocks in its grid.
    pub(crate) fn grid(self) -> u32 {
        self.len.div_ceil(BLOCK).max(1)
    }
}

/// Gives every element another value.
pub(crate) fn scramble(input: &mut [u32]) {
    for (element, index) in input.iter_mut().zip(1u32..) {
        *element = index.wrapping_mul(2_654_435_761);
    }
}

pub(crate) fn small_input() -> Vec<u32> {
    let mut input = vec![0; SMALL];
    scramble(&mut input);
    input
}

/// What `advance` or `advance_slowly` makes of an element.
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
