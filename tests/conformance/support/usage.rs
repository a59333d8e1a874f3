//! What this process uses of the machine.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_void};
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// The CPU time of all threads so far.
pub(crate) fn process_cpu_time() -> Duration {
    clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// The CPU time of the calling thread so far. Unlike the wall clock, it ignores other load.
pub(crate) fn thread_cpu_time() -> Duration {
    clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn clock(id: libc::clockid_t) -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write.
    assert_eq!(unsafe { libc::clock_gettime(id, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The names of the workers, and of the threads on which NVIDIA's libraries start up and compile.
const LIBRARY_THREAD_NAMES: [&str; 2] = ["stream-executor", "se-nvidia"];

/// The ids of the threads that have given themselves a name, as each of Rust's does when it starts.
static SELF_NAMED: Mutex<BTreeSet<libc::pid_t>> = Mutex::new(BTreeSet::new());

/// Stands in front of the C library's function of this name, to fill [`SELF_NAMED`].
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_setname_np(thread: libc::pthread_t, name: *const c_char) -> c_int {
    type Real = unsafe extern "C" fn(libc::pthread_t, *const c_char) -> c_int;
    // SAFETY: the C library has the function, with this signature, and gets the caller's arguments.
    unsafe {
        if thread == libc::pthread_self() {
            SELF_NAMED.lock().unwrap().insert(libc::gettid());
        }
        let real = libc::dlsym(libc::RTLD_NEXT, c"pthread_setname_np".as_ptr());
        std::mem::transmute::<*mut c_void, Real>(real)(thread, name)
    }
}

static REFUSES_THREADS: AtomicBool = AtomicBool::new(false);

/// Has every attempt to start a thread fail from now on, or succeed again.
pub(crate) fn refuse_threads(refuses: bool) {
    REFUSES_THREADS.store(refuses, SeqCst);
}

/// Stands in front of the C library's function of this name, for [`refuse_threads`].
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut c_void,
    attributes: *const c_void,
    start: *const c_void,
    argument: *mut c_void,
) -> c_int {
    type Real =
        unsafe extern "C" fn(*mut c_void, *const c_void, *const c_void, *mut c_void) -> c_int;
    if REFUSES_THREADS.load(SeqCst) {
        return libc::EAGAIN;
    }
    // SAFETY: the C library has the function, with this signature, and gets the caller's arguments.
    unsafe {
        let real = libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr());
        std::mem::transmute::<*mut c_void, Real>(real)(thread, attributes, start, argument)
    }
}

/// Awaits `work`, and also gives the most threads that the library was seen to have meanwhile.
pub(crate) async fn with_peak_threads<T>(work: impl Future<Output = T>) -> (T, usize) {
    let (stop, stopped) = std::sync::mpsc::channel::<()>();
    let sampler = std::thread::spawn(move || {
        let is_on = || stopped.recv_timeout(Duration::from_millis(2)).is_err();
        let samples = std::iter::from_fn(|| is_on().then(library_threads));
        // An idle thread stays for a while, so the last sample shows a peak that the others missed.
        samples.max().unwrap_or(0).max(library_threads())
    });
    let output = work.await;
    stop.send(()).unwrap();
    (output, sampler.join().unwrap())
}

/// How many threads the library has.
pub(crate) fn library_threads() -> usize {
    count_with_the_librarys_name(true)
}

/// How many threads have only inherited the name of the library's, as a driver's do when one of the
/// library's starts them.
pub(crate) fn namesake_threads() -> usize {
    count_with_the_librarys_name(false)
}

fn count_with_the_librarys_name(self_named: bool) -> usize {
    let tasks = fs::read_dir("/proc/self/task").expect("procfs is mounted");
    let ids = Vec::from_iter(tasks.filter_map(|task| {
        let task = task.ok()?;
        let name = fs::read_to_string(task.path().join("comm")).ok()?;
        let id = task.file_name().to_str()?.parse().ok()?;
        LIBRARY_THREAD_NAMES.contains(&name.trim()).then_some(id)
    }));
    let named = SELF_NAMED.lock().unwrap();
    ids.iter()
        .filter(|id| named.contains(id) == self_named)
        .count()
}

pub(crate) fn resident_bytes() -> usize {
    status_bytes("VmRSS:")
}

/// The address space that is mapped.
pub(crate) fn virtual_bytes() -> usize {
    status_bytes("VmSize:")
}

fn status_bytes(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").expect("procfs is mounted");
    let field = status.lines().find_map(|line| line.strip_prefix(name));
    let kib = field.and_then(|field| field.split_whitespace().next()?.parse::<usize>().ok());
    kib.expect("the status has that size") * 1024
}
