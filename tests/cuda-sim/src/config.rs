//! What machine the simulator pretends to be, and what goes wrong on it.

use std::time::Duration;

use crate::Rng;
use crate::code::{self, Code};

/// The most devices that the simulator offers.
pub const MAX_DEVICES: usize = 8;

/// When queued work runs. The ordering checks are the same under each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// As soon as what it depends on has finished.
    Eager,
    /// Only once the host waits for it or polls it, and not always at the first poll.
    Late,
    /// Each item one way or the other, by seed.
    Mixed,
}

/// The CUDA version that the driver, and the simulated NVRTC, report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverVersion {
    /// CUDA 12.0, which reads PTX up to 8.0.
    V12_0,
    /// CUDA 13.0, which reads PTX up to 9.0.
    V13_0,
}

impl DriverVersion {
    /// The version as `cuDriverGetVersion` gives it.
    pub fn number(self) -> i32 {
        match self {
            Self::V12_0 => 12000,
            Self::V13_0 => 13000,
        }
    }

    /// The newest PTX version that it reads, as major and minor.
    pub fn newest_ptx(self) -> (u32, u32) {
        match self {
            Self::V12_0 => (8, 0),
            Self::V13_0 => (9, 0),
        }
    }
}

/// One direction between two devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Peer access cannot be enabled.
    Absent,
    /// Peer access works.
    Working,
    /// Peer access can be enabled. While it is, bytes sent in this direction never arrive.
    DropsWrites,
}

/// A call that returns an error and does nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailingCall {
    /// The function, without `_v2`; `None` counts every driver call.
    pub name: Option<String>,
    /// Which of the counted calls fails, from 1.
    pub nth: u64,
    /// What it returns. A sticky code also fails the calling thread's device. For a function of
    /// NCCL it is one of [`crate::nccl`].
    pub code: Code,
}

/// A launch, copy or fill that fails its device instead of running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Which item fails, from 1, in the order of submission over all devices.
    pub nth: u64,
    /// The sticky error.
    pub code: Code,
}

/// The simulator's settings. A seed picks them all, and each method then pins one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// Also picks the garbage in new memory and the interleaving of streams.
    pub seed: u64,
    /// How many devices there are. With none, `cuInit` fails.
    pub devices: usize,
    /// The link from the first index to the second.
    pub links: [[Link; MAX_DEVICES]; MAX_DEVICES],
    /// Bytes of memory on each device.
    pub memory: u64,
    /// Bytes of host memory that can be pinned.
    pub pinned_memory: u64,
    /// The version of the driver.
    pub driver: DriverVersion,
    /// The version of NCCL, as `ncclGetVersion` gives it: 23207 for 2.32.7.
    pub nccl_version: i32,
    /// The compute capability that every device reports: 90 for 9.0. The limits stay those of 9.0.
    pub architecture: u32,
    /// Whether the devices are MIG instances of one GPU.
    pub mig: bool,
    /// How long `cuInit` takes.
    pub init_time: Duration,
    /// How long each compile of the simulated NVRTC takes.
    pub compile_time: Duration,
    /// When work runs.
    pub schedule: Schedule,
    /// How many unfinished entries a stream holds before the next submission blocks.
    pub queue_depth: usize,
    /// Whether frees, loads and unloads block until the device has run what is queued.
    pub draining: bool,
    /// Calls that fail.
    pub failing_calls: Vec<FailingCall>,
    /// Work that faults.
    pub fault: Option<Fault>,
    /// If it is set, the timing model replaces the strict driver, with each cost multiplied by this.
    pub timing: Option<f64>,
}

impl Default for Config {
    /// Seed 0, the plain machine: one device, driver 13.0, eager work, a deep queue, no draining.
    fn default() -> Self {
        Self {
            seed: 0,
            devices: 1,
            links: [[Link::Working; MAX_DEVICES]; MAX_DEVICES],
            memory: 2 << 30,
            pinned_memory: 2 << 30,
            driver: DriverVersion::V13_0,
            nccl_version: 23207,
            architecture: 90,
            mig: false,
            init_time: Duration::ZERO,
            compile_time: Duration::ZERO,
            schedule: Schedule::Eager,
            queue_depth: 1024,
            draining: false,
            failing_calls: Vec::new(),
            fault: None,
            timing: None,
        }
    }
}

impl Config {
    /// The machine of `seed`. Nothing fails on it, and no link drops writes, unless asked for.
    pub fn new(seed: u64) -> Self {
        if seed == 0 {
            return Self::default();
        }
        let mut rng = Rng::new(seed);
        let links = [Link::Absent, Link::Working, Link::Working];
        Self {
            seed,
            devices: 1 + rng.below(MAX_DEVICES as u64) as usize,
            links: std::array::from_fn(|_| std::array::from_fn(|_| rng.pick(&links))),
            driver: rng.pick(&[DriverVersion::V12_0, DriverVersion::V13_0]),
            // In rotation, so that any three seeds in a row cover every schedule.
            schedule: [Schedule::Eager, Schedule::Late, Schedule::Mixed][(seed % 3) as usize],
            queue_depth: rng.pick(&[2, 16, 1024, 1024]),
            draining: rng.pick(&[false, true]),
            ..Self::default()
        }
    }

    /// Sets the number of devices, up to [`MAX_DEVICES`].
    pub fn devices(self, devices: usize) -> Self {
        assert!(
            devices <= MAX_DEVICES,
            "{devices} devices is over the limit of {MAX_DEVICES}"
        );
        Self { devices, ..self }
    }

    /// Sets every link.
    pub fn all_links(self, link: Link) -> Self {
        Self {
            links: [[link; MAX_DEVICES]; MAX_DEVICES],
            ..self
        }
    }

    /// Sets the link by which device `from` reaches the memory of device `to`.
    pub fn link(mut self, from: usize, to: usize, link: Link) -> Self {
        self.links[from][to] = link;
        self
    }

    /// Sets the bytes of memory on each device.
    pub fn memory(self, memory: u64) -> Self {
        Self { memory, ..self }
    }

    /// Sets the bytes of host memory that can be pinned.
    pub fn pinned_memory(self, pinned_memory: u64) -> Self {
        Self {
            pinned_memory,
            ..self
        }
    }

    /// Sets the version of the driver.
    pub fn driver(self, driver: DriverVersion) -> Self {
        Self { driver, ..self }
    }

    /// Sets the version of NCCL, as `ncclGetVersion` gives it.
    pub fn nccl_version(self, nccl_version: i32) -> Self {
        Self {
            nccl_version,
            ..self
        }
    }

    /// Sets when work runs.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Sets how many unfinished entries a stream holds.
    pub fn queue_depth(self, queue_depth: usize) -> Self {
        assert!(queue_depth > 0, "a queue holds at least one entry");
        Self {
            queue_depth,
            ..self
        }
    }

    /// Sets whether frees, loads and unloads drain the device.
    pub fn draining(self, draining: bool) -> Self {
        Self { draining, ..self }
    }

    /// Switches the timing model on, with each cost multiplied by `factor`.
    pub fn timing(self, factor: f64) -> Self {
        let timing = Some(factor);
        Self { timing, ..self }
    }

    /// Makes the `nth` call of `name` (from 1) return `code`.
    pub fn fail_call(mut self, name: &str, nth: u64, code: Code) -> Self {
        let name = Some(name.trim_end_matches("_v2").to_owned());
        self.failing_calls.push(FailingCall { name, nth, code });
        self
    }

    /// Makes the `nth` driver call of any name (from 1) return `code`.
    pub fn fail_any_call(mut self, nth: u64, code: Code) -> Self {
        self.failing_calls.push(FailingCall {
            name: None,
            nth,
            code,
        });
        self
    }

    /// Makes the `nth` launch, copy or fill (from 1) fail its device with `code`.
    pub fn fault_at(self, nth: u64, code: Code) -> Self {
        Self {
            fault: Some(Fault { nth, code }),
            ..self
        }
    }

    /// Lets the seed pick a sticky error, and its place among the first `items` items.
    ///
    /// Any `items * STICKY.len()` seeds in a row put each error at each place.
    pub fn fault_by_seed(self, items: u64) -> Self {
        let code = code::STICKY[(self.seed / items) as usize % code::STICKY.len()];
        let nth = 1 + self.seed % items;
        self.fault_at(nth, code)
    }

    /// Lets the seed pick which of the first `allocations` device allocations runs out of memory.
    pub fn out_of_memory_by_seed(self, allocations: u64) -> Self {
        let nth = 1 + self.seed % allocations;
        self.fail_call("cuMemAlloc", nth, code::OUT_OF_MEMORY)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn distinct<T: std::fmt::Debug>(seeds: u64, of: impl Fn(Config) -> T) -> usize {
        let values = (0..seeds).map(|seed| format!("{:?}", of(Config::new(seed))));
        values.collect::<BTreeSet<_>>().len()
    }

    #[test]
    fn seeds_reach_every_machine() {
        assert_eq!(distinct(64, |c| c.devices), MAX_DEVICES);
        assert_eq!(distinct(64, |c| (c.driver, c.schedule, c.draining)), 12);
        assert_eq!(distinct(64, |c| c.queue_depth), 3);
        assert_eq!(distinct(64, |c| (c.links[0][1], c.links[1][0])), 4);
    }

    #[test]
    fn seeds_put_each_failure_at_each_place() {
        assert_eq!(distinct(5 * 13, |c| c.fault_by_seed(5).fault), 5 * 13);
        assert_eq!(distinct(5, |c| c.out_of_memory_by_seed(5).failing_calls), 5);
    }
}
