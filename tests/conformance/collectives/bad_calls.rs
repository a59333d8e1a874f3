//! Calls that are refused, and leave the communicator as it was.

use futures::future::try_join_all;
use stream_executor::{Completion, ErrorKind, ReduceOp::Sum, Result, Transfer};

use super::team::{sum_of_ranks, team};
use crate::harness::{Context, Outcome, cases};
use crate::support::assert_error;

cases![wrong_arguments_are_refused_at_the_call];

async fn wrong_arguments_are_refused_at_the_call(cx: Context) -> Outcome {
    let ranks = team(cx, 2).await?;
    let (rank, stream, foreign) = (
        &ranks[0],
        &ranks[0].device().stream(),
        &ranks[1].device().stream(),
    );
    let (x, y, elsewhere) = (
        stream.alloc::<f32>(8).await?,
        stream.alloc::<f32>(8).await?,
        foreign.alloc::<f32>(8).await?,
    );
    let part = |range: std::ops::Range<usize>| x.slice(range).unwrap();
    let (send, recv) = (
        |range| Transfer::send(&part(range), 1),
        |range| Transfer::recv(&part(range), 1),
    );
    let refusals: [(Result<Completion<()>>, &[&str]); 17] = [
        (
            rank.all_reduce(stream, &part(0..3), &y, Sum),
            &["all-reduce on", "has 3 elements", "needs 3", "has 8"],
        ),
        (rank.all_gather(stream, &part(0..3), &y), &["needs 6"]),
        (
            rank.reduce_scatter(stream, &part(0..7), &y, Sum),
            &["7 elements", "among 2 ranks"],
        ),
        (rank.reduce_scatter(stream, &x, &y, Sum), &["needs 4"]),
        (
            rank.reduce(stream, &x, &y, Sum, 2),
            &["root is rank 2", "only 2"],
        ),
        (rank.broadcast(stream, &x, &y, usize::MAX), &["root"]),
        (
            rank.all_reduce(stream, &part(0..4), &part(1..5), Sum),
            &["overlap"],
        ),
        (
            rank.all_gather(stream, &part(4..8), &x),
            &["this rank's part"],
        ),
        (
            rank.reduce_scatter(stream, &x, &part(4..8), Sum),
            &["this rank's part"],
        ),
        (rank.all_to_all(stream, &x, &x), &["overlap"]),
        (rank.send(stream, &x, 2), &["send on", "peer is rank 2"]),
        (rank.recv(stream, &x, 0), &["itself"]),
        (
            rank.exchange(stream, &[send(0..8), send(1..2), recv(7..8)]),
            &["receive of 1 f32", "send of 8 f32"],
        ),
        (
            rank.exchange(stream, &[recv(0..4), recv(3..8)]),
            &["overlaps"],
        ),
        (
            rank.exchange(stream, &vec![send(0..1); 4097]),
            &["4097", "4096"],
        ),
        (rank.barrier(foreign), &["needs a stream of"]),
        (
            rank.all_reduce(stream, &elsewhere, &x, Sum),
            &["the buffer is on"],
        ),
    ];
    for (refused, words) in refusals {
        assert_error(refused, ErrorKind::InvalidArgument, words);
    }
    let cancelled = rank.device().stream();
    cancelled.cancel();
    assert_error(rank.barrier(&cancelled), ErrorKind::Cancelled, &[]);
    stream.synchronize().await?;
    assert_eq!(try_join_all(ranks.iter().map(sum_of_ranks)).await?, [1, 1]);
    Ok(())
}
