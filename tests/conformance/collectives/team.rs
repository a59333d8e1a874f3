//! Making all the ranks of a communicator in one process, on the engine that the case is for.

use std::env;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use futures::future::try_join_all;
use stream_executor::{
    CollectiveEngine, Communicator, Device, Error, ErrorKind, Mock, Platform, Rendezvous, Result,
};

use crate::harness::{Case, Context, Environment, Need, Outcome, Target, sim};
use crate::support::assert_error;

/// `local`, `nccl`, `nccl_joined` or `gloo`.
const ROUTE: &str = "STREAM_EXECUTOR_TEST_ROUTE";
pub(super) const NCCL: &str = "STREAM_EXECUTOR_NCCL";

pub(super) const MAX_RANKS: usize = 8;

/// Gives each of some `cases` a variant for each engine, and for NCCL one more that joins over TCP.
pub(super) fn on_every_engine(cases: fn() -> Vec<Case>) -> Vec<Case> {
    type SetUp = fn(Case) -> Case;
    let routes: [(_, SetUp); 4] = [
        ("local", without_nccl),
        ("nccl", with_nccl),
        ("nccl_joined", with_nccl),
        ("gloo", |case| without_nccl(case).needs(Need::Gloo)),
    ];
    let on_route = |(route, set_up): (_, SetUp)| {
        (cases().into_iter()).map(move |case| set_up(case).variant(route).env(ROUTE, route))
    };
    routes.into_iter().flat_map(on_route).collect()
}

pub(super) fn without_nccl(case: Case) -> Case {
    case.env("CUDA_SIM_DEVICES", "8").env(NCCL, "off")
}

pub(super) fn with_nccl(case: Case) -> Case {
    (case.only(&Target::CUDA_BACKEND, "only CUDA has NCCL"))
        .needs_on(Target::Cuda, Need::Nccl)
        .needs_on(Target::Cuda, Need::FourGpus)
        .prepare(find_nccl)
}

/// Gives the simulated driver its stand-in, and keeps the real one on this machine.
pub(super) fn find_nccl(environment: &mut Environment) -> Outcome {
    environment.set("NCCL_SOCKET_IFNAME", "lo");
    environment.set("NCCL_RAS_ENABLE", "0");
    if environment.target == Target::Sim {
        environment.set("CUDA_SIM_DEVICES", "8");
        environment.set(NCCL, sim::nccl()?);
    }
    Ok(())
}

fn route() -> String {
    env::var(ROUTE).unwrap_or_default()
}

/// The most ranks that this process can have.
pub(super) async fn max_ranks(cx: Context) -> Result<usize> {
    match route().starts_with("nccl") {
        true => Ok(cx.platform().await?.device_count().min(MAX_RANKS)),
        false => Ok(MAX_RANKS),
    }
}

/// A device for each of `count` ranks. Where a platform has too few, Host has the rest.
pub(super) async fn devices(cx: Context, count: usize) -> Result<Vec<Device>> {
    let own = match cx.target {
        Target::Host => Platform::host(count)?,
        Target::Mock => Mock::builder()
            .devices(count)
            .seed(cx.seed)
            .peer_bandwidth(1 << 36)
            .build()?
            .platform(),
        Target::Sim | Target::Cuda | Target::OpenCl => cx.platform().await?,
    };
    let host = Platform::host(count)?;
    let device = |rank| {
        if rank < own.device_count() {
            own.device(rank)
        } else {
            host.device(rank)
        }
    };
    try_join_all((0..count).map(device)).await
}

/// An address on loopback that no other process of the suite uses.
pub(super) fn address() -> SocketAddr {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let listener = TcpListener::bind((Ipv4Addr::new(127, high + 1, middle, low), 0));
    listener
        .and_then(|it| it.local_addr())
        .expect("loopback works")
}

/// All the ranks of a new communicator.
pub(super) async fn team(cx: Context, size: usize) -> Result<Vec<Communicator>> {
    team_on(&devices(cx, size).await?).await
}

pub(super) async fn team_on(devices: &[Device]) -> Result<Vec<Communicator>> {
    let (engine, is_joined) = match &*route() {
        "gloo" => (CollectiveEngine::Gloo, true),
        "nccl_joined" => (CollectiveEngine::Nccl, true),
        "local" => (CollectiveEngine::Local, false),
        _ => (CollectiveEngine::Nccl, false),
    };
    let address = address();
    let join = |(rank, device)| {
        Communicator::join(
            device,
            Rendezvous::new(rank, devices.len(), address).engine(engine),
        )
    };
    let ranks = match is_joined {
        true => try_join_all(devices.iter().enumerate().map(join)).await?,
        false => Communicator::local(devices).await?,
    };
    for (number, rank) in ranks.iter().enumerate() {
        assert_eq!(
            (rank.rank(), rank.size(), rank.engine()),
            (number, devices.len(), engine)
        );
    }
    Ok(ranks)
}

/// Asserts that `result` is an error of `kind` that blames `culprit`, with each of `words`.
#[track_caller]
pub(super) fn assert_blames<T>(
    result: Result<T>,
    (kind, culprit): (ErrorKind, usize),
    words: &[&str],
) -> Error {
    let error = assert_error(result, kind, words);
    assert_eq!(error.rank(), Some(culprit), "{error}");
    assert!(
        error.to_string().contains(&format!("rank {culprit} ")),
        "{error}"
    );
    error
}

/// Sums the ranks' original numbers over the communicator of `rank`.
pub(super) async fn sum_of_ranks(rank: &Communicator) -> Result<usize> {
    let stream = rank.device().stream();
    let number = stream
        .alloc_from([rank.original_ranks()[rank.rank()] as u64])
        .await?;
    rank.all_reduce(&stream, &number, &number, stream_executor::ReduceOp::Sum)?
        .await?;
    Ok(stream.download(&number)?.await?[0] as usize)
}
