//! Pointer arguments of the C ABI.
//!
//! Rust code cannot make a value of these types: each comes from a C caller, who promises that it
//! is null or valid as the header describes. That makes their methods safe.

use std::ffi::{CStr, c_char};

use crate::violation::require;

/// Where a result goes.
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn address(&self) -> u64 {
        self.0 as u64
    }

    pub(crate) fn set(&self, value: T) {
        self.set_all(&[value]);
    }

    /// For a result that the caller may decline.
    pub(crate) fn set_if_wanted(&self, value: T) {
        if !self.is_null() {
            self.set(value);
        }
    }

    /// For an array, which the header obliges the caller to make long enough.
    pub(crate) fn set_all(&self, values: &[T]) {
        require!(!self.is_null(), "a result pointer is null");
        // SAFETY: not null, so valid for the result by the caller's promise.
        unsafe {
            self.0
                .copy_from_nonoverlapping(values.as_ptr(), values.len())
        }
    }

    /// For an argument that goes both ways.
    pub(crate) fn get(&self, index: usize) -> T {
        require!(!self.is_null(), "an argument pointer is null");
        // SAFETY: not null, so valid for the argument by the caller's promise.
        unsafe { self.0.add(index).read() }
    }

    /// For one element of an array that goes both ways.
    pub(crate) fn set_at(&self, index: usize, value: T) {
        Self(self.0.wrapping_add(index)).set(value);
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `capacity` bytes with a NUL; gives the length written.
    pub(crate) fn set_text(&self, text: &str, capacity: usize) -> usize {
        require!(capacity > 0, "a text buffer has no room");
        let len = text.len().min(capacity - 1);
        self.set_all(&text.as_bytes()[..len]);
        self.set_at(len, 0);
        len
    }
}

impl Out<usize> {
    /// Element `index` of an array of option values, where the option makes it a buffer.
    pub(crate) fn buffer_at(&self, index: usize) -> Out<u8> {
        Out(self.get(index) as *mut u8)
    }
}

/// An array to read, whose length other arguments give.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn address(self) -> u64 {
        self.0 as u64
    }

    pub(crate) fn get(self, index: usize) -> T {
        self.skip(index).to_vec(1)[0]
    }

    pub(crate) fn skip(self, count: usize) -> Self {
        require!(!self.is_null(), "an argument pointer is null");
        Self(self.0.wrapping_add(count))
    }

    pub(crate) fn to_vec(self, len: usize) -> Vec<T> {
        if len == 0 {
            return Vec::new();
        }
        require!(!self.is_null(), "an argument pointer is null");
        // SAFETY: not null, so valid for `len` elements by the caller's promise.
        unsafe { std::slice::from_raw_parts(self.0, len) }.to_vec()
    }
}

impl In<u8> {
    /// Reads no further than the first byte that differs.
    pub(crate) fn starts_with(self, prefix: &[u8]) -> bool {
        prefix
            .iter()
            .enumerate()
            .all(|(index, byte)| self.get(index) == *byte)
    }

    /// The C string that starts here.
    pub(crate) fn text(self) -> String {
        require!(!self.is_null(), "a string is null");
        // SAFETY: not null, so NUL-terminated by the caller's promise.
        unsafe { CStr::from_ptr(self.0.cast::<c_char>()) }
            .to_string_lossy()
            .into_owned()
    }
}
