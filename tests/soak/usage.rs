//! What the process uses as the run goes on, and whether that stays flat.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Outcome;

/// The run is cut into this many parts of equal work. The first warms up.
const PARTS: usize = 5;

const MIB: usize = 1 << 20;

/// What is measured, and its unit.
const FIGURES: [(&str, usize); 3] = [("heap KiB", 1024), ("resident KiB", 1024), ("threads", 1)];

/// By how much the first two may rise from the second part to the last, beyond a quarter of
/// themselves. It covers how the work in flight varies.
const SLACKS: [usize; 2] = [2 * MIB, 32 * MIB];

/// What the manual allows the main device: two threads for each of 8 native queues and of 8 for
/// allocations, 4 others, and 128 for calls such as the building of graphs. Its kernels have one block.
const DEVICE_THREADS: usize = 2 * (8 + 8) + 4 + 128;

/// The same for each device of the pool, whose 4 clients and 1 hang use no more native queues or calls
/// than that.
const POOL_THREADS: usize = 2 * (2 * 5 + 4 + 5);

/// The threads that may stay with an idle device: one for each of 8 native queues, and a few more.
const RESTING_THREADS: usize = 12;

/// Counts live bytes, which show a small leak far sooner than resident memory does.
struct Counting;

static HEAP: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system's allocator as it came.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn now() -> Outcome<[usize; 3]> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let field = |name: &str| {
        let rest = status.lines().find_map(|line| line.strip_prefix(name));
        let number = rest.and_then(|rest| rest.split_whitespace().next()?.parse::<usize>().ok());
        number.ok_or(format!("the system gives no {name}"))
    };
    Ok([
        HEAP.load(Relaxed),
        field("VmRSS:")? << 10,
        field("Threads:")?,
    ])
}

/// Sums, so that the record itself does not grow.
#[derive(Clone, Copy, Default)]
struct Part {
    samples: usize,
    sums: [usize; 3],
    peaks: [usize; 3],
}

impl Part {
    fn mean(&self, figure: usize) -> usize {
        self.sums[figure] / self.samples.max(1)
    }
}

pub(crate) struct Record {
    operations: u64,
    threads_before: usize,
    parts: [Part; PARTS],
}

impl Record {
    pub(crate) fn new(operations: u64) -> Outcome<Self> {
        Ok(Self {
            operations,
            threads_before: now()?[2],
            parts: Default::default(),
        })
    }

    /// Takes a reading, after `queued` operations. The heap's leaves out what is `leaked` on purpose.
    pub(crate) fn sample(&mut self, queued: u64, leaked: usize) -> Outcome {
        // The tasks are winding down after the last part.
        let index = queued / self.operations.div_ceil(PARTS as u64);
        if let Some(part) = self.parts.get_mut(index as usize) {
            part.samples += 1;
            let mut values = now()?;
            values[0] = values[0].saturating_sub(leaked);
            for (figure, value) in values.into_iter().enumerate() {
                part.sums[figure] += value;
                part.peaks[figure] = part.peaks[figure].max(value);
            }
        }
        Ok(())
    }

    pub(crate) fn check_flat(&self) -> Outcome {
        let (early, late) = (&self.parts[1], &self.parts[PARTS - 1]);
        if early.samples == 0 || late.samples == 0 {
            return Err("the run was too short to measure".into());
        }
        for (figure, ((name, unit), slack)) in FIGURES.into_iter().zip(SLACKS).enumerate() {
            let (early, late) = (early.mean(figure), late.mean(figure));
            if late > early + early / 4 + slack {
                return Err(format!("{name} grew from {} to {}", early / unit, late / unit).into());
            }
        }
        Ok(())
    }

    pub(crate) fn check_threads(&self, for_callbacks: usize) -> Outcome {
        let peak = self
            .parts
            .iter()
            .map(|part| part.peaks[2])
            .max()
            .unwrap_or(0);
        let (added, bound) = (
            peak.saturating_sub(self.threads_before),
            DEVICE_THREADS + POOL_THREADS + for_callbacks,
        );
        match added <= bound {
            true => Ok(()),
            false => Err(format!("{added} threads were added, and the bound is {bound}").into()),
        }
    }

    pub(crate) fn threads_are_at_rest(&self) -> bool {
        now().is_ok_and(|[.., threads]| threads <= self.threads_before + RESTING_THREADS)
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mean (peak) in each fifth of the run")?;
        for (figure, (name, unit)) in FIGURES.into_iter().enumerate() {
            write!(f, "\n{name:<14}")?;
            for part in &self.parts {
                let (mean, peak) = (part.mean(figure) / unit, part.peaks[figure] / unit);
                write!(f, "{:>18}", format!("{mean} ({peak})"))?;
            }
        }
        Ok(())
    }
}
