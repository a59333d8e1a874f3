//! Two GPUs in one process. The baseline has a thread for each, which makes NCCL's calls itself.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::mpsc::{self, Receiver, Sender};

use cudarc::driver::CudaContext;
use futures::future::try_join_all;
use libloading::Library;
use stream_executor::{CollectiveEngine, Communicator, Platform, PlatformKind, ReduceOp};

use crate::Result;
use crate::support::{ROUNDS, Samples, report};

const MAX_BYTES: usize = 4 << 20;
const IN_PROGRESS: c_int = 7;

#[derive(Clone, Copy)]
#[repr(C)]
struct Id([u8; 128]);

/// `ncclConfig_t` of release 2.14: its size, a magic number, that release, and whether calls block.
#[repr(C)]
struct Config(usize, u32, u32, c_int, c_int);

/// Makes as many sums in a row, of as many floats, as it is told each time, and answers once they have ended.
fn raw_rank(
    nccl: &Library,
    (rank, id): (usize, Id),
    chains: Receiver<(usize, usize)>,
    done: Sender<()>,
) -> Result {
    type Comm = *mut c_void;
    let stream = CudaContext::new(rank)?.new_stream()?;
    // SAFETY: the signatures are those of `nccl.h`, the context is current, and the memory is never freed.
    unsafe {
        let data = cudarc::driver::result::malloc_sync(MAX_BYTES)?;
        let init = nccl
            .get::<unsafe extern "C" fn(*mut Comm, c_int, Id, c_int, *mut Config) -> c_int>(
                "ncclCommInitRankConfig",
            )?;
        let state =
            nccl.get::<unsafe extern "C" fn(Comm, *mut c_int) -> c_int>("ncclCommGetAsyncError")?;
        let sum = nccl.get::<unsafe extern "C" fn(
            u64,
            u64,
            usize,
            c_int,
            c_int,
            Comm,
            *mut c_void,
        ) -> c_int>("ncclAllReduce")?;
        let finish = |comm, mut code| {
            while code == IN_PROGRESS {
                state(comm, &mut code);
            }
            (code == 0)
                .then_some(())
                .ok_or(format!("NCCL error {code}"))
        };
        let (mut comm, mut config) = (
            null_mut(),
            Config(size_of::<Config>(), 0xcafe_beef, 21400, 0, c_int::MIN),
        );
        let code = init(&mut comm, 2, id, rank as c_int, &mut config);
        finish(comm, code)?;
        for (chain, count) in chains {
            for _ in 0..chain {
                finish(
                    comm,
                    sum(data, data, count, 7, 0, comm, stream.cu_stream().cast()),
                )?;
            }
            stream.synchronize()?;
            done.send(())?;
        }
    }
    Ok(())
}

pub(crate) async fn measure() -> Result {
    let platform = Platform::open(PlatformKind::Cuda).await?;
    let ranks =
        Communicator::local(&[platform.device(0).await?, platform.device(1).await?]).await?;
    if ranks[0].engine() != CollectiveEngine::Nccl {
        return Err("NCCL is not installed".into());
    }
    let mut ours = Vec::new();
    for rank in ranks {
        ours.push((
            rank.device().stream(),
            rank.device().alloc::<f32>(MAX_BYTES / 4).await?,
            rank,
        ));
    }
    let mut id = Id([0; 128]);
    // SAFETY: the library is loaded already, and the signature is that of `nccl.h`.
    let nccl: &Library = unsafe {
        let nccl = Box::leak(Box::new(Library::new("libnccl.so.2")?));
        nccl.get::<unsafe extern "C" fn(*mut Id) -> c_int>("ncclGetUniqueId")?(&mut id);
        nccl
    };
    let raw_ranks = [0, 1].map(|rank| {
        let ((order, chains), (done, ended)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            raw_rank(nccl, (rank, id), chains, done).inspect_err(|error| eprintln!("{error}"))
        });
        (order, ended)
    });

    for (chain, bytes, runs) in [
        (1000, MAX_BYTES, 2),
        (1000, 1 << 20, 2),
        (1000, 1 << 10, 3),
        (1, 1 << 10, 100),
    ] {
        let ours =
            Vec::from_iter(ours.iter().map(|(stream, data, rank)| {
                (stream, data.slice(..bytes / 4).expect("it fits"), rank)
            }));
        let mut rows = ["raw calls, from a thread for each GPU", "all_reduce"].map(Samples::new);
        for _ in 0..ROUNDS {
            let raw = async || {
                raw_ranks
                    .iter()
                    .try_for_each(|(order, _)| order.send((chain, bytes / 4)))?;
                Result::<()>::Ok(raw_ranks.iter().try_for_each(|(_, ended)| ended.recv())?)
            };
            rows[0].round(runs, raw).await?;
            let sums = || {
                ours.iter()
                    .map(|(stream, data, rank)| rank.all_reduce(stream, data, data, ReduceOp::Sum))
            };
            let awaited = async || {
                (1..chain).try_for_each(|_| sums().try_for_each(|sum| sum.map(drop)))?;
                try_join_all(sums().collect::<Result<Vec<_>, _>>()?)
                    .await
                    .map(drop)
            };
            rows[1].round(runs, awaited).await?;
        }
        let title = format!("{chain} in a row, of {} KiB, and then a wait", bytes >> 10);
        println!(
            "{:.2} times the time of raw calls",
            1.0 / report(&title, &rows)[1]
        );
    }
    Ok(())
}
