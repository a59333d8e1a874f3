use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use super::*;
use crate::scheduler::timeline::{self, Home, StreamTimeline};
use crate::types::error::Error;

/// A dependency as (stream, count, inherits).
type Plain = (usize, u64, u64);

type Bytes = (Range<usize>, Option<Stride>);

/// Joins are streams with keys from here on.
const FIRST_JOIN: usize = 1 << 30;

fn timeline(key: usize) -> Arc<StreamTimeline> {
    let home = Home::new(0, Weak::<()>::new(), drop);
    StreamTimeline::new(
        Arc::new(home),
        key as u64,
        timeline::Node::Stream(key),
        None,
    )
}

/// A map, the streams that use it, and the joins that it has asked for.
#[derive(Default)]
struct Bench {
    map: HazardMap,
    streams: HashMap<usize, (Arc<StreamTimeline>, u64)>,
    joins: Vec<Dependencies>,
    /// The dependencies of all operations and joins so far.
    dependencies: usize,
}

impl Bench {
    fn stream(&mut self, key: usize) -> &mut (Arc<StreamTimeline>, u64) {
        let new = || (timeline(key), 0);
        self.streams.entry(key).or_insert_with(new)
    }

    /// The dependencies of the next operation of a stream.
    fn admit(&mut self, key: usize, accesses: &[(Range<usize>, Access)]) -> Dependencies {
        let whole = |(range, access): &(Range<usize>, Access)| ((range.clone(), None), *access);
        self.admit_strided(key, &Vec::from_iter(accesses.iter().map(whole)))
    }

    fn admit_strided(&mut self, key: usize, accesses: &[(Bytes, Access)]) -> Dependencies {
        self.stream(key).1 += 1;
        let ((stream, count), mut dependencies) = (self.stream(key).clone(), Dependencies::new());
        let mut by = Newcomer {
            timeline: &stream,
            count,
            title: Default::default(),
            argument: 0,
            dependencies: &mut dependencies,
            join: &mut |dependencies| {
                self.dependencies += dependencies.len();
                let inherits = dependencies
                    .iter()
                    .any(|dependency| dependency.inherits > 0)
                    .into();
                self.joins.push(dependencies);
                Dependency::new(timeline(FIRST_JOIN + self.joins.len() - 1), 1, inherits)
            },
        };
        for (range, access) in accesses {
            self.map.access(range.clone(), *access, &mut by);
        }
        self.dependencies += dependencies.len();
        dependencies
    }

    /// The dependencies of one access, with joins taken apart.
    fn access(&mut self, key: usize, range: Range<usize>, access: Access) -> Vec<Plain> {
        let dependencies = self.admit(key, &[(range, access)]);
        Vec::from_iter(self.flatten(&dependencies))
    }

    fn flatten(&self, dependencies: &Dependencies) -> BTreeSet<Plain> {
        let plain =
            |dependency: &Dependency| match dependency.timeline.key().checked_sub(FIRST_JOIN) {
                None => BTreeSet::from([(
                    dependency.timeline.key(),
                    dependency.count,
                    dependency.inherits,
                )]),
                Some(join) => (self.flatten(&self.joins[join]).into_iter())
                    .map(|(key, count, inherits)| (key, count, inherits * dependency.inherits))
                    .collect(),
            };
        dependencies.iter().flat_map(plain).collect()
    }
}

/// The number of nodes, and the depth.
fn measure(node: &Node) -> (usize, usize) {
    match &node.below {
        Below::Leaf(_) | Below::Columns(_) => (1, 0),
        Below::Fork(fork) => {
            let [a, b] = fork.halves.each_ref().map(measure);
            (1 + a.0 + b.0, 1 + a.1.max(b.1))
        }
    }
}

#[test]
fn only_overlapping_accesses_that_are_not_both_reads_conflict() {
    let mut bench = Bench::default();
    assert_eq!(bench.access(0, 0..10, Access::Overwrite), []);
    assert_eq!(bench.access(1, 10..20, Access::Read), []);
    assert_eq!(bench.access(2, 9..15, Access::Read), [(0, 1, 1)]);
    assert_eq!(bench.access(0, 15..16, Access::ReadWrite), [(1, 1, 0)]);
    assert_eq!(
        bench.access(1, 9..10, Access::Overwrite),
        [(0, 1, 0), (2, 1, 0)]
    );
}

#[test]
fn a_failed_write_poisons_its_bytes_until_each_is_overwritten() {
    let mut bench = Bench::default();
    bench.access(0, 0..10, Access::Overwrite);
    bench.stream(0).0.fail(0, Error::invalid("skipped"));
    bench.stream(0).0.set_retired(1);
    assert_eq!(bench.access(1, 0..5, Access::Overwrite), []);
    bench.stream(1).0.set_retired(1);
    assert_eq!(bench.access(2, 0..5, Access::Read), []);
    assert_eq!(bench.access(2, 4..6, Access::Read), [(0, 1, 1)]);
}

#[test]
fn retired_accesses_do_not_pile_up() {
    let mut bench = Bench::default();
    bench.access(0, 0..10_000, Access::Read);
    for at in 1..10_000 {
        let accesses = [(0..10_000, Access::Read), (at..at + 1, Access::Overwrite)];
        bench.admit(at % 2, &accesses);
        let (stream, count) = bench.stream(at % 2);
        stream.set_retired(*count);
        assert!(measure(&bench.map.root).0 <= 400);
        assert!(bench.map.root.readers.len() <= 2 * SWEEP_FLOOR);
    }
}

#[test]
fn the_last_bytes_of_all_memory_can_be_told_apart() {
    let mut bench = Bench::default();
    bench.access(0, 1 << 40..(1 << 40) + 4, Access::Overwrite);
    bench.access(1, usize::MAX - 1..usize::MAX, Access::Overwrite);
    assert_eq!(
        bench.access(2, 0..usize::MAX - 1, Access::Read),
        [(0, 1, 1)]
    );
    assert_eq!(bench.access(3, 0..1, Access::Exclusive), [(2, 1, 0)]);
}

/// Nothing retires, so every conflict counts. Taken one by one they would be millions.
#[test]
fn dependencies_and_nodes_grow_with_the_accesses_not_with_their_conflicts() {
    const N: usize = 4000;
    type Step = fn(usize) -> (Range<usize>, Access);
    let slice: Step = |at| (3 * at..3 * at + 3, Access::Overwrite);
    let whole: Step = |_| (0..3 * N, Access::Read);
    let prefix: Step = |at| (0..3 * at + 3, Access::Read);
    let orders = [
        [slice, whole],
        [whole, slice],
        [slice, prefix],
        [prefix, slice],
    ];
    for (steps, streams) in orders.iter().flat_map(|o| [2, 16, 2 * N].map(|n| (o, n))) {
        for in_turns in [false, true] {
            let mut bench = Bench::default();
            for number in 0..2 * N {
                let step = match in_turns {
                    true => steps[number % 2](number / 2),
                    false => steps[number / N](number % N),
                };
                bench.admit(number % streams, &[step]);
            }
            let (dependencies, (nodes, depth)) = (bench.dependencies, measure(&bench.map.root));
            assert!(
                dependencies < 40 * 2 * N,
                "{dependencies} dependencies on {streams} streams"
            );
            assert!(nodes < 6 * N && depth < 40, "{nodes} nodes, {depth} deep");
        }
    }
}

/// The rows of `width` bytes that start at `start`.
fn strided(start: usize, width: usize, rows: usize, pitch: usize) -> Bytes {
    let end = start + (rows - 1) * pitch + width;
    (start..end, Some(Stride { width, pitch }))
}

fn offsets((range, stride): &Bytes) -> BTreeSet<usize> {
    let is_meant =
        |byte: &usize| stride.is_none_or(|it| (byte - range.start) % it.pitch < it.width);
    range.clone().filter(is_meant).collect()
}

#[test]
fn column_blocks_of_a_million_rows_take_few_nodes_and_do_not_wait_for_each_other() {
    let mut bench = Bench::default();
    for block in 0..16 {
        let columns = strided(64 * block, 64, 1_000_000, 1024);
        let waits = bench.admit_strided(block, &[(columns, Access::Overwrite)]);
        assert!(waits.is_empty());
    }
    let waits = bench.admit_strided(16, &[(strided(130, 8, 1_000_000, 1024), Access::Read)]);
    assert_eq!(Vec::from_iter(bench.flatten(&waits)), [(2, 1, 1)]);
    assert!(measure(&bench.map.root).0 < 300);
}

/// The plain way: each byte has its last writer, and every access is kept.
#[test]
fn dependencies_are_exactly_the_conflicts_of_random_accesses() {
    const KINDS: [Access; 3] = [Access::Read, Access::Overwrite, Access::ReadWrite];
    let mut joins = 0;
    for seed in 0..120 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut bench, streams, len) = (Bench::default(), rng.usize(2..40), rng.usize(1..200));
        let mut writers = vec![None; len];
        let mut history: Vec<(usize, u64, Bytes, Access)> = Vec::new();
        // For each operation, how many of each stream's have retired before it starts.
        let mut clocks: HashMap<(usize, u64), Vec<u64>> = HashMap::new();
        for _ in 0..300 {
            let key = rng.usize(..streams);
            let accesses = Vec::from_iter((0..rng.usize(1..3)).map(|_| {
                let (access, start) = (KINDS[rng.usize(..3)], rng.usize(..len));
                let is_wide = rng.u8(..) < if access == Access::Read { 128 } else { 8 };
                let most = if is_wide { len } else { len.min(start + 3) };
                let pitch = [2, 7, 7, 7, 12][rng.usize(..5)];
                match (len - start) / pitch {
                    rows @ 2.. if seed % 2 == 1 && rng.bool() => {
                        let (width, rows) = (rng.usize(1..pitch), rng.usize(2..=rows));
                        (strided(start, width, rows, pitch), access)
                    }
                    _ => ((start..rng.usize(start + 1..=most), None), access),
                }
            }));
            let dependencies = bench.admit_strided(key, &accesses);
            let (dependencies, count) = (bench.flatten(&dependencies), bench.stream(key).1);

            let (mut conflicts, mut sources) = (BTreeSet::new(), vec![0; streams]);
            // A read may hold up a write whose rows only interleave with its bytes.
            let mut allowed = BTreeSet::new();
            for (own, access) in &accesses {
                let bytes = offsets(own);
                for (other, number, (range, stride), kind) in &history {
                    let is_near = own.0.start.max(range.start) < own.0.end.min(range.end);
                    if !is_near || *access == Access::Read && *kind == Access::Read {
                        continue;
                    }
                    let is_theirs = |at: &usize| {
                        stride.is_none_or(|it| (at - range.start) % it.pitch < it.width)
                    };
                    if bytes.range(range.clone()).any(is_theirs) {
                        conflicts.insert((*other, *number));
                    } else if *kind == Access::Read {
                        allowed.insert((*other, *number));
                    }
                }
                for byte in bytes {
                    let writer = &mut writers[byte];
                    if let Some((other, number)) = writer.filter(|_| *access != Access::Overwrite) {
                        sources[other] = u64::max(sources[other], number);
                    }
                    if *access != Access::Read {
                        *writer = Some((key, count));
                    }
                }
            }
            history.extend(accesses.into_iter().map(|(r, kind)| (key, count, r, kind)));

            let previous = clocks.get(&(key, count - 1)).cloned();
            let (mut clock, mut inherited) =
                (previous.unwrap_or(vec![0; streams]), vec![0; streams]);
            for &(other, number, inherits) in &dependencies {
                assert!(
                    conflicts.contains(&(other, number)) || allowed.contains(&(other, number)),
                    "seed {seed}: a needless dependency"
                );
                let before = clock.iter_mut().zip(&clocks[&(other, number)]);
                before.for_each(|(own, theirs)| *own = u64::max(*own, *theirs));
                inherited[other] = inherited[other].max(inherits);
            }
            clock[key] = count;
            let is_ordered = |&(other, number): &(usize, u64)| clock[other] >= number;
            assert!(
                conflicts.iter().all(is_ordered),
                "seed {seed}: a missing dependency"
            );
            (inherited[key], sources[key]) = (0, 0);
            assert_eq!(
                inherited, sources,
                "seed {seed}: the wrong failures are inherited"
            );
            clocks.insert((key, count), clock);
        }
        joins += bench.joins.len();
    }
    assert!(joins > 100, "only {joins} joins were tried");
}
