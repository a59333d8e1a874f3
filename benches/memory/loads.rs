//! Loads of varying sizes, which the benchmark and the conformance suite share.

use std::collections::BTreeMap;

use stream_executor::{Buffer, Result, Stream};

/// The allocations of a load, in order. Each goes into a slot, and frees the buffer that was there
/// first. A size of 0 only frees.
pub(crate) type Load = Vec<(usize, usize)>;

/// Picks a size of up to the given number of bytes.
pub(crate) type Sizes = fn(&mut fastrand::Rng, usize) -> usize;

pub(crate) const EVEN: Sizes = |rng, largest| rng.usize(1..=largest);

/// Each factor of two is as likely as any other, from 256 bytes up.
pub(crate) const SKEWED: Sizes =
    |rng, largest| (256.0 * (largest as f64 / 256.0).powf(rng.f64())) as usize;

/// `live` buffers, of which a random one is replaced `steps` times.
pub(crate) fn many_live(
    seed: u64,
    live: usize,
    steps: usize,
    sizes: Sizes,
    largest: usize,
) -> Load {
    let mut rng = fastrand::Rng::with_seed(seed);
    let step = |step| {
        let slot = if step < live { step } else { rng.usize(..live) };
        (slot, sizes(&mut rng, largest))
    };
    (0..live + steps).map(step).collect()
}

/// One buffer that grows to `largest` in equal steps. If it `is_copied`, the old buffer is freed
/// only once the new one exists.
pub(crate) fn growing(steps: usize, largest: usize, is_copied: bool) -> Load {
    let step = |step: usize| {
        let slot = if is_copied { step % 2 } else { 0 };
        [(slot, largest / steps * step), (1 - slot, 0)]
    };
    (1..=steps).flat_map(step).collect()
}

/// The live buffers of a load.
#[derive(Default)]
pub(crate) struct Slots(BTreeMap<usize, Buffer<u8>>);

impl Slots {
    pub(crate) async fn put(
        &mut self,
        stream: &Stream,
        (slot, bytes): (usize, usize),
    ) -> Result<()> {
        self.0.remove(&slot);
        // SAFETY: nothing reads the buffer.
        self.0
            .insert(slot, unsafe { stream.alloc_uninit(bytes) }.await?);
        Ok(())
    }
}
