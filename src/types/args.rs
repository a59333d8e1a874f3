//! The checked arguments of one launch, packed so that a typical launch needs no allocation.

use smallvec::SmallVec;

use super::region::{Access, Region};

/// In `ArgPack::sizes`, these values stand for buffers. No real size is so large: parameters total
/// under 32 KiB.
const READ_BUFFER: u16 = u16::MAX - 2;
const OVERWRITTEN_BUFFER: u16 = u16::MAX - 1;
const WRITTEN_BUFFER: u16 = u16::MAX;

/// How many words an argument with this entry in `ArgPack::sizes` takes.
fn words_of(size: u16) -> usize {
    match size {
        READ_BUFFER.. => 3,
        _ => usize::from(size).div_ceil(8),
    }
}

pub(crate) type Pointers = SmallVec<[*const u8; 16]>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ArgPack {
    /// Each argument starts on a word. A buffer takes three: address, offset and length.
    words: SmallVec<[u64; 8]>,
    sizes: SmallVec<[u16; 8]>,
    declared: Vec<UsedBuffer>,
}

/// A buffer that a launch may touch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct UsedBuffer {
    /// The position of the buffer's argument, counted from 1.
    pub(crate) number: usize,
    pub(crate) region: Region,
    pub(crate) is_written: bool,
    /// Whether it was given `as_write`, which promises that the launch writes every byte.
    pub(crate) is_overwritten: bool,
    /// Whether the buffer is not itself the argument, but was declared with `Arg::reads` or
    /// `Arg::writes`.
    pub(crate) is_declared: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PackedArg<'a> {
    /// The parameter as a C kernel receives it. For a buffer, that is its address.
    pub(crate) bytes: &'a [u8],
    pub(crate) buffer: Option<Region>,
    /// Whether the argument is a buffer that the launch counts as writing.
    pub(crate) is_written: bool,
    is_overwritten: bool,
}

impl ArgPack {
    /// Appends a value, which the caller has checked against the device's parameter limit.
    pub(crate) fn push_value(&mut self, bytes: &[u8]) {
        let start = self.words.len();
        self.words.resize(start + bytes.len().div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut self.words[start..])[..bytes.len()].copy_from_slice(bytes);
        self.sizes.push(bytes.len() as u16);
    }

    #[inline]
    pub(crate) fn push_buffer(&mut self, region: Region, access: Access) {
        for word in [region.address(), region.offset as u64, region.len as u64] {
            self.words.push(word);
        }
        self.sizes.push(match access {
            Access::Read => READ_BUFFER,
            Access::Overwrite => OVERWRITTEN_BUFFER,
            Access::Scratch | Access::ReadWrite | Access::Exclusive => WRITTEN_BUFFER,
        });
    }

    /// Replaces argument `index`, which is a value as long as `bytes`.
    pub(crate) fn set_value(&mut self, index: usize, bytes: &[u8]) {
        let start = self.sizes[..index].iter().copied().map(words_of).sum();
        let value = bytemuck::cast_slice_mut(&mut self.words[start..]);
        value[..self.sizes[index].into()].copy_from_slice(bytes);
    }

    /// Notes a buffer that the next argument points to.
    pub(crate) fn declare(&mut self, region: Region, access: Access) {
        self.declared.push(UsedBuffer {
            number: self.sizes.len() + 1,
            region,
            is_written: access != Access::Read,
            is_overwritten: false,
            is_declared: true,
        });
    }

    /// The arguments that are buffers or null, and then the buffers that were declared.
    pub(crate) fn buffers(&self) -> impl Iterator<Item = UsedBuffer> {
        let given = (1..).zip(self.iter()).filter_map(|(number, arg)| {
            Some(UsedBuffer {
                number,
                region: arg.buffer?,
                is_written: arg.is_written,
                is_overwritten: arg.is_overwritten,
                is_declared: false,
            })
        });
        given.chain(self.declared.iter().copied())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = PackedArg<'_>> {
        let mut rest = &self.words[..];
        self.sizes.iter().map(move |&size| {
            let (words, buffer);
            let (is_written, is_overwritten) = (size > READ_BUFFER, size == OVERWRITTEN_BUFFER);
            if size >= READ_BUFFER {
                (words, rest) = rest.split_at(3);
                let (offset, len) = (words[1] as usize, words[2] as usize);
                buffer = Some(Region {
                    block: words[0] - words[1],
                    offset,
                    len,
                });
                return PackedArg {
                    bytes: bytemuck::bytes_of(&words[0]),
                    buffer,
                    is_written,
                    is_overwritten,
                };
            }
            (words, rest) = rest.split_at(usize::from(size).div_ceil(8));
            PackedArg {
                bytes: &bytemuck::cast_slice(words)[..size.into()],
                buffer: None,
                is_written,
                is_overwritten,
            }
        })
    }

    /// Fills the empty list `room` with a pointer to each parameter's value: the `kernelParams` of
    /// `cuLaunchKernel`. The list is too large to return cheaply.
    #[inline]
    pub(crate) fn pointers<'a>(&self, room: &'a mut Pointers) -> &'a mut [*const u8] {
        let mut next = self.words.as_ptr();
        for &size in &self.sizes {
            room.push(next.cast());
            next = next.wrapping_add(words_of(size));
        }
        room
    }
}
