//! What a test has set up for a Mock: its hardware, its kernels, and the faults to come.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::threads::lock;
use crate::types::dims::{LaunchLimits, LaunchShape};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::RustForm;
use crate::types::mock::{MockLink, MockStep};
use crate::types::region::Block;
use crate::types::signature::KernelInfo;

pub(crate) type KernelTime = Arc<dyn Fn(LaunchShape) -> Duration + Send + Sync>;

/// What is fixed when a Mock is built. Bandwidths are bytes a second; `None` takes no time.
#[derive(Clone, Debug)]
pub(crate) struct Hardware {
    pub(crate) memory_bytes: usize,
    pub(crate) limits: LaunchLimits,
    /// How many operations behind its running one a stream has submitted, as far as a cancel can tell.
    pub(crate) submits_ahead: usize,
    pub(crate) host_bandwidth: Option<u64>,
    pub(crate) memory_bandwidth: Option<u64>,
    pub(crate) peer_bandwidth: Option<u64>,
    /// The links that differ from `peer_bandwidth`, by (from, to).
    pub(crate) link_bandwidths: HashMap<(usize, usize), u64>,
    /// The links that differ from the default, by (from, to).
    pub(crate) links: HashMap<(usize, usize), MockLink>,
}

impl Hardware {
    pub(super) fn link(&self, from: usize, to: usize) -> MockLink {
        self.links.get(&(from, to)).copied().unwrap_or_default()
    }

    pub(super) fn link_bandwidth(&self, from: usize, to: usize) -> Option<u64> {
        let own = self.link_bandwidths.get(&(from, to));
        own.copied().or(self.peer_bandwidth)
    }
}

/// The settings and counters that all the devices of one Mock share.
pub(crate) struct Script {
    pub(crate) hardware: Hardware,
    /// The virtual time in nanoseconds. Only the simulation writes it.
    pub(crate) now: AtomicU64,
    /// The end and the device of each allocation of a heap, by its first address.
    pub(super) owners: Mutex<BTreeMap<Block, (Block, usize)>>,
    /// The duration of kernels, by name. A later entry overrides an earlier one.
    times: Mutex<Vec<(String, KernelTime)>>,
    /// The replacements of kernels, by name, with the same rule. `None` skips the kernel.
    stand_ins: Mutex<Vec<(String, Option<Arc<RustForm>>)>>,
    /// The names that the test has given to a stand-in, a skip or a hold.
    named: Mutex<BTreeSet<String>>,
    /// The kernels of every module so far, by symbol.
    kernels: Mutex<BTreeMap<String, KernelInfo>>,
    /// Whether a step has failed on demand, which may have kept a module from being loaded.
    has_failed_a_step: AtomicBool,
    steps: Mutex<HashMap<MockStep, Countdown>>,
    /// The operations at which each device is to be lost, by ordinal.
    losses: Mutex<HashMap<usize, Countdown>>,
}

/// Counts events of one kind, and knows which of them are to fail.
#[derive(Default)]
struct Countdown {
    seen: u64,
    fatal: BTreeSet<u64>,
}

impl Countdown {
    fn arm(&mut self, nth: u64) {
        self.fatal.insert(self.seen.saturating_add(nth));
    }

    /// Counts one event, and returns whether that event is to fail.
    fn count_and_check(&mut self) -> bool {
        self.seen += 1;
        self.fatal.remove(&self.seen)
    }
}

impl Script {
    pub(crate) fn new(hardware: Hardware) -> Self {
        let (now, owners, times, stand_ins, steps, losses) = Default::default();
        let (named, kernels, has_failed_a_step) = Default::default();
        Self {
            hardware,
            now,
            owners,
            times,
            stand_ins,
            named,
            kernels,
            has_failed_a_step,
            steps,
            losses,
        }
    }

    pub(crate) fn now(&self) -> u64 {
        self.now.load(Relaxed)
    }

    pub(crate) fn set_time(&self, kernel: &str, time: KernelTime) {
        drop(replace(&self.times, kernel, time));
    }

    pub(super) fn time_of(&self, kernel: &KernelInfo) -> Option<KernelTime> {
        let times = lock(&self.times);
        let found = times.iter().rfind(|(name, _)| Self::names(name, kernel));
        found.map(|(_, time)| time.clone())
    }

    pub(crate) fn set_stand_in(&self, kernel: &str, stand_in: Option<Arc<RustForm>>) {
        self.note_name(kernel);
        drop(replace(&self.stand_ins, kernel, stand_in));
    }

    pub(super) fn stand_ins(&self) -> Vec<(String, Option<Arc<RustForm>>)> {
        lock(&self.stand_ins).clone()
    }

    /// Whether a module would give `kernel` for `name`.
    pub(crate) fn names(name: &str, kernel: &KernelInfo) -> bool {
        let found = crate::backend::find_kernel(std::slice::from_ref(kernel), name);
        matches!(found, Ok(Some(_)))
    }

    pub(crate) fn note_name(&self, kernel: &str) {
        lock(&self.named).insert(kernel.to_owned());
    }

    pub(super) fn note_kernels<'a>(&self, kernels: impl IntoIterator<Item = &'a KernelInfo>) {
        let entries = kernels
            .into_iter()
            .map(|kernel| (kernel.symbol.clone(), kernel.clone()));
        lock(&self.kernels).extend(entries);
    }

    /// Returns a message for each name that fits no loaded kernel, if the name was given a duration
    /// or is one edit away from a kernel's name. Other names pass, because a set-up that several
    /// tests share may replace more kernels than each test loads.
    pub(crate) fn misspelt_names(&self) -> Vec<String> {
        if self.has_failed_a_step.load(Relaxed) {
            return Vec::new();
        }
        let (mut named, kernels) = (lock(&self.named).clone(), lock(&self.kernels).clone());
        named.retain(|name| {
            kernels
                .values()
                .any(|kernel| is_one_edit_from(name, kernel))
        });
        named.extend(lock(&self.times).iter().map(|(name, _)| name.clone()));
        let fits_none = |name: &&String| !kernels.values().any(|kernel| Self::names(name, kernel));
        let known = Vec::from_iter(kernels.values().map(|kernel| format!("`{}`", kernel.name)));
        let complain = |name| {
            format!(
                "`{name}` names none of the kernels loaded ({})",
                known.join(", ")
            )
        };
        named.iter().filter(fits_none).map(complain).collect()
    }

    pub(crate) fn fail_nth(&self, step: MockStep, nth: u64) {
        lock(&self.steps).entry(step).or_default().arm(nth);
    }

    pub(crate) fn steps_taken(&self, step: MockStep) -> u64 {
        lock(&self.steps).get(&step).map_or(0, |count| count.seen)
    }

    /// Counts a step, and fails if it is one that should.
    pub(crate) fn step(&self, step: MockStep) -> Result<()> {
        if !lock(&self.steps).entry(step).or_default().count_and_check() {
            return Ok(());
        }
        self.has_failed_a_step.store(true, Relaxed);
        let kind = match step {
            MockStep::Allocation => ErrorKind::OutOfMemory,
            MockStep::Load => ErrorKind::Compile,
            MockStep::Launch | MockStep::Copy | MockStep::Peer | MockStep::Collective => {
                ErrorKind::Unavailable
            }
        };
        Err(Error::new(kind, "the test made it fail"))
    }

    pub(crate) fn lose_at(&self, device: usize, nth: u64) {
        lock(&self.losses).entry(device).or_default().arm(nth);
    }

    /// Counts an operation of `device`, and says whether the device is lost at it.
    pub(crate) fn is_fatal_operation(&self, device: usize) -> bool {
        lock(&self.losses)
            .entry(device)
            .or_default()
            .count_and_check()
    }

    /// The fault of a device that the test loses.
    pub(crate) fn fault() -> Error {
        Error::new(ErrorKind::DeviceLost, "the test made it fault")
    }
}

/// Whether adding, dropping or changing a character of `name`, or swapping two neighbours, gives a
/// name of `kernel`.
fn is_one_edit_from(name: &str, kernel: &KernelInfo) -> bool {
    let plain = kernel.name.split('<').next().unwrap_or_default();
    let unqualified = &kernel.name[plain.rfind("::").map_or(0, |at| at + 2)..];
    [&kernel.name, &kernel.symbol, unqualified]
        .into_iter()
        .any(|known| strsim::osa_distance(name, known) == 1)
}

/// Makes `value` the newest entry, and gives back the one that it replaces: a user's closure, to
/// drop outside the lock.
fn replace<T>(list: &Mutex<Vec<(String, T)>>, name: &str, value: T) -> Option<T> {
    let mut list = lock(list);
    let old = list.iter().position(|(known, _)| known == name);
    list.push((name.to_owned(), value));
    old.map(|index| list.remove(index).1)
}
