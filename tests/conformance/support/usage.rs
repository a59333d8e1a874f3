//! What this process uses of the machine.

use std::fs;
use std::time::Duration;

use crate::harness::pocl;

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

/// How many threads the library has. PoCL's own inherit the name of the one that starts them.
pub(crate) fn library_threads() -> usize {
    let tasks = fs::read_dir("/proc/self/task").expect("procfs is mounted");
    let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names
        .filter(|name| name.trim() == "stream-executor")
        .count()
        - pocl::threads()
}

pub(crate) fn resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").expect("procfs is mounted");
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib = field.and_then(|field| field.split_whitespace().next()?.parse::<usize>().ok());
    kib.expect("the status has a resident size") * 1024
}
