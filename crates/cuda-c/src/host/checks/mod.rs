//! Checks each memory access of a kernel before it happens.
//!
//! The compiler puts a call before every access ([`instrument`]), and `include/checker/` answers it
//! from a list of spans, in C++ so that it is fast in a debug build too. This side makes the list,
//! tells of barriers, and words the fault.
//!
//! The module's code touches the [`State`], the spans, the cells and the clocks only while the
//! block runner has resumed it, and this file only between such times.

mod abi;
pub(super) mod constants;
mod coverage;
pub(super) mod frames;
mod heap;
pub(super) mod instrument;
mod layout;
mod lines;
mod memory;
mod report;

use std::{io, ptr};

use self::abi::{Attach, Cell, Clocks, Span, State, Violation};
pub(super) use self::coverage::Coverage;
use self::layout::Layout;
use self::memory::{Area, Owner};
use super::abi::{Fiber, Scope, WARP_SIZE, Wait};
use super::launch::LaunchParams;
use super::stacks::{Guarded, KERNEL_STACK_BYTES};
use super::warp::lanes_of;
use crate::loader_message;

pub(super) const ATTACH: &str = "stream_executor_attach";

/// What a loaded module needs for its launches to be checked.
#[derive(Debug)]
pub(super) struct Checks {
    attach: Attach,
    layout: Layout,
    finds_races: bool,
    /// The file, for its debug information.
    library: Vec<u8>,
}

impl Checks {
    /// `code` is `library`, loaded.
    pub(super) fn new(
        code: &libloading::Library,
        library: &[u8],
        finds_races: bool,
    ) -> Result<Self, String> {
        // SAFETY: `include/checker/se_checker.cc` defines it with this type. It is called only by
        // a `Checker`, whose maker keeps the module loaded.
        let attach =
            *unsafe { code.get::<Attach>(ATTACH) }.map_err(|error| loader_message(&error))?;
        let layout = Layout::read(library, ATTACH, attach as usize);
        Ok(Self {
            attach,
            layout: layout.ok_or("checks need its symbols, which the linker has left out")?,
            finds_races,
            library: library.to_vec(),
        })
    }
}

/// The checks of some blocks of one launch, on one OS thread.
#[derive(Debug)]
pub(super) struct Checker<'a> {
    checks: &'a Checks,
    block: [u32; 3],
    areas: Vec<Area>,
    /// From a box. It points into the three fields below.
    state: *mut State,
    _spans: Vec<Span>,
    _cells: Option<Guarded>,
    clocks: Vec<Clocks>,
}

impl<'a> Checker<'a> {
    /// # Safety
    /// The module of `checks` must stay loaded while the result lives. On this thread, its code may
    /// run from now on only during that time. `dynamic_shared` and `scopes` are as in the launch.
    pub(super) unsafe fn start(
        checks: &'a Checks,
        coverage: &'a Coverage,
        params: &LaunchParams<'_>,
        dynamic_shared: *mut u8,
        scopes: *mut *const Scope,
    ) -> io::Result<Self> {
        // SAFETY: the module is loaded, and this only sets a thread-local.
        let anchor = unsafe { (checks.attach)(ptr::null_mut()) };
        let mut areas = Vec::from_iter(params.buffers.iter().map(Area::of_buffer));
        let size = params.shared_bytes as usize;
        areas.push(Area::new(
            Owner::DynamicShared,
            dynamic_shared.addr(),
            size,
            true,
        ));
        areas.extend(checks.layout.thread_locals.iter().map(|area| Area {
            start: anchor.wrapping_add(area.start),
            ..area.clone()
        }));
        areas.extend_from_slice(&checks.layout.globals);

        let watched = |area: &Area| {
            if checks.finds_races && area.is_shared() {
                area.size
            } else {
                0
            }
        };
        let bytes = areas.iter().map(watched).sum::<usize>() * size_of::<Cell>();
        let cells = (bytes > 0).then(|| Guarded::new(bytes)).transpose()?;
        let mut next = cells
            .as_ref()
            .map_or(ptr::null_mut(), |cells| cells.start().cast::<Cell>());
        let spans = Vec::from_iter(areas.iter().map(|area| {
            let cells = if watched(area) > 0 {
                next
            } else {
                ptr::null_mut()
            };
            next = next.wrapping_add(watched(area));
            Span {
                start: area.start,
                size: area.size,
                cells,
                is_writable: area.is_writable,
            }
        }));
        let threads = params.block_threads();
        let count = cells
            .as_ref()
            .map_or(0, |_| threads.next_multiple_of(WARP_SIZE));
        let mut clocks = vec![Clocks::default(); count];

        let state = Box::into_raw(Box::new(State {
            stack_top: 0,
            rank: 0,
            span_count: spans.len() as u32,
            spans: spans.as_ptr(),
            outputs: coverage.outputs.as_ptr(),
            output_count: coverage.outputs.len(),
            scopes,
            clocks: if count > 0 {
                clocks.as_mut_ptr()
            } else {
                ptr::null_mut()
            },
            now: 0,
            barrier_at: 0,
            stack_limit: KERNEL_STACK_BYTES,
            allocate: heap::allocate,
            release: heap::release,
            is_allocated: heap::is_allocated,
            violation: Violation::default(),
            sites: [ptr::null(); _],
        }));
        // SAFETY: as above. The state lives as long as the result.
        unsafe { (checks.attach)(state) };
        Ok(Self {
            checks,
            block: params.block,
            areas,
            state,
            _spans: spans,
            _cells: cells,
            clocks,
        })
    }

    fn state(&mut self) -> &mut State {
        // SAFETY: it lives until `self` drops, and no fiber runs while `self` is borrowed.
        unsafe { &mut *self.state }
    }

    fn tick(&mut self) -> u64 {
        self.state().now += 1;
        self.state().now
    }

    /// The whole block passes a barrier.
    pub(super) fn pass_barrier(&mut self) {
        self.state().barrier_at = self.tick();
    }

    /// The lanes `released` go on, of the warp that starts at the thread `first`. Those of each
    /// group that has met now come after all that any of them came after.
    pub(super) fn meet(&mut self, first: usize, lanes: &[Fiber], released: u32) {
        if self.clocks.is_empty() {
            return;
        }
        let now = self.tick();
        // SAFETY: the clocks cover whole warps, and no fiber runs while `self` is borrowed.
        let warp = unsafe { &mut *self.state().clocks.add(first).cast::<[Clocks; WARP_SIZE]>() };
        let is_first_of_group = |&lane: &usize| {
            lanes[lane].wait != Wait::TURN && lanes_of(lanes[lane].mask).next() == Some(lane)
        };
        for group in lanes_of(released)
            .filter(is_first_of_group)
            .map(|lane| lanes[lane].mask)
        {
            let (mut met_at, mut polled_at) = ([now; WARP_SIZE], 0);
            // A lane that has returned is not waited for, and so counts as having come.
            for absent in lanes_of(!group).take_while(|&lane| lane < lanes.len()) {
                if lanes[absent].wait != Wait::DONE {
                    let known = lanes_of(group).map(|lane| warp[lane].met_at[absent]);
                    met_at[absent] = known.max().unwrap_or(0);
                }
            }
            lanes_of(group).for_each(|lane| polled_at = warp[lane].polled_at.max(polled_at));
            for lane in lanes_of(group) {
                (warp[lane].met_at, warp[lane].polled_at) = (met_at, polled_at);
            }
        }
    }

    /// If a check has stopped the launch: what to say before the block and the thread, and after.
    #[cold]
    pub(super) fn violation(&mut self) -> Option<(String, String)> {
        let violation = self.state().violation;
        report::describe(self.checks, &self.areas, self.block, &violation)
    }
}

impl Drop for Checker<'_> {
    fn drop(&mut self) {
        // SAFETY: the module is still loaded, and this only sets a thread-local.
        unsafe { (self.checks.attach)(ptr::null_mut()) };
        // SAFETY: it came from a box, and the module's code does not run again with it.
        drop(unsafe { Box::from_raw(self.state) });
    }
}
