//! Steers the simulator that is loaded in this process.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;

use libloading::Library;

use crate::code::Code;

/// What is allocated now, over all devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Live {
    /// Bytes from `cuMemAlloc`, as requested.
    pub device_bytes: u64,
    /// Bytes from `cuMemHostAlloc`, as requested.
    pub pinned_bytes: u64,
    /// Streams.
    pub streams: u64,
    /// Events.
    pub events: u64,
    /// Modules.
    pub modules: u64,
    /// Graphs and executable graphs.
    pub graphs: u64,
    /// References to primary contexts.
    pub context_retains: u64,
    /// NCCL communicators, one for each rank.
    pub communicators: u64,
}

/// The table that the library exports as `cudaSimHooks`. Tests use it through [`Control`].
///
/// It is plain C, because the library and the test may have different allocators.
#[doc(hidden)]
#[derive(Debug)]
#[repr(C)]
pub struct Hooks {
    pub mark_runtime_thread: extern "C" fn(marked: bool),
    pub allow_application: extern "C" fn(),
    pub live: extern "C" fn() -> Live,
    /// Gives the name, which is never freed, and the count of one function; null past the last.
    pub call_count: extern "C" fn(index: usize, count: &mut u64) -> *const c_char,
    pub items: extern "C" fn() -> u64,
    pub spinning_waits: extern "C" fn() -> u64,
    /// The name is a C string, or null for any call.
    pub fail_call: unsafe extern "C" fn(name: *const c_char, nth: u64, code: Code),
    pub fault_at: extern "C" fn(nth: u64, code: Code),
    pub fault_now: extern "C" fn(device: usize, code: Code),
    pub fail_communicators: extern "C" fn(device: usize, code: Code),
    pub hang_nccl_aborts: extern "C" fn(),
}

/// A handle on the simulator in this process. None of its methods counts as a driver call.
#[derive(Clone, Copy, Debug)]
pub struct Control {
    library: &'static Library,
    hooks: &'static Hooks,
}

impl Control {
    /// The simulator, or `None` if this process's `libcuda.so` is missing or is a real one.
    pub fn attach() -> Option<Self> {
        static CONTROL: OnceLock<Option<Control>> = OnceLock::new();
        *CONTROL.get_or_init(|| {
            // SAFETY: a CUDA driver, real or simulated, may be loaded at any time.
            let library = unsafe { Library::new("libcuda.so") }.ok()?;
            let library: &'static Library = Box::leak(Box::new(library));
            // SAFETY: only the simulator has this symbol. It is a static `Hooks`, in a library
            // that is never unloaded.
            let hooks = unsafe { &**library.get::<*const Hooks>("cudaSimHooks").ok()? };
            Some(Self { library, hooks })
        })
    }

    /// Makes any later driver, NVRTC or NCCL call from this thread a violation.
    pub fn mark_runtime_thread(self) {
        (self.hooks.mark_runtime_thread)(true);
    }

    /// Lets this thread call the driver again.
    pub fn unmark_runtime_thread(self) {
        (self.hooks.mark_runtime_thread)(false);
    }

    /// Allows two habits of code that uses cudarc, which are otherwise violations: the legacy default
    /// stream, and using an unrecorded event that is neither timed nor blocking.
    pub fn allow_application(self) {
        (self.hooks.allow_application)();
    }

    /// What is allocated now.
    pub fn live(self) -> Live {
        (self.hooks.live)()
    }

    /// How often each driver, NVRTC and NCCL function has been called, by its name without `_v2`.
    pub fn call_counts(self) -> BTreeMap<String, u64> {
        let entry = |index| {
            let mut count = 0;
            let name = (self.hooks.call_count)(index, &mut count);
            // SAFETY: a name that is not null is a C string that is never freed.
            let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?;
            Some((name.to_string_lossy().into_owned(), count))
        };
        (0..).map_while(entry).collect()
    }

    /// How often `name` has been called, with or without `_v2`.
    ///
    /// # Panics
    /// If the simulator has no such function.
    pub fn calls(self, name: &str) -> u64 {
        self.call_counts()
            .get(self.known(name))
            .copied()
            .unwrap_or(0)
    }

    /// How many driver calls there have been: the ones that [`Self::fail_any_call`] counts.
    pub fn total_calls(self) -> u64 {
        let counted = |name: &str| name.starts_with("cu") && !name.starts_with("cuGetError");
        self.call_counts()
            .iter()
            .filter(|entry| counted(entry.0))
            .map(|entry| entry.1)
            .sum()
    }

    /// How many launches, copies and fills have been submitted.
    pub fn items(self) -> u64 {
        (self.hooks.items)()
    }

    /// How many waits would have kept a core busy: those on an unfinished stream, or on an
    /// unfinished event without `CU_EVENT_BLOCKING_SYNC`.
    pub fn spinning_waits(self) -> u64 {
        (self.hooks.spinning_waits)()
    }

    /// Makes the `nth` call of `name` from now (1 is the next) return `code` and do nothing.
    ///
    /// # Panics
    /// If the simulator has no such function.
    pub fn fail_call(self, name: &str, nth: u64, code: Code) {
        let name = CString::new(self.known(name)).expect("a symbol's name has no NUL");
        // SAFETY: the name is a C string that outlives the call.
        unsafe { (self.hooks.fail_call)(name.as_ptr(), nth, code) }
    }

    /// Makes the `nth` driver call from now (1 is the next) return `code` and do nothing.
    pub fn fail_any_call(self, nth: u64, code: Code) {
        // SAFETY: null stands for any call.
        unsafe { (self.hooks.fail_call)(std::ptr::null(), nth, code) }
    }

    /// Makes the `nth` launch, copy or fill from now (1 is the next) fail its device with `code`.
    pub fn fault_at(self, nth: u64, code: Code) {
        (self.hooks.fault_at)(nth, code);
    }

    /// Fails `device` now with the sticky error `code`, and wakes the threads that wait on it.
    pub fn fault_now(self, device: usize, code: Code) {
        (self.hooks.fault_now)(device, code);
    }

    /// Gives the communicators that `device` has now the asynchronous error `code`, which is one of
    /// [`crate::nccl`]. Their entries that are already in a stream go on as before.
    pub fn fail_communicators(self, device: usize, code: Code) {
        (self.hooks.fail_communicators)(device, code);
    }

    /// Makes every later `ncclCommAbort` hang for ever, before it has stopped anything.
    pub fn hang_nccl_aborts(self) {
        (self.hooks.hang_nccl_aborts)();
    }

    /// Strips `_v2`, and refuses a misspelt name, which would otherwise never be counted.
    fn known(self, name: &str) -> &str {
        let name = name.trim_end_matches("_v2");
        // SAFETY: the address is not used.
        let exists = |symbol: &str| unsafe { self.library.get::<*const ()>(symbol) }.is_ok();
        assert!(
            exists(name) || exists(&format!("{name}_v2")),
            "the simulator has no `{name}`"
        );
        name
    }
}
