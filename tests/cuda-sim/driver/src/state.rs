//! Everything that the driver has handed out, and the rules for naming it.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::CString;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use cuda_sim::code::Code;
use cuda_sim::{Config, MAX_DEVICES, Rng};

use crate::call::{Outcome, Tally, ThreadState};
use crate::clock::{Clock, Tick};
use crate::graph::{Exec, Graph};
use crate::image::Entry;
use crate::memory::Memory;
use crate::nccl::Nccl;
use crate::violation::{require, violation};
use crate::work::Item;

/// An opaque pointer of the API. No value is used twice, so a stale one is always recognised.
pub(crate) type Handle = usize;

/// The handle of device 0's primary context; the other devices' follow it.
const FIRST_CONTEXT: Handle = 0xc000;
const FIRST_HANDLE: Handle = 0x10_0000;

/// A device and its primary context.
#[derive(Debug, Default)]
pub(crate) struct Device {
    pub(crate) retains: u64,
    pub(crate) fault: Option<Code>,
    /// By peer: this device's access to that one's memory.
    pub(crate) grants: [Option<Grant>; MAX_DEVICES],
}

#[derive(Debug)]
pub(crate) struct Grant {
    /// How many items had been submitted when access was enabled.
    pub(crate) born: u64,
    pub(crate) uses: Clock,
}

#[derive(Debug)]
pub(crate) struct Stream {
    /// `None` once destroyed; its work still runs.
    pub(crate) handle: Option<Handle>,
    pub(crate) device: usize,
    /// What its next entry is ordered after, apart from what the host has seen.
    pub(crate) clock: Clock,
    pub(crate) queue: VecDeque<Item>,
    pub(crate) finished: u64,
    /// How many entries the schedule has allowed to run.
    pub(crate) released: u64,
    /// When the last finished entry ended.
    pub(crate) free_at: Instant,
    pub(crate) capture: Option<Capture>,
    /// Whether an NCCL call that is in progress has yet to put its entry here.
    pub(crate) awaits_nccl: bool,
}

impl Stream {
    pub(crate) fn submitted(&self) -> u64 {
        self.finished + self.queue.len() as u64
    }
}

#[derive(Debug)]
pub(crate) struct Capture {
    pub(crate) graph: Handle,
    /// The nodes that the next one depends on.
    pub(crate) last: Vec<Handle>,
    pub(crate) mode: u32,
    pub(crate) thread: libc::pthread_t,
    pub(crate) broken: bool,
}

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) device: usize,
    pub(crate) timed: bool,
    pub(crate) blocking: bool,
    pub(crate) record: Option<Arc<Record>>,
}

/// One `cuEventRecord`. Waits keep the one that they saw, whatever happens to the event later.
#[derive(Debug, Default)]
pub(crate) struct Record {
    pub(crate) clock: Clock,
    pub(crate) time: OnceLock<Instant>,
}

#[derive(Debug)]
pub(crate) struct Module {
    pub(crate) device: usize,
    pub(crate) functions: Vec<Handle>,
    /// The address and size of each variable.
    pub(crate) globals: BTreeMap<String, (u64, usize)>,
    /// The variables have their addresses from this, and no other module gets those while it lives.
    pub(crate) _code: Option<ptx::Module>,
    pub(crate) uses: Clock,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) device: usize,
    pub(crate) module: Handle,
    pub(crate) entry: Entry,
    pub(crate) c_name: CString,
    pub(crate) loaded: bool,
    pub(crate) max_dynamic_shared: usize,
    pub(crate) carveout: i32,
    pub(crate) registers: u32,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) config: Config,
    pub(crate) rng: Rng,
    pub(crate) tally: Tally,
    pub(crate) initialised: bool,
    pub(crate) devices: [Device; MAX_DEVICES],
    pub(crate) memory: Memory,
    /// Indexed as clocks are.
    pub(crate) streams: Vec<Stream>,
    pub(crate) events: BTreeMap<Handle, Event>,
    pub(crate) modules: BTreeMap<Handle, Module>,
    pub(crate) functions: BTreeMap<Handle, Function>,
    pub(crate) graphs: BTreeMap<Handle, Graph>,
    pub(crate) execs: BTreeMap<Handle, Exec>,
    /// The stream of each cuBLAS handle.
    pub(crate) blas_streams: BTreeMap<Handle, Handle>,
    pub(crate) nccl: Nccl,
    /// Whether the test has allowed what `Control::allow_application` lists.
    pub(crate) has_application: bool,
    /// The work that some host thread has seen finish. All that is submitted later comes after it.
    pub(crate) seen: Clock,
    /// The event, if any, that each sleeping thread waits for.
    pub(crate) sleepers: Vec<Option<Handle>>,
    /// What kernels have printed since the last flush.
    pub(crate) printed: String,
    next_handle: Handle,
}

impl State {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            rng: Rng::new(!config.seed),
            config,
            tally: Tally::default(),
            initialised: false,
            devices: Default::default(),
            memory: Memory::default(),
            streams: Vec::new(),
            events: BTreeMap::new(),
            modules: BTreeMap::new(),
            functions: BTreeMap::new(),
            graphs: BTreeMap::new(),
            execs: BTreeMap::new(),
            blas_streams: BTreeMap::new(),
            nccl: Nccl::default(),
            has_application: false,
            seen: Clock::default(),
            sleepers: Vec::new(),
            printed: String::new(),
            next_handle: FIRST_HANDLE,
        }
    }

    pub(crate) fn new_handle(&mut self) -> Handle {
        self.next_handle += 16;
        self.next_handle
    }

    pub(crate) fn context_of(device: usize) -> Handle {
        FIRST_CONTEXT + 16 * device
    }

    /// The device of a context, if that is retained.
    pub(crate) fn find_context(&self, handle: Handle) -> Option<usize> {
        let device = (0..self.config.devices).find(|device| Self::context_of(*device) == handle);
        device.filter(|device| self.devices[*device].retains > 0)
    }

    pub(crate) fn context(&self, handle: Handle) -> usize {
        self.find_context(handle)
            .unwrap_or_else(|| stale("context", handle))
    }

    /// The device of this thread's context.
    pub(crate) fn current(&self) -> usize {
        let handle = ThreadState::get().context;
        require!(handle != 0, "this thread has no current context");
        self.context(handle)
    }

    /// The device of this thread's context, or its sticky error.
    pub(crate) fn healthy_current(&mut self) -> Result<usize, Code> {
        let device = self.current();
        self.healthy(device).map(|()| device)
    }

    /// Requires that this thread's context owns `what`, and gives the device's sticky error.
    pub(crate) fn owned_by_current(&mut self, what: &str, owner: usize) -> Outcome {
        let current = self.current();
        require!(
            current == owner,
            "wrong context: the {what} belongs to device {owner}, but device {current} is current"
        );
        self.healthy(owner)
    }

    /// Gives the sticky error of `device`. A host that gets it knows that the device has stopped.
    pub(crate) fn healthy(&mut self, device: usize) -> Outcome {
        let Some(code) = self.devices[device].fault else {
            return Ok(());
        };
        self.observe(&self.submitted_to(device));
        Err(code)
    }

    /// Notes that the host has seen the work in `clock` finish.
    pub(crate) fn observe(&mut self, clock: &Clock) {
        self.seen.join(clock);
        self.memory.end_watches(&self.seen);
    }

    /// Hands what kernels have printed to C's standard output, which has a buffer of its own.
    pub(crate) fn flush_printed(&mut self) {
        if !self.printed.is_empty() {
            let text = CString::new(std::mem::take(&mut self.printed)).unwrap_or_default();
            // SAFETY: both strings end in a NUL.
            unsafe { libc::printf(c"%s".as_ptr(), text.as_ptr()) };
        }
    }

    /// Requires that the host has seen all `uses` of `what` finish.
    pub(crate) fn require_unused(&self, what: &str, uses: &Clock) {
        if let Some(Tick { stream, count }) = self.seen.first_missing(uses) {
            violation!(
                "{what} is released while in use: the host has not seen entry {count} of stream {stream} finish"
            );
        }
    }

    /// Everything that the streams of `device` have been given.
    pub(crate) fn submitted_to(&self, device: usize) -> Clock {
        let mut clock = Clock::default();
        for (index, stream) in self
            .streams
            .iter()
            .enumerate()
            .filter(|s| s.1.device == device)
        {
            clock.include(Tick {
                stream: index,
                count: stream.submitted(),
            });
        }
        clock
    }

    /// The index of a stream of any context.
    pub(crate) fn find_stream(&mut self, handle: Handle) -> usize {
        let handle = self.named_stream(handle);
        let found = self
            .streams
            .iter()
            .position(|stream| stream.handle == Some(handle));
        found.unwrap_or_else(|| stale("stream", handle))
    }

    /// The index of a stream of this thread's context, or the device's sticky error.
    pub(crate) fn stream(&mut self, handle: Handle) -> Result<usize, Code> {
        let index = self.find_stream(handle);
        self.owned_by_current("stream", self.streams[index].device)
            .map(|()| index)
    }

    pub(crate) fn event(&mut self, handle: Handle) -> &mut Event {
        self.events
            .get_mut(&handle)
            .unwrap_or_else(|| stale("event", handle))
    }

    pub(crate) fn module(&mut self, handle: Handle) -> &mut Module {
        self.modules
            .get_mut(&handle)
            .unwrap_or_else(|| stale("module", handle))
    }

    pub(crate) fn function(&mut self, handle: Handle) -> &mut Function {
        self.functions
            .get_mut(&handle)
            .unwrap_or_else(|| stale("function", handle))
    }
}

pub(crate) fn stale(kind: &str, handle: Handle) -> ! {
    violation!("stale handle: {handle:#x} is not a live {kind}")
}
