//! Collectives in virtual time, and a test that delays, fails or loses a rank.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use stream_executor::{
    Communicator, ErrorKind, Mock, MockBuilder, MockLink, MockStep, ReduceOp, Result,
};
use tokio::time::Instant;

use crate::{assert_error, counter, run};

const MB: usize = 1_000_000;

async fn team(builder: MockBuilder, size: usize) -> Result<(Mock, Vec<Communicator>)> {
    let mock = builder.devices(size).build()?;
    let devices = try_join_all((0..size).map(|ordinal| mock.device(ordinal))).await?;
    Ok((mock, Communicator::local(&devices).await?))
}

/// Sums 4 MB, and gives the time that a timer sees.
async fn timed_sum(rank: &Communicator) -> Result<Duration> {
    let stream = rank.device().stream();
    let x = stream.alloc::<u64>(MB / 2).await?;
    let timer = stream.start_timer()?;
    rank.all_reduce(&stream, &x, &x, ReduceOp::Sum)?;
    timer.stop()?.await
}

async fn barrier(rank: &Communicator) -> Result<()> {
    rank.barrier(&rank.device().stream())?.await
}

#[tokio::test(start_paused = true)]
async fn all_reduce_takes_the_time_of_its_links() -> Result<()> {
    let even = || Mock::builder().peer_bandwidth(100 * MB as u64);
    // In each of two phases, a rank fetches 1 MB from each of three others.
    let hardware = [
        (even(), 60),
        (even().link_bandwidth(0, 1, 10 * MB as u64), 240),
        (
            even()
                .link(2, 3, MockLink::Absent)
                .host_bandwidth(20 * MB as u64),
            240,
        ),
    ];
    for (builder, milliseconds) in hardware {
        let (_mock, ranks) = team(builder, 4).await?;
        let began = Instant::now();
        let expected = Duration::from_millis(milliseconds);
        assert_eq!(
            try_join_all(ranks.iter().map(timed_sum)).await?,
            [expected; 4]
        );
        assert_eq!(began.elapsed(), expected);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn slow_rank_delays_the_others_up_to_the_deadline_of_a_minute() -> Result<()> {
    for (seconds, is_in_time) in [(59, true), (3600, false)] {
        let (mock, ranks) = team(Mock::builder(), 2).await?;
        mock.kernel_time("slow", Duration::from_secs(seconds));
        let (slow, began) = (ranks[1].device().stream(), Instant::now());
        run(
            &slow,
            &counter(ranks[1].device(), "slow").await?,
            &slow.alloc(1).await?,
        )?;
        ranks[1].barrier(&slow)?;
        let outcome = barrier(&ranks[0])
            .await
            .map_err(|error| (error.kind(), error.rank()));
        assert_eq!(
            outcome.err(),
            (!is_in_time).then_some((ErrorKind::TimedOut, Some(1)))
        );
        assert_eq!(began.elapsed(), Duration::from_secs(seconds.min(60)));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_deadline_and_no_memory_outlasts_a_communicator() -> Result<()> {
    let (mock, ranks) = team(Mock::builder(), 2).await?;
    let first = ranks[0].barrier(&ranks[0].device().stream())?;
    barrier(&ranks[1]).await.and(first.await)?;
    drop(ranks);
    mock.assert_no_leaks().await;
    assert_eq!(mock.now(), Duration::ZERO);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn rank_that_is_made_to_fail_or_is_lost_fails_the_others_in_no_time() -> Result<()> {
    let (mock, ranks) = team(Mock::builder(), 3).await?;
    mock.fail_nth(MockStep::Collective, 1)?;
    assert_error(
        barrier(&ranks[1]).await,
        ErrorKind::Unavailable,
        &["the test made it fail"],
    );
    assert_error(
        barrier(&ranks[0]).await,
        ErrorKind::RankFailed,
        &["rank 1", "the test made it fail"],
    );

    let survivors = try_join_all([ranks[0].shrink(), ranks[2].shrink()]).await?;
    mock.lose_at(2, 1)?;
    let [other, own] = join_all(survivors.iter().map(barrier))
        .await
        .try_into()
        .unwrap();
    assert_error(own, ErrorKind::DeviceLost, &["mock:2"]);
    assert_error(other, ErrorKind::RankFailed, &["rank 1", "mock:2 is lost"]);
    assert_eq!(mock.now(), Duration::ZERO);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn seed_gives_the_same_history() -> Result<()> {
    let mut histories = Vec::new();
    for _ in 0..2 {
        let (mock, ranks) = team(Mock::builder().seed(7).peer_bandwidth(1 << 30), 3).await?;
        try_join_all(ranks.iter().map(timed_sum)).await?;
        histories.push(mock.log());
    }
    assert_eq!(histories[0], histories[1]);
    assert_eq!(
        histories[0]
            .iter()
            .filter(|it| it.label() == "all-reduce")
            .count(),
        3
    );
    Ok(())
}

#[test]
fn failure_spreads_among_many_ranks_on_a_small_stack() {
    let spread = async || {
        let device = Mock::builder().build()?.device(0).await?;
        let mut ranks = Communicator::local(&vec![device; 150]).await?;
        drop(ranks.pop());
        assert_error(
            barrier(&ranks[0]).await,
            ErrorKind::RankFailed,
            &["rank 149"],
        );
        Result::<()>::Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    thread
        .spawn(move || runtime.block_on(spread()))
        .unwrap()
        .join()
        .unwrap()
        .unwrap();
}
