//! The areas of memory that a launch may touch, and how a message names a place in them.

use std::sync::Arc;

use crate::host::launch::Buffer;
use crate::mangling;

/// An address further than this from a variable is not taken to be meant for it.
const NEAR_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// A buffer, by the number of its argument.
    Argument(usize),
    /// A buffer that the argument with this number points to.
    Declared(usize),
    /// By its symbol.
    Shared(Arc<str>),
    DynamicShared,
    /// By its symbol.
    Global(Arc<str>),
    Literals,
    Heap,
    /// `threadIdx` and the like.
    BuiltIn,
    /// What the first use of a shared variable sets: its guard, or its reference to dynamic memory.
    Nobody,
}

#[derive(Clone, Debug)]
pub(super) struct Area {
    pub(super) owner: Owner,
    pub(super) start: usize,
    pub(super) size: usize,
    pub(super) is_writable: bool,
}

impl Area {
    pub(super) fn new(owner: Owner, start: usize, size: usize, is_writable: bool) -> Self {
        Self {
            owner,
            start,
            size,
            is_writable,
        }
    }

    pub(super) fn of_buffer(buffer: &Buffer) -> Self {
        let owner = match buffer.is_declared {
            true => Owner::Declared(buffer.number),
            false => Owner::Argument(buffer.number),
        };
        Self::new(owner, buffer.address, buffer.len, buffer.is_written)
    }

    pub(super) fn is_shared(&self) -> bool {
        matches!(self.owner, Owner::Shared(_) | Owner::DynamicShared)
    }

    pub(super) fn is_buffer(&self) -> bool {
        matches!(self.owner, Owner::Argument(_) | Owner::Declared(_))
    }

    pub(super) fn holds(&self, address: usize, size: usize) -> bool {
        size <= self.size && address.wrapping_sub(self.start) <= self.size - size
    }

    /// Zero within it, and one for the bytes on either side.
    fn distance(&self, address: usize) -> usize {
        match address.checked_sub(self.start) {
            Some(offset) => offset.saturating_add(1).saturating_sub(self.size),
            None => self.start - address,
        }
    }

    /// "offset 400 of argument 2 (400 bytes)"
    pub(super) fn place(&self, address: usize) -> String {
        let name = match &self.owner {
            Owner::Argument(number) => format!("argument {number}"),
            Owner::Declared(number) => format!("a buffer that argument {number} declares"),
            Owner::Shared(symbol) => format!("__shared__ `{}`", written_name(symbol)),
            Owner::DynamicShared => "the dynamic shared memory".to_owned(),
            Owner::Global(symbol) => format!("`{}`", written_name(symbol)),
            Owner::Heap => "a block from malloc or new".to_owned(),
            Owner::BuiltIn => return "a built-in variable".to_owned(),
            Owner::Literals | Owner::Nobody => return "a literal of the module".to_owned(),
        };
        let offset = address.wrapping_sub(self.start) as isize;
        match self.start {
            0 => format!("offset {offset} of {name} (null)"),
            _ => format!("offset {offset} of {name} ({} bytes)", self.size),
        }
    }
}

/// The area that `address` was most likely meant to be in: the nearest, and the first of equals.
pub(super) fn nearest<'a>(
    areas: impl Iterator<Item = &'a Area>,
    address: usize,
) -> Option<&'a Area> {
    let is_candidate = |area: &&Area| match &area.owner {
        Owner::BuiltIn | Owner::Nobody => false,
        Owner::Literals => area.distance(address) == 0,
        Owner::Global(symbol) if symbol.contains("stream_executor") => false,
        _ if area.is_buffer() && area.start != 0 => true,
        _ => area.distance(address) <= NEAR_BYTES,
    };
    areas
        .filter(is_candidate)
        .min_by_key(|area| area.distance(address))
}

/// A variable's name without the function that it is local to.
fn written_name(symbol: &str) -> String {
    let name = mangling::variable_name(symbol.split('.').next().unwrap_or(symbol));
    match symbol.starts_with("_ZZ") {
        true => name.rsplit("::").next().unwrap_or_default().to_owned(),
        false => name,
    }
}
