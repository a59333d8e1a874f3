//! What each call computes. A body is one rank's part, so that it also runs in a process of its own.

use std::fmt::Debug;

use futures::future::try_join_all;
use half::{bf16, f16};
use stream_executor::{
    Buffer, CollectiveEngine, Communicator, ErrorKind, ReduceOp, Reducible, Result, Stream,
    Transfer,
};

use super::team::{devices, max_ranks, team, team_on};
use crate::harness::{Context, Outcome, cases};
use crate::support::{assert_error, assert_same, pattern};

cases![
    every_call_is_right_with_1_to_8_ranks,
    every_type_has_every_reduction,
];

async fn every_call_is_right_with_1_to_8_ranks(cx: Context) -> Outcome {
    let devices = devices(cx, max_ranks(cx).await?).await?;
    for size in 1..=devices.len() {
        try_join_all(team_on(&devices[..size]).await?.iter().map(every_call)).await?;
    }
    Ok(())
}

async fn every_type_has_every_reduction(cx: Context) -> Outcome {
    try_join_all(team(cx, 3).await?.iter().map(every_reduction)).await?;
    Ok(())
}

/// A buffer that starts at an odd element, between two that must not change.
struct Framed(Buffer<u32>);

impl Framed {
    const EDGE: u32 = 0xed9e;

    async fn new(stream: &Stream, contents: &[u32]) -> Result<(Self, Buffer<u32>)> {
        let whole = stream
            .alloc_from([&[Self::EDGE], contents, &[Self::EDGE]].concat())
            .await?;
        Ok((Self(whole.clone()), whole.slice(1..=contents.len())?))
    }

    async fn assert_holds(&self, stream: &Stream, expected: &[u32]) -> Result<()> {
        let found = stream.download(&self.0)?.await?;
        assert_same(&found, &[&[Self::EDGE], expected, &[Self::EDGE]].concat());
        Ok(())
    }
}

pub(super) async fn every_call(rank: &Communicator) -> Result<()> {
    // The last spans several of the pieces in which engines move data.
    let large = if rank.size() <= 2 { 300_007 } else { 1021 };
    for len in [0, 1, rank.size() + 2, large] {
        reductions(rank, len).await?;
        movements(rank, len).await?;
        transfers(rank, len).await?;
    }
    rank.barrier(&rank.device().stream())?.await
}

/// Each rank's input of `len` elements.
fn inputs(rank: &Communicator, len: usize) -> Vec<Vec<u32>> {
    Vec::from_iter((0..rank.size()).map(|rank| pattern(len, rank as u32 + 1)))
}

fn sum(inputs: &[Vec<u32>]) -> Vec<u32> {
    let at = |index: usize| {
        inputs
            .iter()
            .fold(0, |sum: u32, input| sum.wrapping_add(input[index]))
    };
    (0..inputs[0].len()).map(at).collect()
}

async fn reductions(rank: &Communicator, len: usize) -> Result<()> {
    let (stream, own, root) = (&rank.device().stream(), rank.rank(), len % rank.size());
    let (short, long) = (inputs(rank, len), inputs(rank, len * rank.size()));
    let (total, part, blank) = (sum(&short), own * len..(own + 1) * len, vec![0; len]);
    for is_in_place in [false, true] {
        let buffers = async |input: &[u32], range| {
            let (source, src) = Framed::new(stream, input).await?;
            let (target, dst) = match is_in_place {
                true => (None, src.slice(range)?),
                false => Framed::new(stream, &blank)
                    .await
                    .map(|(target, dst)| (Some(target), dst))?,
            };
            Result::<_>::Ok((source, target, src, dst))
        };
        let (source, target, src, dst) = buffers(&short[own], 0..len).await?;
        rank.all_reduce(stream, &src, &dst, ReduceOp::Sum)?;
        source
            .assert_holds(stream, if is_in_place { &total } else { &short[own] })
            .await?;
        target
            .unwrap_or(source)
            .assert_holds(stream, &total)
            .await?;

        let (source, target, src, dst) = buffers(&short[own], 0..len).await?;
        rank.reduce(stream, &src, &dst, ReduceOp::Sum, root)?;
        let untouched = if is_in_place { &short[own] } else { &blank };
        (target
            .unwrap_or(source)
            .assert_holds(stream, if own == root { &total } else { untouched }))
        .await?;

        let (source, target, src, dst) = buffers(&long[own], part.clone()).await?;
        rank.reduce_scatter(stream, &src, &dst, ReduceOp::Sum)?;
        let (mut after, expected) = (long[own].clone(), &sum(&long)[part.clone()]);
        match target {
            Some(target) => target.assert_holds(stream, expected).await?,
            None => after[part.clone()].copy_from_slice(expected),
        }
        source.assert_holds(stream, &after).await?;
    }
    Ok(())
}

async fn movements(rank: &Communicator, len: usize) -> Result<()> {
    let (stream, own, root) = (
        &rank.device().stream(),
        rank.rank(),
        (len + 1) % rank.size(),
    );
    let (short, long) = (inputs(rank, len), inputs(rank, len * rank.size()));
    let (part, blank) = (own * len..(own + 1) * len, vec![0; len * rank.size()]);
    let (_, apart) = Framed::new(stream, &short[own]).await?;
    for is_in_place in [false, true] {
        let (target, dst) = Framed::new(stream, &blank).await?;
        let src = if is_in_place {
            dst.slice(part.clone())?
        } else {
            apart.clone()
        };
        stream.upload(&src, short[own].clone())?;
        rank.all_gather(stream, &src, &dst)?;
        target.assert_holds(stream, &short.concat()).await?;

        let (target, dst) = Framed::new(
            stream,
            if is_in_place {
                &short[own]
            } else {
                &blank[..len]
            },
        )
        .await?;
        rank.broadcast(stream, if is_in_place { &dst } else { &apart }, &dst, root)?;
        target.assert_holds(stream, &short[root]).await?;
    }
    let ((_, src), (target, dst)) = (
        Framed::new(stream, &long[own]).await?,
        Framed::new(stream, &blank).await?,
    );
    rank.all_to_all(stream, &src, &dst)?;
    let parts = Vec::from_iter(long.iter().map(|input| &input[part.clone()]));
    target.assert_holds(stream, &parts.concat()).await
}

async fn transfers(rank: &Communicator, len: usize) -> Result<()> {
    let (stream, own, size) = (&rank.device().stream(), rank.rank(), rank.size());
    let (all, (next, previous)) = (
        inputs(rank, len),
        ((own + 1) % size, (own + size - 1) % size),
    );
    let ((_, src), (target, dst)) = (
        Framed::new(stream, &all[own]).await?,
        Framed::new(stream, &vec![0; len]).await?,
    );
    // An element that is no number goes the other way round, behind the first if there are two ranks.
    let (tag, tags) = (
        stream.alloc_from([[own as u8; 3]]).await?,
        stream.alloc::<[u8; 3]>(1).await?,
    );
    let ring = [
        Transfer::recv(&dst, previous),
        Transfer::send(&src, next),
        Transfer::send(&tag, previous),
        Transfer::recv(&tags, next),
    ];
    rank.exchange(stream, &ring)?;
    target.assert_holds(stream, &all[previous]).await?;
    assert_eq!(stream.download(&tags)?.await?, [[next as u8; 3]]);

    // Rank 0's data passes down the line. The last rank's separate calls then meet an exchange.
    stream.copy_to(&src, &dst)?;
    if own > 0 {
        rank.recv(stream, &dst, previous)?;
    }
    if next > 0 {
        rank.send(stream, &dst, next)?;
    }
    target.assert_holds(stream, &all[0]).await?;
    if size > 1 && own == 0 {
        rank.exchange(
            stream,
            &[
                Transfer::send(&tag, previous),
                Transfer::recv(&dst, previous),
            ],
        )?;
        target.assert_holds(stream, &all[previous]).await?;
    } else if size > 1 && next == 0 {
        rank.send(stream, &src, 0)?;
        rank.recv(stream, &tags, 0)?;
        assert_eq!(stream.download(&tags)?.await?, [[0; 3]]);
    }
    rank.exchange(stream, &[])?.await
}

/// Needs three ranks.
pub(super) async fn every_reduction(rank: &Communicator) -> Result<()> {
    use ReduceOp::{Average, Max, Min, Product, Sum};
    macro_rules! check {
        ($($type:ty),*) => {$({
            let (min, max) = (<$type>::MIN, <$type>::MAX);
            let rows = [(Sum, [max, 2, 1], min + 2), (Product, [2, 3, 7], 42), (Min, [5, min, max], min),
                (Max, [5, min, max], max), (Average, [7, 1, 3], 3)];
            reduces::<$type>(rank, &rows).await?;
        })*};
    }
    check!(i8, u8, i32, u32, i64, u64);
    reduces::<i64>(rank, &[(Average, [-7, -1, -3], -3)]).await?;
    if rank.engine() == CollectiveEngine::Nccl {
        assert_error(
            reduces(rank, &[(Sum, [1i16; 3], 3)]).await,
            ErrorKind::Unsupported,
            &["NCCL", "i16"],
        );
    } else {
        check!(i16, u16);
    }
    let floats = [
        (Sum, [0.5, -2.0, 8.0], 6.5),
        (Product, [0.5, -2.0, 8.0], -8.0),
        (Min, [f32::NAN, 2.0, -1.0], -1.0),
        (Max, [1.0, f32::NAN, -1.0], 1.0),
    ];
    fn convert<T>(
        rows: &[(ReduceOp, [f32; 3], f32)],
        to: fn(f32) -> T,
    ) -> Vec<(ReduceOp, [T; 3], T)> {
        Vec::from_iter(
            rows.iter()
                .map(|&(op, inputs, result)| (op, inputs.map(to), to(result))),
        )
    }
    reduces(rank, &floats).await?;
    reduces(rank, &convert(&floats, f64::from)).await?;
    reduces(rank, &convert(&floats, f16::from_f32)).await?;
    reduces(rank, &convert(&floats, bf16::from_f32)).await?;

    // Their sum is beyond f16. Engines round an average in different ways.
    let large = [60_000.0, 30_000.0, 45_000.0];
    let averages = [
        reduced(rank, Average, large).await?,
        reduced(rank, Average, large.map(f64::from))
            .await?
            .map(|it| it as f32),
        reduced(rank, Average, large.map(f16::from_f32))
            .await?
            .map(f16::to_f32),
        reduced(rank, Average, large.map(bf16::from_f32))
            .await?
            .map(bf16::to_f32),
    ];
    assert!(
        averages
            .as_flattened()
            .iter()
            .all(|it| (it - 45_000.0).abs() < 600.0),
        "{averages:?}"
    );
    Ok(())
}

async fn reduces<T: Reducible + PartialEq + Debug>(
    rank: &Communicator,
    rows: &[(ReduceOp, [T; 3], T)],
) -> Result<()> {
    for &(op, inputs, expected) in rows {
        assert_eq!(
            reduced(rank, op, inputs).await?,
            [expected; 3],
            "{op:?} of {inputs:?}"
        );
    }
    Ok(())
}

/// What an all-reduce, a reduce-scatter and a reduce make of the three ranks' `inputs`.
async fn reduced<T: Reducible>(
    rank: &Communicator,
    op: ReduceOp,
    inputs: [T; 3],
) -> Result<[T; 3]> {
    let stream = rank.device().stream();
    let (src, results) = (
        stream.alloc_from([inputs[rank.rank()]; 3]).await?,
        stream.alloc::<T>(3).await?,
    );
    let (one, [all, scattered, rooted]) = (
        src.slice(..1)?,
        [0, 1, 2].map(|at| results.slice(at..=at).unwrap()),
    );
    rank.all_reduce(&stream, &one, &all, op)?;
    rank.reduce_scatter(&stream, &src, &scattered, op)?;
    rank.reduce(&stream, &one, &rooted, op, 1)?;
    rank.broadcast(&stream, &rooted, &rooted, 1)?;
    let results = stream.download(&results)?.await?;
    Ok([results[0], results[1], results[2]])
}
