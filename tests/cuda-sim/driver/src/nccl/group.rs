//! This thread's group, which the strict stand-in and the timing model share.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};

use cuda_sim::code::Code;

use super::operation::Operation;
use crate::violation::require;

#[derive(Default)]
pub(crate) struct Group {
    depth: usize,
    pub(crate) operations: Vec<Operation>,
    /// The error of the first call that failed. It fails the whole group.
    pub(super) error: Option<Code>,
}

thread_local! {
    /// It has no destructor, so it works during thread exit. It owns memory only while it is open.
    static GROUP: RefCell<ManuallyDrop<Group>> = const {
        RefCell::new(ManuallyDrop::new(Group { depth: 0, operations: Vec::new(), error: None }))
    };
}

pub(crate) fn is_open() -> bool {
    GROUP.with_borrow(|group| group.depth > 0)
}

pub(crate) fn start() {
    GROUP.with_borrow_mut(|group| group.depth += 1);
}

pub(crate) fn add(operation: Operation) {
    GROUP.with_borrow_mut(|group| group.operations.push(operation));
}

pub(super) fn fail(code: Code) {
    GROUP.with_borrow_mut(|group| group.error = group.error.or(Some(code)));
}

/// Ends one level of nesting, and gives the group if that level is the outermost.
pub(crate) fn end() -> Option<Group> {
    GROUP.with_borrow_mut(|group| {
        require!(group.depth > 0, "this thread has not begun a group");
        group.depth -= 1;
        (group.depth == 0).then(|| mem::take(&mut **group))
    })
}
