//! What each operation reads, computes and writes.

use cuda_sim::nccl;

use super::ranks::*;
use crate::gpu::*;
use crate::harness::*;

#[test]
fn each_type_has_its_own_arithmetic() {
    let single = |value: f32| u64::from(value.to_bits());
    let (double, minus) = (f64::to_bits, u64::wrapping_neg);
    let (nan, max) = (f32::NAN, f32::MAX);
    // The type, its size, two inputs, and their sum, product, maximum, minimum and average.
    let cases = [
        (0, 1, [100, 101], [minus(55), 116, 101, 100, minus(27)]),
        (1, 1, [200, 101], [45, 232, 200, 101, 22]),
        (
            2,
            4,
            [minus(7), 2],
            [minus(5), minus(14), 2, minus(7), minus(2)],
        ),
        (3, 4, [minus(1), 5], [4, minus(5), minus(1), 5, 2]),
        (
            4,
            8,
            [1 << 63, minus(1)],
            [!(1 << 63), 1 << 63, minus(1), 1 << 63, (1 << 62) - 1],
        ),
        (5, 8, [minus(1), 5], [4, minus(5), minus(1), 5, 2]),
        (
            6,
            2,
            [0x3c00, 0x4200],
            [0x4400, 0x4200, 0x4200, 0x3c00, 0x4000],
        ),
        (
            6,
            2,
            [0x7e00, 0x4200],
            [0x7fff, 0x7fff, 0x4200, 0x4200, 0x7fff],
        ),
        (
            7,
            4,
            [max, max].map(single),
            [f32::INFINITY, f32::INFINITY, max, max, max].map(single),
        ),
        (
            7,
            4,
            [2.0, nan].map(single),
            [nan, nan, 2.0, 2.0, nan].map(single),
        ),
        (
            8,
            8,
            [1.5, -4.0].map(double),
            [-2.5, -6.0, 1.5, -4.0, -1.25].map(double),
        ),
        (
            9,
            2,
            [0x3f80, 0x4040],
            [0x4080, 0x4040, 0x4040, 0x3f80, 0x4000],
        ),
    ];
    passes_on([plain()], || {
        let ranks = joined::<2>();
        for (element, size, inputs, results) in cases {
            for (reduction, expected) in results.into_iter().enumerate() {
                on_each(ranks, |rank| {
                    rank.write(&inputs[rank.index].to_le_bytes()[..size].repeat(2));
                    let Rank {
                        data, comm, gpu, ..
                    } = rank;
                    status!(ncclAllReduce(
                        data, data, 2, element, reduction, comm, gpu.a
                    ))
                });
                let expected = expected.to_le_bytes()[..size].repeat(2);
                for rank in ranks {
                    assert_eq!(rank.read(0, 2 * size), expected, "{element} {reduction}");
                }
            }
        }
    });
}

#[test]
fn each_collective_puts_its_blocks_in_place() {
    passes_on(clusters(), || {
        let ranks = joined::<3>();
        let check = |call: fn(u64, u64, Handle, Handle) -> u32, expected: [[u8; 3]; 3]| {
            on_each(ranks, |rank| {
                rank.write(&[1, 2, 3].map(|value| value + 10 * rank.index as u8));
                call(rank.data, rank.index as u64, rank.comm, rank.gpu.a)
            });
            assert_eq!(ranks.map(|rank| rank.read(0, 3)), expected);
        };
        check(
            |data, _, comm, stream| {
                status!(ncclAllReduce(data, data + 1, 1, U8, SUM, comm, stream))
            },
            [[1, 33, 3], [11, 33, 13], [21, 33, 23]],
        );
        check(
            |data, rank, comm, stream| {
                status!(ncclAllGather(data + rank, data, 1, U8, comm, stream))
            },
            [[1, 12, 23]; 3],
        );
        check(
            |data, rank, comm, stream| {
                status!(ncclReduceScatter(
                    data,
                    data + rank,
                    1,
                    U8,
                    SUM,
                    comm,
                    stream
                ))
            },
            [[33, 2, 3], [11, 36, 13], [21, 22, 39]],
        );
        // The buffers that only the root uses are null on the other ranks.
        check(
            |data, rank, comm, stream| {
                let to = if rank == 1 { data } else { 0 };
                status!(ncclReduce(data, to, 2, U8, SUM, 1, comm, stream))
            },
            [[1, 2, 3], [33, 36, 13], [21, 22, 23]],
        );
        check(
            |data, rank, comm, stream| {
                let from = if rank == 2 { data } else { 0 };
                status!(ncclBroadcast(from, data, 2, U8, 2, comm, stream))
            },
            [[21, 22, 3], [21, 22, 13], [21, 22, 23]],
        );
        check(
            |_, _, comm, stream| status!(ncclAllGather(0, 0, 0, U8, comm, stream)),
            [[1, 2, 3], [11, 12, 13], [21, 22, 23]],
        );
    });
}

#[test]
fn a_group_progresses_together_and_matches_separate_calls_in_order() {
    passes_on(clusters(), || {
        let [a, b] = joined();
        a.write(&[1, 2, 3]);
        b.write(&[9]);
        group_start();
        a.send(0, 1, 1);
        a.send(1, 2, 1);
        group_start();
        a.send(0, 0, 1);
        a.receive(3, 1, 1);
        assert_eq!(group_end(), nccl::SUCCESS);
        a.send(0, 1, 0);
        a.receive(4, 1, 0);
        assert_eq!(group_end(), nccl::IN_PROGRESS);
        b.finish(b.send(0, 1, 0));
        b.finish(b.receive(2, 1, 0));
        b.finish(b.receive(0, 2, 0));
        a.finish(nccl::IN_PROGRESS);
        assert_eq!(b.read(0, 3), [2, 3, 1]);
        assert!(is_stuck(a.record()));
        b.finish(b.receive(0, 0, 0));
        assert_eq!(a.read(0, 5), [1, 2, 3, 9, 1]);
    });
}

#[test]
fn one_group_serves_the_ranks_of_several_devices() {
    passes_on(clusters(), || {
        let ranks = joined::<2>();
        ranks.iter().for_each(|rank| rank.write(&[4]));
        group_start();
        assert_eq!(ranks.map(|rank| rank.sum(1)), [nccl::SUCCESS; 2]);
        let result = group_end();
        on_each(ranks, |_| result);
        assert_eq!(ranks.map(|rank| rank.read(0, 1)), [[8]; 2]);
    });
}

#[test]
fn a_broadcasts_root_alone_reads_and_a_reduces_root_alone_writes() {
    passes_on(clusters(), || {
        let ranks = joined::<2>();
        ranks.iter().for_each(|rank| rank.write(&[5]));
        let other = ranks[1];
        fill(other.gpu.b, other.data + 8, 7, 1);
        on_each(
            ranks,
            |Rank {
                 data, comm, gpu, ..
             }| { status!(ncclReduce(data, data + 8, 1, U8, SUM, 0, comm, gpu.a)) },
        );
        on_each(
            ranks,
            |Rank {
                 data, comm, gpu, ..
             }| { status!(ncclBroadcast(data + 8, data, 1, U8, 0, comm, gpu.a)) },
        );
        assert_eq!(other.read(0, 1), [10]);
        assert_eq!(download(other.gpu.b, other.data + 8, 1), [7]);
    });
}
