//! What all the threads that work on a launch share.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::address::DYNAMIC_SHARED;
use crate::config::{Buffer, BufferUse, LaunchConfig, Origin, Report};
use crate::error::{Error, ErrorKind, Fault, FaultKind, Result};
use crate::lanes::{Row, WARP, by_lane, has_avx2};
use crate::module::Kernel;
use crate::program::{MAX_SHARED_BYTES, Program};
use crate::storage::{Allocation, Area, Owner, lock};

const MAX_THREADS: u64 = 1024;
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

/// How many blocks and warps can be resident on the largest GPUs, which have 148 multiprocessors.
const MAX_RESIDENT_BLOCKS: usize = 148 * 32;
const MAX_RESIDENT_WARPS: usize = 148 * 64;

/// Threads take a large grid in at least this many pieces, so that they end together. A piece of
/// the most blocks is long enough for a processor to prefetch its memory.
const MIN_PIECES: u64 = 256;
const MAX_PIECE: u64 = 16;

/// The most memory that a launch takes for registers, stacks and shared memory. A further block
/// is made only while half of it is left.
const MAX_MEMORY_BYTES: usize = 4 << 30;

const MAX_OUTPUT_BYTES: usize = 8 << 20;

/// The size of what cooperative groups keep for a grid's barrier.
const WORKSPACE_BYTES: usize = 8;

/// What has been done to an area.
#[derive(Debug, Default)]
pub(super) struct Usage {
    /// Whether it was read, and whether it was written.
    pub(super) was_used: [AtomicBool; 2],
    /// A bit for each byte that was written, if they are recorded.
    written: Option<Box<[AtomicU64]>>,
}

/// Keeps a counter that every thread changes away from what they only read.
#[derive(Debug, Default)]
#[repr(align(128))]
struct CachePadded(AtomicU64);

#[derive(Debug)]
pub(crate) struct Grid {
    pub(super) kernel: Kernel,
    pub(super) size: [u32; 3],
    pub(super) block_size: [u32; 3],
    pub(super) threads: usize,
    /// `%tid` for each warp and axis.
    pub(super) thread_indices: Vec<[[u32; WARP]; 3]>,
    /// The arguments, in words so that they are aligned.
    pub(super) arguments: Vec<u64>,
    /// The buffers, and then the workspace if there is one.
    pub(super) areas: Vec<Area>,
    pub(super) usage: Vec<Usage>,
    /// Whether writes to any buffer are recorded.
    pub(super) records_writes: bool,
    /// The offset and the size of each shared variable in a block's memory.
    pub(super) shared: Vec<(usize, usize)>,
    pub(super) shared_bytes: usize,
    pub(super) finds_races: bool,
    pub(super) has_avx2: bool,
    pub(super) workspace: Option<Allocation>,
    next_block: CachePadded,
    max_resident_blocks: usize,
    blocks_made: AtomicUsize,
    memory_bytes: AtomicUsize,
    /// The fault of the lowest block, and that block's rank, which is `u64::MAX` until there is
    /// one.
    fault: Mutex<Option<Fault>>,
    failed_block: AtomicU64,
    output: Mutex<Vec<u8>>,
}

/// Returns how many blocks of this many threads may wait for each other. With no `kernel`, it takes
/// them to need no memory.
pub fn max_resident_blocks(
    kernel: Option<&Kernel>,
    threads: usize,
    dynamic_shared_bytes: usize,
) -> usize {
    let warps = threads.div_ceil(WARP).max(1);
    let block_bytes = kernel.map_or(0, |kernel| {
        let program = kernel.program();
        let warp_bytes =
            program.register_rows * size_of::<Row>() + program.functions[0].frame_bytes * WARP;
        warps * warp_bytes + kernel.static_shared_bytes() + dynamic_shared_bytes
    });
    let by_memory = (MAX_MEMORY_BYTES / 2).div_ceil(block_bytes.max(1));
    by_memory
        .min(MAX_RESIDENT_BLOCKS)
        .min(MAX_RESIDENT_WARPS / warps)
}

pub(super) fn no_room(kind: FaultKind) -> Fault {
    let message = "there is no room for the registers and the memory of a block".to_owned();
    Fault { kind, message }
}

fn product(extents: [u32; 3]) -> u64 {
    extents
        .into_iter()
        .map(u64::from)
        .fold(1, u64::saturating_mul)
}

pub(super) fn coordinates(rank: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    [rank % x, rank / x % y, rank / x / y].map(|it| it as u32)
}

fn check(kernel: &Kernel, config: &LaunchConfig) -> Result<()> {
    let (signature, LaunchConfig { grid, block, .. }) = (kernel.signature(), config);
    let threads = product(*block);
    let max_threads = MAX_THREADS.min(signature.max_threads.map_or(MAX_THREADS, u64::from));
    let shared = (config.dynamic_shared_bytes).saturating_add(kernel.static_shared_bytes());
    let (given, needed) = (config.arguments.len(), signature.parameter_bytes);
    let message = if threads == 0 || product(*grid) == 0 {
        format!("a grid of {grid:?} blocks of {block:?} threads is empty")
    } else if threads > max_threads {
        format!("a block of {threads} threads is over the limit of {max_threads}")
    } else if grid.iter().zip(MAX_GRID).any(|(&size, max)| size > max) {
        format!("a grid of {grid:?} blocks is over the limit of {MAX_GRID:?}")
    } else if let Some(required) = signature.required_block.filter(|it| it != block) {
        format!("the kernel needs a block of {required:?} threads, not {block:?}")
    } else if shared > MAX_SHARED_BYTES {
        format!("{shared} bytes of shared memory are over the limit of {MAX_SHARED_BYTES}")
    } else if given < needed {
        format!("the arguments have {given} bytes, but the kernel takes {needed}")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::InvalidLaunch, message))
}

fn area_and_usage(buffer: &Buffer) -> (Area, Usage) {
    let area = Area {
        owner: match buffer.origin {
            Origin::Argument(number) => Owner::Argument(number),
            Origin::Declared(number) => Owner::Declared(number),
            Origin::Allocation => Owner::Allocation,
        },
        start: buffer.address as u64,
        size: buffer.size as u64,
        is_writable: buffer.is_writable,
    };
    let words = (0..buffer.size.div_ceil(64)).map(|_| AtomicU64::new(0));
    let usage = Usage {
        written: buffer.record_writes.then(|| words.collect()),
        ..Usage::default()
    };
    (area, usage)
}

impl Grid {
    pub(crate) fn new(kernel: &Kernel, config: LaunchConfig) -> Result<Self> {
        check(kernel, &config)?;
        let program = kernel.program();
        let threads = product(config.block) as usize;
        let indices_of = |warp: usize| {
            let indices = by_lane(|lane| coordinates((warp * WARP + lane) as u64, config.block));
            [0, 1, 2].map(|axis| indices.map(|index| index[axis]))
        };
        let mut arguments = config.arguments;
        arguments.resize(kernel.signature().parameter_bytes.next_multiple_of(8), 0);
        let words = arguments.as_chunks().0.iter();

        let (mut areas, mut usage): (Vec<_>, Vec<_>) =
            config.buffers.iter().map(area_and_usage).unzip();
        let workspace = (program.uses_grid_workspace && !config.lacks_grid_workspace)
            .then(|| Allocation::new(WORKSPACE_BYTES, 16))
            .flatten();
        if let Some(workspace) = &workspace {
            usage.push(Usage::default());
            areas.push(Area {
                owner: Owner::Allocation,
                start: workspace.address as u64,
                size: WORKSPACE_BYTES as u64,
                is_writable: true,
            });
        }

        let (mut shared, mut shared_bytes) = (Vec::new(), 0usize);
        for (number, variable) in program.shared.iter().enumerate() {
            let size = if number == DYNAMIC_SHARED {
                config.dynamic_shared_bytes
            } else {
                variable.size
            };
            shared.push((shared_bytes, size));
            shared_bytes += size.next_multiple_of(16);
        }
        Ok(Self {
            kernel: kernel.clone(),
            size: config.grid,
            block_size: config.block,
            threads,
            thread_indices: (0..threads.div_ceil(WARP)).map(indices_of).collect(),
            arguments: words.map(|&word| u64::from_ne_bytes(word)).collect(),
            records_writes: usage.iter().any(|usage| usage.written.is_some()),
            areas,
            usage,
            shared,
            shared_bytes,
            finds_races: config.find_races && shared_bytes > 0,
            has_avx2: has_avx2(),
            workspace,
            next_block: CachePadded::default(),
            max_resident_blocks: max_resident_blocks(
                Some(kernel),
                threads,
                config.dynamic_shared_bytes,
            ),
            blocks_made: AtomicUsize::new(0),
            memory_bytes: AtomicUsize::new(0),
            fault: Mutex::default(),
            failed_block: AtomicU64::new(u64::MAX),
            output: Mutex::default(),
        })
    }

    pub(super) fn program(&self) -> &Program {
        self.kernel.program()
    }

    pub(super) fn warps(&self) -> usize {
        self.thread_indices.len()
    }

    /// Takes the ranks of the next blocks, which the thread must start in order, as kernels that look
    /// back assume.
    ///
    /// Neighbouring blocks mostly touch neighbouring memory, so a thread takes several. It takes one of
    /// a grid that could be resident, since that grid's blocks may all wait for each other.
    pub(super) fn take_blocks(&self) -> Range<u64> {
        let blocks = product(self.size);
        let count = match blocks > self.max_resident_blocks as u64 {
            true => (blocks / MIN_PIECES).clamp(1, MAX_PIECE),
            false => 1,
        };
        let first = self.next_block.0.fetch_add(count, Relaxed);
        first..blocks.min(first + count)
    }

    pub(super) fn blocks_taken(&self) -> u64 {
        self.next_block.0.load(Relaxed).min(product(self.size))
    }

    pub(super) fn has_blocks_left(&self) -> bool {
        self.blocks_taken() < product(self.size)
    }

    /// Whether a thread may make one more block, which then counts. The first always may.
    pub(super) fn claim_room(&self) -> bool {
        // Blocks that are being made have not reserved their memory yet, so this goes by their number too.
        let claim = |blocks: usize| {
            let has_room = blocks < self.max_resident_blocks
                && self.memory_bytes.load(Relaxed) < MAX_MEMORY_BYTES / 2;
            has_room.then_some(blocks + 1)
        };
        self.blocks_made
            .fetch_update(Relaxed, Relaxed, claim)
            .is_ok()
    }

    /// Counts `bytes` towards the launch's memory. Returns false if that is then over its limit.
    pub(super) fn reserve(&self, bytes: usize) -> bool {
        self.memory_bytes.fetch_add(bytes, Relaxed) + bytes <= MAX_MEMORY_BYTES
    }

    /// Records a write in each buffer that it touches.
    pub(super) fn record_write(&self, address: u64, size: u64) {
        for (area, usage) in self.areas.iter().zip(&self.usage) {
            let Some(words) = &usage.written else {
                continue;
            };
            let offset = |address: u64| address.saturating_sub(area.start).min(area.size);
            let (mut start, end) = (offset(address), offset(address + size));
            while start < end {
                let bytes = (end - start).min(64 - start % 64);
                let bits = u64::MAX >> (64 - bytes) << (start % 64);
                words[(start / 64) as usize].fetch_or(bits, Relaxed);
                start += bytes;
            }
        }
    }

    pub(super) fn print(&self, text: &[u8]) {
        let mut output = lock(&self.output);
        if output.len() + text.len() <= MAX_OUTPUT_BYTES {
            output.extend_from_slice(text);
        }
    }

    pub(crate) fn take_output(&self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.output))
    }

    /// Keeps the fault of the block with `rank`, unless a lower block has had one.
    pub(super) fn fail(&self, rank: u64, fault: Fault) {
        let mut kept = lock(&self.fault);
        if self.failed_block.fetch_min(rank, Relaxed) > rank {
            *kept = Some(fault);
        }
    }

    /// The rank of the lowest block that has had a fault.
    pub(super) fn failed_block(&self) -> Option<u64> {
        Some(self.failed_block.load(Relaxed)).filter(|&rank| rank != u64::MAX)
    }

    pub(crate) fn report(&self) -> Report {
        let use_of = |(area, usage): (&Area, &Usage)| {
            let words = usage.written.iter().flatten().map(|it| it.load(Relaxed));
            let gap = words.enumerate().find(|&(_, word)| word != u64::MAX);
            BufferUse {
                was_read: usage.was_used[0].load(Relaxed),
                was_written: usage.was_used[1].load(Relaxed),
                first_unwritten: (gap.map(|(nth, word)| nth * 64 + word.trailing_ones() as usize))
                    .filter(|&offset| offset < area.size as usize),
            }
        };
        // A thread that has made a block goes on until there is none left, or a fault.
        let unstarted = (self.blocks_taken() == 0).then(|| no_room(FaultKind::NotStarted));
        let buffers = self.areas.len() - usize::from(self.workspace.is_some());
        Report {
            result: lock(&self.fault).clone().or(unstarted).map_or(Ok(()), Err),
            output: self.take_output(),
            buffers: (self.areas.iter().zip(&self.usage).take(buffers).map(use_of)).collect(),
        }
    }
}
