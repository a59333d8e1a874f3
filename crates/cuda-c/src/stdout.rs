//! C's standard output, which is where a kernel's `printf` writes on every target.

unsafe extern "C" {
    #[cfg_attr(target_os = "macos", link_name = "__stdoutp")]
    static mut stdout: *mut libc::FILE;
}

/// Writes out what C has buffered, as it does unless standard output is a terminal.
///
/// Flushing every stream would wait for any thread that is blocked reading from one.
pub fn flush() {
    // SAFETY: the C library sets the variable before `main`, and locks the stream for the call.
    unsafe { libc::fflush(stdout) };
}

/// Writes `text` behind what C has buffered, and flushes. As with `printf`, a failure is ignored.
pub fn write(text: &[u8]) {
    if !text.is_empty() {
        // SAFETY: as in `flush`, and `text` has this many bytes.
        unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout) };
        flush();
    }
}
