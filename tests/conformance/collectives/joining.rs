//! How ranks find each other, and what happens to everyone else who calls.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use futures::future::try_join_all;
use stream_executor::ErrorKind::{InvalidArgument, RankFailed, TimedOut, Unavailable};
use stream_executor::{CollectiveEngine, Communicator, Device, Rendezvous, Result};
use tokio::task::JoinHandle;

use super::team::{address, assert_blames, devices, sum_of_ranks, with_nccl};
use crate::harness::{Case, Context, Need, Outcome, Target};
use crate::support::{assert_error, eventually, other_device};

mod on_the_stand_in {
    use super::*;

    crate::harness::cases![
        strangers_are_turned_away_and_the_job_goes_on,
        ranks_that_do_not_come_are_named,
        rank_that_gives_up_leaves_its_place_free,
        rank_0_that_gives_up_fails_the_others_at_once,
        only_the_given_address_is_listened_on_and_only_for_the_join,
        one_address_serves_for_one_communicator_after_another,
        bad_settings_are_refused,
    ];
}

/// The control plane is the same for every engine, and the stand-in is the one that every build has.
pub(crate) fn cases() -> Vec<Case> {
    let on_sim = |case: Case| {
        with_nccl(case.only(&[Target::Sim], "the control plane is the same everywhere"))
    };
    macro_rules! case {
        ($body:ident) => {
            Case::new(module_path!(), stringify!($body), $body)
        };
    }
    let others = [
        case!(rank_that_is_alone_needs_no_engine),
        case!(build_without_gloo_says_what_to_install)
            .needs(Need::NoGloo)
            .only(&[Target::Host], "Host has no NCCL"),
        on_sim(case!(gpu_and_cpu_meet_on_gloo)).needs(Need::Gloo),
        on_sim(case!(ranks_with_no_engine_in_common_are_told)).needs(Need::Gloo),
    ];
    (on_the_stand_in::cases().into_iter().map(on_sim))
        .chain(others)
        .collect()
}

type Joining = JoinHandle<Result<Communicator>>;

fn begin(device: &Device, rendezvous: Rendezvous) -> Joining {
    let device = device.clone();
    tokio::spawn(async move { Communicator::join(&device, rendezvous).await })
}

async fn assert_works(ranks: impl IntoIterator<Item = Joining>) -> Outcome {
    let ranks = try_join_all(ranks)
        .await?
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    let sums = try_join_all(ranks.iter().map(sum_of_ranks)).await?;
    assert_eq!(sums, vec![(0..ranks.len()).sum::<usize>(); ranks.len()]);
    Ok(())
}

/// The addresses on which this process listens, as the system writes them.
fn listeners() -> Vec<String> {
    let links = std::fs::read_dir("/proc/self/fd")
        .unwrap()
        .flatten()
        .flat_map(|fd| std::fs::read_link(fd.path()));
    let links = Vec::from_iter(links.map(|link| link.to_string_lossy().into_owned()));
    let tables = ["tcp", "tcp6"].map(|table| {
        std::fs::read_to_string(format!("/proc/self/net/{table}")).unwrap_or_default()
    });
    let rows = tables
        .iter()
        .flat_map(|table| table.lines())
        .map(|row| Vec::from_iter(row.split_whitespace()));
    let own = rows.filter(|row| row[3] == "0A" && links.contains(&format!("socket:[{}]", row[9])));
    own.map(|row| row[1].to_owned()).collect()
}

async fn until_listening(count: usize) {
    eventually("the ranks listen", || listeners().len() == count).await;
}

/// Sends `bytes` to `address`, and waits to be hung up on.
fn is_hung_up_on(address: SocketAddr, bytes: &[u8]) -> bool {
    let mut stream = TcpStream::connect(address).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(8)))
        .unwrap();
    let _ = stream.write_all(bytes);
    !stream
        .read_to_end(&mut Vec::new())
        .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

async fn strangers_are_turned_away_and_the_job_goes_on(cx: Context) -> Outcome {
    let (devices, address) = (devices(cx, 4).await?, address());
    let rank = |rank| {
        Rendezvous::new(rank, 3, address)
            .token("secret")
            .job("second")
    };
    let first = begin(&devices[0], rank(0));
    until_listening(1).await;
    // Of two that claim one rank, the later is refused.
    let claimants = [1, 3].map(|device| begin(&devices[device], rank(1)));
    let (refused, _, mut rest) = futures::future::select_all(claimants).await;
    assert_error(refused?, InvalidArgument, &["rank 1 has joined already"]);

    let strangers = [
        (rank(2).token("guess"), "token"),
        (rank(2).token(""), "token"),
        (rank(2).job("first"), "of the job \"first\""),
        (
            Rendezvous::new(2, 4, address).token("secret").job("second"),
            "expects 4 ranks",
        ),
    ];
    for (rendezvous, why) in strangers {
        let error = assert_error(
            Communicator::join(&devices[3], rendezvous).await,
            InvalidArgument,
            &["turned away", why],
        );
        assert!(!error.to_string().contains("secret"));
    }
    assert_error(
        Communicator::join(&devices[3], rank(0)).await,
        Unavailable,
        &["another rank 0"],
    );
    let rubbish: [&[u8]; 4] = [
        b"GET / HTTP/1.1\r\n\r\n",
        &[0xff; 64],
        &[0, 0, 0, 3, 1, 2, 3],
        &[0, 0, 0x10, 1],
    ];
    for bytes in rubbish {
        assert!(is_hung_up_on(address, bytes), "{bytes:?}");
    }
    let _silent = (0..200)
        .map(|_| TcpStream::connect(address))
        .collect::<Result<Vec<_>, _>>()?;
    assert_works([first, rest.remove(0), begin(&devices[2], rank(2))]).await
}

async fn ranks_that_do_not_come_are_named(cx: Context) -> Outcome {
    let (devices, address) = (devices(cx, 2).await?, address());
    let rank =
        |rank, seconds| Rendezvous::new(rank, 4, address).timeout(Duration::from_secs_f64(seconds));
    assert_blames(
        Communicator::join(&devices[1], rank(1, 0.1)).await,
        (TimedOut, 0),
        &["has not been found"],
    );

    let host = begin(&devices[0], rank(0, 4.0));
    // Whichever deadline comes first, a rank hears who is missing.
    for seconds in [1.5, 60.0] {
        let error = assert_error(
            Communicator::join(&devices[1], rank(1, seconds)).await,
            TimedOut,
            &["ranks 2, 3 have not"],
        );
        assert_eq!(error.rank(), Some(2));
    }
    assert_error(host.await?, TimedOut, &["ranks 2, 3 have not joined", "4s"]);
    Ok(())
}

async fn rank_that_gives_up_leaves_its_place_free(cx: Context) -> Outcome {
    let (devices, address) = (devices(cx, 3).await?, address());
    let join = |rank: usize| begin(&devices[rank], Rendezvous::new(rank, 3, address));
    let (host, hasty) = (join(0), join(1));
    until_listening(2).await;
    hasty.abort();
    until_listening(1).await;
    assert_works([host, join(1), join(2)]).await
}

async fn rank_0_that_gives_up_fails_the_others_at_once(cx: Context) -> Outcome {
    let (devices, address) = (devices(cx, 3).await?, address());
    let join = |device: usize, rank| begin(&devices[device], Rendezvous::new(rank, 3, address));
    let host = join(0, 0);
    // Once one claimant has been refused, the other is known to be in.
    let (_, _, mut rest) = futures::future::select_all([join(1, 1), join(2, 1)]).await;
    host.abort();
    assert_blames(rest.remove(0).await?, (RankFailed, 0), &["given up"]);
    Ok(())
}

async fn only_the_given_address_is_listened_on_and_only_for_the_join(cx: Context) -> Outcome {
    let (devices, address) = (devices(cx, 3).await?, address());
    let join = |rank: usize| begin(&devices[rank], Rendezvous::new(rank, 3, address));
    let early = [join(0), join(1)];
    until_listening(2).await;
    let SocketAddr::V4(given) = address else {
        unreachable!()
    };
    let given = format!(
        "{:08X}:{:04X}",
        u32::from_ne_bytes(given.ip().octets()),
        given.port()
    );
    let found = listeners();
    assert!(
        found.contains(&given) && found.iter().all(|it| it[6..].starts_with("7F:")),
        "{found:?}"
    );

    let ranks = try_join_all(early.into_iter().chain([join(2)])).await?;
    assert!(ranks.iter().all(Result::is_ok));
    assert_eq!(listeners(), [""; 0]);
    Ok(())
}

async fn one_address_serves_for_one_communicator_after_another(cx: Context) -> Outcome {
    let (devices, address) = (devices(cx, 3).await?, address());
    let thrice = async |(rank, device)| {
        for _ in 0..3 {
            let rank = Communicator::join(device, Rendezvous::new(rank, 3, address)).await?;
            assert_eq!(sum_of_ranks(&rank).await?, 3);
        }
        Result::<()>::Ok(())
    };
    try_join_all(devices.iter().enumerate().map(thrice)).await?;
    Ok(())
}

async fn bad_settings_are_refused(cx: Context) -> Outcome {
    let (device, address) = (cx.device().await?, address());
    // None of these gets as far as a socket. The second address is one that is kept for documentation.
    let refusals = [
        (Rendezvous::new(0, 2, "0.0.0.0:29500"), "needs a token"),
        (
            Rendezvous::new(1, 2, "192.0.2.1:29500"),
            "STREAM_EXECUTOR_TOKEN",
        ),
        (Rendezvous::new(2, 2, address), "from 0 to 1"),
        (Rendezvous::new(0, 0, address), "1 to 1024"),
        (Rendezvous::new(0, 1025, address), "1025"),
        (Rendezvous::new(1, 2, "localhost"), "not a host and a port"),
        (Rendezvous::new(0, 2, "127.0.0.1:0"), "port 0"),
        (Rendezvous::new(0, 2, address).job("x".repeat(257)), "257"),
        (
            Rendezvous::new(0, 2, address).engine(CollectiveEngine::Local),
            "other processes",
        ),
    ];
    for (rendezvous, why) in refusals {
        assert!(!format!("{:?}", rendezvous.clone().token("secret")).contains("secret"));
        assert_error(
            Communicator::join(&device, rendezvous).await,
            InvalidArgument,
            &["joining as rank", why],
        );
    }
    assert_error(
        Communicator::local(&[]).await,
        InvalidArgument,
        &["0 ranks"],
    );

    let _other_program = TcpListener::bind(address)?;
    let rendezvous = Rendezvous::new(1, 2, address).timeout(Duration::from_millis(100));
    assert_blames(
        Communicator::join(&device, rendezvous).await,
        (TimedOut, 0),
        &["no answer"],
    );
    Ok(())
}

async fn rank_that_is_alone_needs_no_engine(cx: Context) -> Outcome {
    let rank = Communicator::join(&cx.device().await?, Rendezvous::new(0, 1, "unused:1")).await?;
    assert_eq!(
        (rank.engine(), sum_of_ranks(&rank).await?),
        (CollectiveEngine::Local, 0)
    );
    Ok(())
}

async fn build_without_gloo_says_what_to_install(cx: Context) -> Outcome {
    let joined = Communicator::join(&cx.device().await?, Rendezvous::new(0, 2, address())).await;
    assert_error(joined, Unavailable, &["libgloo-dev", "`gloo` feature"]);
    Ok(())
}

async fn gpu_and_cpu_meet_on_gloo(cx: Context) -> Outcome {
    let (devices, address) = ([cx.device().await?, other_device().await?], address());
    assert_works([0, 1].map(|rank| begin(&devices[rank], Rendezvous::new(rank, 2, address)))).await
}

async fn ranks_with_no_engine_in_common_are_told(cx: Context) -> Outcome {
    let (gpu, cpu, address) = (cx.device().await?, other_device().await?, address());
    let ranks = [
        begin(
            &gpu,
            Rendezvous::new(0, 2, address).engine(CollectiveEngine::Nccl),
        ),
        begin(&cpu, Rendezvous::new(1, 2, address)),
    ];
    for joined in try_join_all(ranks).await? {
        assert_error(
            joined,
            Unavailable,
            &["rank 1 does not have NCCL", "rank 0 does not have Gloo"],
        );
    }
    Ok(())
}
