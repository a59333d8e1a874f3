//! Finds the bytes that a launch had to write, and did not.

use std::io;

use super::abi::Output;
use super::memory::Area;
use crate::host::launch::Buffer;
use crate::host::stacks::Guarded;

/// What a launch has written so far of the buffers that it must write whole.
#[derive(Debug)]
pub(in crate::host) struct Coverage {
    /// Each buffer, with the memory of its marks.
    buffers: Vec<(Buffer, Guarded)>,
    pub(super) outputs: Vec<Output>,
}

impl Coverage {
    pub(in crate::host) fn new(buffers: &[Buffer]) -> io::Result<Self> {
        let mut coverage = Self {
            buffers: Vec::new(),
            outputs: Vec::new(),
        };
        for &buffer in (buffers.iter()).filter(|it| it.must_be_written && it.len > 0) {
            let marks = Guarded::new(buffer.len)?;
            coverage.outputs.push(Output {
                start: buffer.address,
                size: buffer.len,
                marks: marks.start(),
            });
            coverage.buffers.push((buffer, marks));
        }
        Ok(coverage)
    }

    /// Names the first byte that has not been written, if there is one.
    pub(in crate::host) fn check(self) -> Result<(), String> {
        for (buffer, marks) in &self.buffers {
            // SAFETY: there is a mark for each byte. A checker borrows `self`, so none is left.
            let marks = unsafe { std::slice::from_raw_parts(marks.start(), buffer.len) };
            if let Some(offset) = marks.iter().position(|&mark| mark == 0) {
                let place = Area::of_buffer(buffer).place(buffer.address + offset);
                return Err(format!(
                    "nothing was written at {place}, which was passed with `as_write`"
                ));
            }
        }
        Ok(())
    }
}
