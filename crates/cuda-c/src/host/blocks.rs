//! The block runner, which runs blocks on the calling thread.
//!
//! One fiber *sweeps*: it runs thread after thread and block after block in a plain loop, which is
//! all that a kernel without barriers ever needs. When a thread has to wait, the rest of its block
//! get a fiber each. They run in *rounds*: each fiber switches straight to the next when it waits,
//! and the last comes back here, where the next round's chain is linked. Starting a fiber costs as
//! much as six barriers, so for as long as the first thread of each block waits, they serve the next.
//!
//! The module's code touches the [`Launch`] and the fibers only during a call of [`Resume`], and
//! this file only between such calls. Both sides go through raw pointers.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use super::abi::{Fault, Fiber, LOOKAHEAD, Launch, Resume, Scope, WARP_SIZE, Wait, coordinates};
use super::checks::{Checker, Checks, Coverage};
use super::first_fault::{FirstFault, GracePeriod};
use super::launch::{LaunchParams, MAX_BLOCK_THREADS, MAX_SHARED_BYTES};
use super::stack_pool::Stacks;
use super::stacks::Guarded;
use super::warp::{NotInMask, Place, Warp, lanes_of};

/// The code of one kernel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) resume: Resume,
    /// Where a new fiber starts.
    pub(super) start: usize,
    /// Whether it can reach a barrier, a warp operation or a spin loop.
    pub(super) may_wait: bool,
    /// Whether its module may write to C's standard output.
    pub(super) prints: bool,
}

impl Entry {
    /// How many stacks a block needs, besides that of the fiber that sweeps.
    pub(super) fn stacks_for(&self, params: &LaunchParams<'_>) -> usize {
        match self.may_wait {
            true => params.block_threads() - 1,
            false => 0,
        }
    }
}

/// Why some blocks were not run to their end.
enum Stop {
    Fault(String),
    /// Another block has faulted.
    Abandoned,
}

/// What an OS thread keeps from one launch to the next.
#[derive(Debug)]
struct Workspace {
    sweep_stack: Guarded,
    /// It never moves, as modules keep its address in thread-local references.
    dynamic_shared: Guarded,
    fibers: Vec<Fiber>,
    offers: Vec<u64>,
    warps: Vec<Warp>,
    /// All null between blocks.
    scopes: Vec<*const Scope>,
}

thread_local! {
    static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

/// All that one thread needs to run blocks of a [`Grid`](super::Grid).
#[derive(Debug)]
pub struct Runner<'a> {
    entry: &'a Entry,
    params: &'a LaunchParams<'a>,
    first_fault: &'a FirstFault,
    /// The thread's own, which `drop` gives back.
    workspace: Option<Box<Workspace>>,
    stacks: Stacks,
    checker: Option<Box<Checker<'a>>>,
}

impl<'a> Runner<'a> {
    /// # Safety
    /// As for [`Grid::new`](super::Grid::new).
    #[inline]
    pub(super) unsafe fn new(
        entry: &'a Entry,
        checks: Option<(&'a Checks, &'a Coverage)>,
        params: &'a LaunchParams<'a>,
        first_fault: &'a FirstFault,
        is_helper: bool,
    ) -> io::Result<Self> {
        let stacks = Stacks::reserve(entry.stacks_for(params), is_helper)?;
        let ending = |_| io::Error::other("the thread that would run it is ending");
        let kept = WORKSPACE.try_with(Cell::take).map_err(ending)?;
        let mut runner = Self {
            workspace: Some(kept.map_or_else(Workspace::new, Ok)?),
            entry,
            params,
            first_fault,
            stacks,
            checker: None,
        };
        if let (Some((checks, coverage)), Some(workspace)) = (checks, &mut runner.workspace) {
            let (shared, scopes) = (workspace.dynamic_shared.start(), &mut workspace.scopes);
            // SAFETY: the module is loaded, and this thread resumes it only through `runner`.
            let checker =
                unsafe { Checker::start(checks, coverage, params, shared, scopes.as_mut_ptr()) };
            runner.checker = Some(Box::new(checker?));
        }
        Ok(runner)
    }

    /// Runs the blocks with these linear indices, with x running fastest. A fault goes to the grid.
    ///
    /// # Safety
    /// The grid must hold `blocks`, and this thread must have no other runner.
    pub unsafe fn run(&mut self, blocks: Range<u64>) {
        let workspace = self.workspace.as_mut().expect("only `drop` takes it");
        let mut launch = Launch {
            home: Fiber::IDLE,
            params: self.params.args.as_ptr(),
            dynamic_shared: workspace.dynamic_shared.start(),
            offers: ptr::null_mut(),
            scopes: workspace.scopes.as_mut_ptr(),
            blocks_left: 0,
            fault: Fault {
                what: ptr::null(),
                expression: ptr::null(),
                file: ptr::null(),
                line: 0,
                thread: [0; 3],
            },
            grid: self.params.grid,
            block: self.params.block,
            block_index: [0; 3],
            sweeping: 0,
            irregular: 0,
            votes: [0; 2],
            tally: [0; 2],
        };
        let piece = blocks.start;
        let mut run = Run {
            entry: self.entry,
            launch: &raw mut launch,
            workspace,
            stacks: &mut self.stacks,
            checker: &mut self.checker,
            piece,
            first_fault: self.first_fault,
        };
        let result = run.blocks(blocks);
        if result.is_err() {
            workspace.scopes.fill(ptr::null());
        }
        if self.entry.prints {
            crate::stdout::flush();
        }
        if let Err(Stop::Fault(cause)) = result {
            self.first_fault.report(piece, cause);
        }
    }
}

impl Drop for Runner<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(workspace) = self.workspace.take() {
            WORKSPACE.set(Some(workspace));
        }
    }
}

impl Workspace {
    #[cold]
    fn new() -> io::Result<Box<Self>> {
        Ok(Box::new(Self {
            sweep_stack: Guarded::stack()?,
            dynamic_shared: Guarded::new(MAX_SHARED_BYTES as usize)?,
            fibers: Vec::new(),
            offers: Vec::new(),
            warps: Vec::new(),
            scopes: vec![ptr::null(); MAX_BLOCK_THREADS as usize],
        }))
    }
}

/// One call of [`Runner::run`].
struct Run<'a, 'grid> {
    entry: &'a Entry,
    launch: *mut Launch,
    workspace: &'a mut Workspace,
    stacks: &'a mut Stacks,
    checker: &'a mut Option<Box<Checker<'grid>>>,
    /// The first of its blocks.
    piece: u64,
    first_fault: &'a FirstFault,
}

impl Run<'_, '_> {
    fn launch(&mut self) -> &mut Launch {
        // SAFETY: it outlives `self`, and no fiber runs while `self` is borrowed.
        unsafe { &mut *self.launch }
    }

    fn home(&self) -> *mut Fiber {
        // It is the first field.
        self.launch.cast()
    }

    fn blocks(&mut self, mut blocks: Range<u64>) -> Result<(), Stop> {
        while !blocks.is_empty() {
            let launch = self.launch();
            launch.block_index = coordinates(blocks.start, launch.grid);
            launch.blocks_left = blocks.end - blocks.start - 1;
            launch.sweeping = 1;
            let mut records = [Fiber::IDLE; 1 + LOOKAHEAD];
            records[0] = Fiber {
                stack_pointer: self.workspace.sweep_stack.entry_pointer(),
                resume_at: self.entry.start,
                next: self.home(),
                ..Fiber::IDLE
            };
            self.resume(records.as_mut_ptr())?;
            if records[0].wait == Wait::DONE {
                break;
            }
            let sweeper = records[0];
            blocks.start = blocks.end - self.launch().blocks_left;
            let rest = self.start_fibers(sweeper)?;
            self.resume(rest)?;
            self.finish_block(false)?;
            let mut first_has_waited = sweeper.thread == [0; 3];
            while first_has_waited && let Some(block) = blocks.next() {
                first_has_waited = self.run_again(block)?;
            }
        }
        Ok(())
    }

    fn resume(&mut self, first: *mut Fiber) -> Result<(), Stop> {
        // SAFETY: each fiber of the chain is new or waiting, on a stack of its own, and the chain
        // leads home. The maker of the grid vouches for what the kernel does.
        unsafe { (self.entry.resume)(self.launch, first) };
        match self.launch().fault.what.is_null() {
            true => Ok(()),
            false => Err(Stop::Fault(self.fault())),
        }
    }

    /// Runs a block on the fibers of the last, which had one for each thread. Returns whether its
    /// first thread waited.
    fn run_again(&mut self, block: u64) -> Result<bool, Stop> {
        let mut chain = self.home();
        let fibers = &mut self.workspace.fibers;
        let base = fibers.as_mut_ptr();
        for (nth, fiber) in fibers.iter_mut().enumerate().rev() {
            fiber.next = std::mem::replace(&mut chain, base.wrapping_add(nth));
        }
        let launch = self.launch();
        launch.block_index = coordinates(block, launch.grid);
        launch.irregular = 0;
        self.resume(chain)?;
        let first_has_waited = self.workspace.fibers[0].wait != Wait::DONE;
        self.finish_block(true)?;
        Ok(first_has_waited)
    }

    /// Runs the rounds of a block after its first. `is_whole_block` says whether that one's chain
    /// began at the first fiber, and held them all.
    fn finish_block(&mut self, mut is_whole_block: bool) -> Result<(), Stop> {
        let mut chain = self.workspace.fibers.as_mut_ptr();
        let mut grace = GracePeriod::default();
        loop {
            if self.first_fault.ends(self.piece, &mut grace) {
                return Err(Stop::Abandoned);
            }
            // If every live thread ran, and came to a barrier, the same chain serves again.
            if !is_whole_block || self.launch().irregular != 0 {
                (chain, is_whole_block) = self.link_next_round()?;
                if chain == self.home() {
                    return Ok(());
                }
            }
            if is_whole_block {
                let launch = self.launch();
                launch.tally = std::mem::take(&mut launch.votes);
                if let Some(checker) = &mut self.checker {
                    checker.pass_barrier();
                }
            }
            self.launch().irregular = 0;
            self.resume(chain)?;
        }
    }

    /// Gives each thread after `waiter` a fiber, and returns their chain.
    fn start_fibers(&mut self, waiter: Fiber) -> Result<*mut Fiber, Stop> {
        let [width, height, depth] = self.launch().block;
        let count = (width * height * depth) as usize;
        let [x, y, z] = waiter.thread;
        let first = (x + width * (y + height * z)) as usize;
        let home = self.home();
        // They were reserved, unless the kernel waits in a function that it was given a pointer to.
        let stacks = (self.stacks.get(count - 1))
            .map_err(|error| Stop::Fault(format!("no memory to run its threads: {error}")))?;
        let workspace = &mut *self.workspace;
        workspace
            .offers
            .resize(count.next_multiple_of(WARP_SIZE), 0);
        workspace.warps.clear();
        workspace
            .warps
            .resize(count.div_ceil(WARP_SIZE), Warp::default());
        let fibers = &mut workspace.fibers;
        fibers.clear();
        fibers.reserve(count + LOOKAHEAD);
        fibers.spare_capacity_mut()[count..][..LOOKAHEAD].fill(MaybeUninit::new(Fiber::IDLE));
        fibers.resize(first, Fiber::IDLE);
        fibers.push(waiter);
        let base = fibers.as_mut_ptr();
        let link = |nth| {
            if nth < count {
                base.wrapping_add(nth)
            } else {
                home
            }
        };
        let mut thread = waiter.thread;
        for (nth, stack_pointer) in (first + 1..count).zip(stacks) {
            thread = match thread {
                [x, y, z] if x + 1 < width => [x + 1, y, z],
                [_, y, z] if y + 1 < height => [0, y + 1, z],
                [_, _, z] => [0, 0, z + 1],
            };
            fibers.push(Fiber {
                stack_pointer,
                resume_at: self.entry.start,
                next: link(nth + 1),
                thread,
                ..Fiber::IDLE
            });
        }
        let offers = workspace.offers.as_mut_ptr();
        let launch = self.launch();
        launch.offers = offers;
        launch.sweeping = 0;
        Ok(link(first + 1))
    }

    /// The fibers that may go on, and whether they are passing a block barrier. The chain is empty
    /// once all have returned.
    fn link_next_round(&mut self) -> Result<(*mut Fiber, bool), Stop> {
        let mut chain = self.home();
        let Workspace {
            fibers,
            offers,
            warps,
            scopes,
            ..
        } = &mut *self.workspace;
        let (home, base) = (chain, fibers.as_mut_ptr());
        let has_ended = fibers.iter().all(|fiber| fiber.wait == Wait::DONE);
        if has_ended {
            warps.fill(Warp::default());
            return Ok((home, true));
        }
        for (nth, warp) in warps.iter_mut().enumerate().rev() {
            let start = nth * WARP_SIZE;
            let end = fibers.len().min(start + WARP_SIZE);
            let lanes = &mut fibers[start..end];
            // SAFETY: a waiting thread's scopes are live, on its stack.
            let place_of = |lane: usize| unsafe { place(scopes[start + lane]) };
            let released = match warp.release(lanes, &mut offers[start..], place_of) {
                Ok(released) => released,
                Err(NotInMask(lane)) => return Err(Stop::Fault(self.not_in_mask(start + lane))),
            };
            if let Some(checker) = &mut self.checker {
                checker.meet(start, lanes, released);
            }
            for lane in lanes_of(released.reverse_bits()).map(|bit| WARP_SIZE - 1 - bit) {
                lanes[lane].next = std::mem::replace(&mut chain, base.wrapping_add(start + lane));
            }
        }
        if chain != home {
            return Ok((chain, false));
        }
        for (nth, fiber) in fibers.iter_mut().enumerate().rev() {
            match fiber.wait {
                Wait::DONE => {}
                Wait::BLOCK => fiber.next = std::mem::replace(&mut chain, base.wrapping_add(nth)),
                _ => return Err(Stop::Fault(self.deadlock())),
            }
        }
        warps.fill(Warp::default());
        Ok((chain, true))
    }

    fn whereabouts(&mut self, thread: [u32; 3]) -> String {
        let ([bx, by, bz], [x, y, z]) = (self.launch().block_index, thread);
        format!("block ({bx}, {by}, {bz}), thread ({x}, {y}, {z})")
    }

    #[cold]
    fn fault(&mut self) -> String {
        let text = |text: *const c_char| {
            // SAFETY: a module's fault holds null or string literals, and it is still loaded.
            (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy())
        };
        let thread = self.launch().fault.thread;
        let whereabouts = self.whereabouts(thread);
        if let Some((what, sequel)) = self.checker.as_deref_mut().and_then(Checker::violation) {
            return format!("{what} in {whereabouts}{sequel}");
        }
        let fault = &self.launch().fault;
        let what = text(fault.what).unwrap_or_default();
        let what = match text(fault.expression) {
            Some(expression) => format!("{what} `{expression}` failed"),
            None => what.into_owned(),
        };
        let place = text(fault.file).map(|file| format!(" at {file}:{}", fault.line));
        format!("{what}{} in {whereabouts}", place.unwrap_or_default())
    }

    #[cold]
    fn not_in_mask(&mut self, nth: usize) -> String {
        let Fiber { thread, mask, .. } = self.workspace.fibers[nth];
        format!(
            "{} is lane {}, which is not in the mask {mask:#010x} of its warp operation",
            self.whereabouts(thread),
            nth % WARP_SIZE
        )
    }

    #[cold]
    fn deadlock(&mut self) -> String {
        let fibers = &self.workspace.fibers;
        let nth = (fibers.iter().position(|fiber| fiber.wait == Wait::WARP)).unwrap_or(0);
        let Fiber { thread, mask, .. } = fibers[nth];
        let absent = lanes_of(mask).find_map(|lane| {
            let other = fibers.get(nth / WARP_SIZE * WARP_SIZE + lane)?;
            match other.wait {
                Wait::BLOCK => Some(format!("lane {lane} waits at __syncthreads")),
                Wait::WARP if other.mask != mask => Some(format!(
                    "lane {lane} waits with the mask {:#010x}",
                    other.mask
                )),
                _ => None,
            }
        });
        format!(
            "a barrier can never be met: {} waits for the lanes {mask:#010x} of its warp, but {}",
            self.whereabouts(thread),
            absent.as_deref().unwrap_or("they wait elsewhere")
        )
    }
}

/// # Safety
/// `innermost` and every scope outside it must be null or live.
unsafe fn place(innermost: *const Scope) -> Place {
    let (mut place, mut next) = (Place::new(), innermost);
    // SAFETY: as the caller promises.
    while let Some(scope) = unsafe { next.as_ref() } {
        place.push(scope.progress);
        next = scope.outer;
    }
    place.reverse();
    place
}
