//! The Rust side of `shim.cc`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::net::IpAddr;
use std::ptr::NonNull;
use std::slice;
use std::time::Duration;

use crate::collective::arithmetic::Reduction;
use crate::collective::engine::seat::Seat;
use crate::types::error::{Error, ErrorKind, Result};

/// Some host memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Bytes {
    pub(super) start: *mut u8,
    pub(super) len: usize,
}

#[repr(C)]
struct Board {
    user: *mut c_void,
    put: unsafe extern "C" fn(*mut c_void, *const c_char, Bytes),
    get: unsafe extern "C" fn(*mut c_void, *const c_char, *mut Bytes) -> bool,
}

#[repr(C)]
struct Folder {
    user: *const c_void,
    fold: unsafe extern "C" fn(*const c_void, Bytes, *const u8),
    element_bytes: usize,
}

#[repr(C)]
pub(super) struct Transfer {
    pub(super) bytes: Bytes,
    pub(super) peer: c_int,
    pub(super) is_send: bool,
}

type Raw = NonNull<c_void>;

unsafe extern "C" {
    safe fn se_gloo_new() -> Option<Raw>;
    fn se_gloo_free(session: Raw);
    fn se_gloo_error(session: Raw) -> *const c_char;
    fn se_gloo_abort(session: Raw);
    fn se_gloo_connect(
        session: Raw,
        rank: c_int,
        size: c_int,
        host: *const c_char,
        timeout_ms: i64,
        board: Board,
    ) -> bool;
    fn se_gloo_disconnect(session: Raw);
    fn se_gloo_barrier(session: Raw) -> bool;
    fn se_gloo_all_reduce(session: Raw, input: *mut u8, output: Bytes, folder: Folder) -> bool;
    fn se_gloo_reduce(session: Raw, data: Bytes, root: c_int, folder: Folder) -> bool;
    fn se_gloo_all_gather(session: Raw, data: Bytes) -> bool;
    fn se_gloo_broadcast(session: Raw, data: Bytes, root: c_int) -> bool;
    fn se_gloo_all_to_all(session: Raw, input: Bytes, output: Bytes) -> bool;
    fn se_gloo_exchange(session: Raw, transfers: *const Transfer, count: usize) -> bool;
}

/// A Gloo context.
///
/// Its unsafe methods block, and share one contract. One thread calls them all, [`connect`](Self::connect)
/// first, and after an error only [`disconnect`](Self::disconnect). Every rank makes the matching call.
/// The bytes are valid, aligned for their elements, and free of conflicting accesses for the call.
pub(super) struct Session(Raw);

// SAFETY: only `abort`, which takes a lock, may be called from a second thread.
unsafe impl Send for Session {}
// SAFETY: likewise.
unsafe impl Sync for Session {}

impl Session {
    pub(super) fn new() -> Result<Self> {
        let raw = se_gloo_new()
            .ok_or_else(|| Error::new(ErrorKind::OutOfMemory, "there is no memory for Gloo"));
        raw.map(Self)
    }

    /// Fails the call that is waiting, and every later one. Does not block.
    pub(super) fn abort(&self) {
        // SAFETY: the session is live.
        unsafe { se_gloo_abort(self.0) }
    }

    fn check(&self, has_succeeded: bool) -> Result<()> {
        if has_succeeded {
            return Ok(());
        }
        // SAFETY: the session is live, and only this thread writes its text, which ends in a NUL.
        let text = unsafe { CStr::from_ptr(se_gloo_error(self.0)) }.to_string_lossy();
        Err(Error::new(ErrorKind::Unavailable, format!("Gloo: {text}")))
    }

    /// Listens on `host`, and connects to the other ranks.
    pub(super) unsafe fn connect(&self, seat: &Seat, host: IpAddr) -> Result<()> {
        /// The seat, and the value that was last fetched.
        type User<'a> = (&'a Seat, Vec<u8>);
        unsafe extern "C" fn put(user: *mut c_void, key: *const c_char, value: Bytes) {
            // SAFETY: `user` is the one below, and Gloo gives a string and bytes that last for the call.
            unsafe {
                let value = (value.len > 0).then(|| slice::from_raw_parts(value.start, value.len));
                let key = CStr::from_ptr(key).to_string_lossy();
                (*user.cast::<User<'_>>())
                    .0
                    .publish(&key, value.unwrap_or_default());
            }
        }
        unsafe extern "C" fn get(user: *mut c_void, key: *const c_char, value: *mut Bytes) -> bool {
            // SAFETY: as above.
            let ((seat, kept), key, value) = unsafe {
                (
                    &mut *user.cast::<User<'_>>(),
                    CStr::from_ptr(key),
                    &mut *value,
                )
            };
            let found = seat
                .board
                .get(&key.to_string_lossy())
                .map(|found| *kept = found);
            (value.start, value.len) = (kept.as_mut_ptr(), kept.len());
            found.is_ok()
        }
        let mut user: User<'_> = (seat, Vec::new());
        let user = (&raw mut user).cast();
        let host = CString::new(host.to_string()).expect("an address has no NUL");
        // Gloo takes 0 for no timeout, and adds the timeout to a time in nanoseconds.
        let timeout = (seat.timeout).clamp(
            Duration::from_millis(1),
            Duration::from_secs(u32::MAX.into()),
        );
        let (rank, size, timeout) = (
            seat.rank as c_int,
            seat.size as c_int,
            timeout.as_millis() as i64,
        );
        // SAFETY: the caller's promise; and Gloo uses the store only while it connects.
        self.check(unsafe {
            se_gloo_connect(
                self.0,
                rank,
                size,
                host.as_ptr(),
                timeout,
                Board { user, put, get },
            )
        })
    }

    pub(super) unsafe fn disconnect(&self) {
        // SAFETY: the caller's promise.
        unsafe { se_gloo_disconnect(self.0) }
    }

    pub(super) unsafe fn barrier(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        self.check(unsafe { se_gloo_barrier(self.0) })
    }

    /// The two are the same bytes, or as many others.
    pub(super) unsafe fn all_reduce(
        &self,
        input: Bytes,
        output: Bytes,
        reduction: &Reduction,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.check(unsafe { se_gloo_all_reduce(self.0, input.start, output, folder(reduction)) })
    }

    /// Leaves the result in the root's `data`, and rubbish in the others'.
    pub(super) unsafe fn reduce(
        &self,
        data: Bytes,
        root: usize,
        reduction: &Reduction,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.check(unsafe { se_gloo_reduce(self.0, data, root as c_int, folder(reduction)) })
    }

    /// This rank's part of `data` has been filled.
    pub(super) unsafe fn all_gather(&self, data: Bytes) -> Result<()> {
        // SAFETY: the caller's promise.
        self.check(unsafe { se_gloo_all_gather(self.0, data) })
    }

    pub(super) unsafe fn broadcast(&self, data: Bytes, root: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.check(unsafe { se_gloo_broadcast(self.0, data, root as c_int) })
    }

    pub(super) unsafe fn all_to_all(&self, input: Bytes, output: Bytes) -> Result<()> {
        // SAFETY: the caller's promise.
        self.check(unsafe { se_gloo_all_to_all(self.0, input, output) })
    }

    /// No transfer is with this rank itself.
    pub(super) unsafe fn exchange(&self, transfers: &[Transfer]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.check(unsafe { se_gloo_exchange(self.0, transfers.as_ptr(), transfers.len()) })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: nothing else has the session.
        unsafe { se_gloo_free(self.0) }
    }
}

/// It must not outlive `reduction`.
fn folder(reduction: &Reduction) -> Folder {
    unsafe extern "C" fn fold(user: *const c_void, total: Bytes, input: *const u8) {
        // SAFETY: `user` is the reduction, and the shim gives two separate runs of initialised bytes.
        unsafe {
            let input = slice::from_raw_parts(input, total.len);
            (*user.cast::<Reduction>())
                .fold(slice::from_raw_parts_mut(total.start, total.len), input);
        }
    }
    Folder {
        user: std::ptr::from_ref(reduction).cast(),
        fold,
        element_bytes: reduction.data.bytes(),
    }
}
