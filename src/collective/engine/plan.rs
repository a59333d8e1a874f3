//! A call among ranks in one process, as copies and reductions.

use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::collective::arithmetic::Reduction;
use crate::collective::signature::{Kind, Shape};
use crate::collective::task::{Span, Task};
use crate::runtime::DeviceCore;
use crate::runtime::ops::{Bounce, PeerCopy};
use crate::threads::{self, spin};
use crate::types::error::Result;

/// A reduction passes through host memory in pieces of this size, which stay in a core's cache.
const PIECE: usize = 512 << 10;

/// A phase gets a thread for each so many bytes, which take longer to move than a thread to wake.
const BYTES_FOR_A_THREAD: usize = 256 << 10;

/// Fills `dst` with one source, or with the reduction of several.
struct Move {
    sources: Vec<Span>,
    dst: Span,
    reduction: Option<Reduction>,
}

/// What one rank does in one phase.
struct Share {
    device: Arc<DeviceCore>,
    moves: Vec<Move>,
}

/// The phases run one after another, and the shares of each side by side.
pub(super) struct Plan(Vec<Vec<Share>>);

impl Plan {
    pub(super) fn transfer(src: &Span, dst: &Span) -> Self {
        let (device, moves) = (dst.device().clone(), vec![copy(src.clone(), dst.clone())]);
        Self(vec![vec![Share { device, moves }]])
    }

    /// The plan for a collective, with each rank's task.
    ///
    /// Each rank reduces one slice, and fetches what it needs. So every rank gets the same bits, and no
    /// move reads what another of its phase writes, even in place.
    pub(super) fn collective(kind: Kind, shape: Shape, tasks: &[Arc<Task>]) -> Self {
        let ranks = tasks.len();
        let (input, output) = (
            |rank: usize| &tasks[rank].inputs[0],
            |rank: usize| &tasks[rank].outputs[0],
        );
        let part = |span: &Span, rank: usize| span.part(rank * shape.bytes(), shape.bytes());
        let slice = |span: &Span, rank: usize| {
            let [start, end] = [rank, rank + 1].map(|it| {
                (shape.count as u128 * it as u128 / ranks as u128) as usize * shape.data.bytes()
            });
            span.part(start, end - start)
        };
        let reduce = |piece: &dyn Fn(&Span) -> Span, dst| {
            let sources = Vec::from_iter((0..ranks).map(|rank| piece(input(rank))));
            let reduction = kind.operator().map(|operator| Reduction {
                data: shape.data,
                operator,
                ranks,
            });
            vec![Move {
                sources,
                dst,
                reduction,
            }]
        };
        let phase = |moves: &dyn Fn(usize) -> Vec<Move>| {
            let share = |rank: usize| {
                let own = tasks[rank].inputs.iter().chain(&tasks[rank].outputs).next();
                let device = own.expect("each rank reads or writes").device().clone();
                Share {
                    device,
                    moves: moves(rank),
                }
            };
            Vec::from_iter((0..ranks).map(share))
        };
        let from_each = |copy: &dyn Fn(usize, usize) -> Move| {
            phase(&|rank| (0..ranks).map(|peer| copy(rank, peer)).collect())
        };
        Self(match kind {
            Kind::Join | Kind::Barrier => Vec::new(),
            Kind::AllReduce(_) => vec![
                phase(&|rank| reduce(&|it| slice(it, rank), slice(output(rank), rank))),
                from_each(&|rank, peer| copy(slice(output(peer), peer), slice(output(rank), peer))),
            ],
            Kind::Reduce(_, root) => vec![phase(&|rank| {
                reduce(&|it| slice(it, rank), slice(output(root), rank))
            })],
            Kind::ReduceScatter(_) => vec![phase(&|rank| {
                reduce(&|it| part(it, rank), output(rank).clone())
            })],
            Kind::AllGather => vec![from_each(&|rank, peer| {
                copy(input(peer).clone(), part(output(rank), peer))
            })],
            Kind::AllToAll => vec![from_each(&|rank, peer| {
                copy(part(input(peer), rank), part(output(rank), peer))
            })],
            Kind::Broadcast(root) => vec![phase(&|rank| {
                vec![copy(input(root).clone(), output(rank).clone())]
            })],
        })
    }

    /// How long it takes on a Mock, where each rank moves one thing at a time.
    pub(super) fn virtual_time(&self) -> Duration {
        let of_share = |Share { device, moves }: &Share| {
            let time = |span: &Span| {
                (device.backend).virtual_copy_time(&*span.device().backend, span.region.len)
            };
            let of_move = |it: &Move| {
                let is_away = !Arc::ptr_eq(it.dst.device(), device);
                it.sources
                    .iter()
                    .chain(is_away.then_some(&it.dst))
                    .map(time)
                    .sum::<Duration>()
            };
            moves
                .iter()
                .filter(|it| !it.is_idle())
                .map(of_move)
                .sum::<Duration>()
        };
        let of_phase = |shares: &Vec<Share>| shares.iter().map(of_share).max();
        self.0.iter().filter_map(of_phase).sum()
    }

    /// Makes the moves, on several threads if it `may_share` and that pays. Blocks. An error blames the
    /// place of its share.
    ///
    /// # Safety
    /// Nothing else writes what it reads, or touches what it writes, until it returns.
    pub(super) unsafe fn run(&self, may_share: bool) -> Result<()> {
        for shares in &self.0 {
            let (next, trouble) = (AtomicUsize::new(0), OnceLock::new());
            let work = || {
                while let index = next.fetch_add(1, Relaxed)
                    && let Some(share) = shares.get(index)
                {
                    // SAFETY: the caller's promise; and the moves of one phase do not conflict.
                    let moved = share
                        .moves
                        .iter()
                        .try_for_each(|it| unsafe { it.run(&share.device) });
                    let _ = moved.map_err(|error| trouble.set(error.blaming(Some(index))));
                }
            };
            let bytes: usize = (shares.iter().flat_map(|share| &share.moves))
                .map(|it| it.dst.region.len * it.sources.len())
                .sum();
            let helpers = (bytes / BYTES_FOR_A_THREAD).min(shares.len().min(spin::cores()) - 1);
            threads::share(if may_share { helpers } else { 0 }, &work);
            trouble.into_inner().map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

fn copy(src: Span, dst: Span) -> Move {
    let (sources, reduction) = (vec![src], None);
    Move {
        sources,
        dst,
        reduction,
    }
}

impl Move {
    fn is_idle(&self) -> bool {
        self.dst.region.len == 0 || self.reduction.is_none() && self.sources[0].is(&self.dst)
    }

    /// # Safety
    /// As for [`Plan::run`].
    unsafe fn run(&self, device: &DeviceCore) -> Result<()> {
        if self.is_idle() {
            return Ok(());
        }
        let Some(reduction) = self.reduction else {
            let [src, dst] = [&self.sources[0], &self.dst]
                .map(|span| (span.storage.clone(), span.region.into()));
            // SAFETY: the caller's promise; and the API has checked the lengths.
            return unsafe { PeerCopy { src, dst }.run() };
        };
        let len = self.dst.region.len;
        let bounce = || Bounce::new(len.min(PIECE), [device, self.dst.device()]);
        let (mut total, mut input) = (bounce()?, bounce()?);
        for start in (0..len).step_by(PIECE) {
            let dst = self.dst.region.part(start, PIECE);
            // SAFETY: the caller's promise. Each bounce has room for the piece, and is seen as a slice
            // only after a fetch has filled it. All sources are read before the destination is written.
            unsafe {
                let bytes =
                    |bounce: &mut Bounce| slice::from_raw_parts_mut(bounce.start(), dst.len);
                for (index, source) in self.sources.iter().enumerate() {
                    let into = if index == 0 { &mut total } else { &mut input };
                    into.fetch(source.device(), source.region.part(start, PIECE))?;
                    reduction.prepare(bytes(into));
                    if index > 0 {
                        reduction.fold(bytes(&mut total), bytes(&mut input));
                    }
                }
                reduction.finish(bytes(&mut total));
                total.store(self.dst.device(), dst)?;
            }
        }
        Ok(())
    }
}
