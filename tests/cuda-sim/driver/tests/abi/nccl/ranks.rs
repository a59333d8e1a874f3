//! Short forms of the calls that the tests of NCCL make. One thread drives every rank.

use cuda_sim::{Config, code, nccl};

use crate::gpu::*;
use crate::harness::*;

pub(super) const U8: u32 = 1;
pub(super) const I32: u32 = 2;
pub(super) const SUM: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub(super) struct Id(pub(super) [u8; 128]);

/// The words of an `ncclConfig_t` of 2.14 that is not blocking. The last is padding.
pub(super) const SHORT_CONFIG: [u32; 6] = [24, 0, 0xcafe_beef, 21400, 0, u32::MAX];

/// Three devices under every schedule. Only the first machine has seed 0.
pub(super) fn clusters() -> Vec<Config> {
    Vec::from_iter((0..4).map(|seed| Config::new(seed).devices(3).queue_depth(1024)))
}

pub(super) fn plain() -> Config {
    Config::default().devices(3)
}

pub(super) fn new_id() -> Id {
    let mut id = Id([0; 128]);
    ok!(ncclGetUniqueId(&raw mut id));
    id
}

/// Gives the result and the communicator.
pub(super) fn init_with(id: Id, rank: usize, size: usize, config: &[u32]) -> (u32, Handle) {
    type Init = unsafe extern "C" fn(*mut Handle, i32, Id, i32, *const u32) -> u32;
    let mut handle = 0;
    // SAFETY: this is its prototype in `nccl.h`, and each config is as long as its `size` says.
    let result = unsafe {
        let init = NCCL.get::<Init>("ncclCommInitRankConfig").unwrap();
        init(
            &raw mut handle,
            size as i32,
            id,
            rank as i32,
            config.as_ptr(),
        )
    };
    (result, handle)
}

fn call_without_arguments(name: &str) -> u32 {
    // SAFETY: both callers name a function with this prototype.
    unsafe { NCCL.get::<extern "C" fn() -> u32>(name) }.unwrap()()
}

pub(super) fn group_start() {
    assert_eq!(call_without_arguments("ncclGroupStart"), nccl::SUCCESS);
}

pub(super) fn group_end() -> u32 {
    call_without_arguments("ncclGroupEnd")
}

#[derive(Clone, Copy)]
pub(super) struct Rank {
    pub(super) index: usize,
    pub(super) gpu: Gpu,
    pub(super) comm: Handle,
    /// 256 bytes of device memory.
    pub(super) data: u64,
}

impl Rank {
    /// Leaves the init in progress.
    pub(super) fn start(id: Id, index: usize, size: usize, device: usize) -> Self {
        let gpu = Gpu::open(device as i32);
        let (result, comm) = init_with(id, index, size, &SHORT_CONFIG);
        assert_eq!(result, nccl::IN_PROGRESS);
        let data = alloc(256);
        Self {
            index,
            gpu,
            comm,
            data,
        }
    }

    pub(super) fn state(self) -> u32 {
        let mut state = u32::MAX;
        ok!(ncclCommGetAsyncError(self.comm, &raw mut state));
        state
    }

    /// Polls more often than any seed delays a call, and gives the last answer.
    pub(super) fn settle(self) -> u32 {
        (0..8).map(|_| self.state()).fold(0, |_, state| state)
    }

    /// Sees through the call that gave `result`.
    #[track_caller]
    pub(super) fn finish(self, result: u32) {
        assert!([nccl::SUCCESS, nccl::IN_PROGRESS].contains(&result));
        assert_eq!(self.settle(), nccl::SUCCESS);
    }

    /// Sums bytes in place.
    pub(super) fn sum(self, count: usize) -> u32 {
        let Self {
            data, comm, gpu, ..
        } = self;
        status!(ncclAllReduce(data, data, count, U8, SUM, comm, gpu.a))
    }

    pub(super) fn send(self, offset: u64, count: usize, peer: usize) -> u32 {
        let from = self.data + offset;
        status!(ncclSend(from, count, U8, peer, self.comm, self.gpu.a))
    }

    pub(super) fn receive(self, offset: u64, count: usize, peer: usize) -> u32 {
        let to = self.data + offset;
        status!(ncclRecv(to, count, U8, peer, self.comm, self.gpu.a))
    }

    pub(super) fn abort(self) {
        ok!(ncclCommAbort(self.comm));
    }

    pub(super) fn write(self, bytes: &[u8]) {
        self.gpu.bind();
        let (from, len) = (bytes.as_ptr(), bytes.len());
        ok!(cuMemcpyHtoDAsync_v2(self.data, from, len, self.gpu.a));
    }

    pub(super) fn read(self, offset: u64, len: usize) -> Vec<u8> {
        self.gpu.bind();
        download(self.gpu.a, self.data + offset, len)
    }

    pub(super) fn record(self) -> Handle {
        self.gpu.bind();
        record(self.gpu.a)
    }
}

/// One rank on each device, with nothing connected yet.
pub(super) fn joined<const N: usize>() -> [Rank; N] {
    let id = new_id();
    let ranks = std::array::from_fn(|index| Rank::start(id, index, N, index));
    ranks.iter().for_each(|rank| rank.finish(nccl::IN_PROGRESS));
    ranks
}

/// Ranks that have finished their first collective.
pub(super) fn connected<const N: usize>() -> [Rank; N] {
    let ranks = joined();
    on_each(ranks, |rank| rank.sum(1));
    ranks.iter().for_each(|rank| drop(rank.read(0, 1)));
    ranks
}

/// Makes a call on every rank, and then sees each through.
pub(super) fn on_each<const N: usize>(ranks: [Rank; N], call: impl FnMut(Rank) -> u32) {
    for (rank, result) in ranks.into_iter().zip(ranks.map(call)) {
        rank.finish(result);
    }
}

/// Whether `event` stays unreached over enough polls to release it under any schedule.
pub(super) fn is_stuck(event: Handle) -> bool {
    (0..40).all(|_| status!(cuEventQuery(event)) == code::NOT_READY)
}

/// Returns once `name` has been called `count` times in all.
pub(super) fn await_calls(name: &str, count: u64) {
    while control().calls(name) < count {
        std::thread::yield_now();
    }
}
