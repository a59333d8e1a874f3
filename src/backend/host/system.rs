//! What the operating system says about the processor and the memory.

use std::fs::read_to_string;

/// The processor's model and vendor, or plain words where the system does not tell.
pub(super) fn processor() -> (String, String) {
    let info = read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|(key, _)| key.trim() == name)
            .map(|(_, value)| value.trim().to_owned())
    };
    (
        field("model name").unwrap_or_else(|| format!("{} CPU", std::env::consts::ARCH)),
        field("vendor_id").unwrap_or_else(|| "unknown".to_owned()),
    )
}

/// Physical memory, or the container's share of it. An allocation beyond this would be granted and
/// then end the process when it is touched, so it is the default memory limit.
pub(crate) fn memory_bytes() -> usize {
    // SAFETY: `sysconf` only reads system values.
    let sizes =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    let [pages, page] = sizes.map(|size| usize::try_from(size).unwrap_or(usize::MAX));
    [
        "/sys/fs/cgroup/memory.max",
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
    ]
    .into_iter()
    .filter_map(|path| read_to_string(path).ok()?.trim().parse().ok())
    .fold(pages.saturating_mul(page), usize::min)
}

/// What Linux reckons that new allocations could get without swapping.
pub(super) fn available_bytes() -> Option<usize> {
    let info = read_to_string("/proc/meminfo").ok()?;
    let field = info
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let kib: usize = field.split_whitespace().next()?.parse().ok()?;
    kib.checked_mul(1024)
}
