//! A communicator's calls, and the checks of their arguments.

use std::sync::Arc;

use super::Communicator;
use super::reduction::{ReduceOp, Reducible};
use super::transfer::Transfer;
use crate::api::memory::buffer::{Buffer, Element, RawBuffer};
use crate::api::stream::Stream;
use crate::api::stream::completion::Completion;
use crate::collective::{DataType, Direction, Kind, MAX_RANKS, Shape, Signature, Span, Task};
use crate::types::error::{Error, Result};

/// An exchange has room for two sends and two receives with each rank of the largest communicator.
const MAX_TRANSFERS: usize = 4 * MAX_RANKS;

impl Communicator {
    /// Combines every rank's `src`, element by element, into every rank's `dst`. They have one length,
    /// and may be the same buffer.
    ///
    /// ```
    /// # use stream_executor::{Communicator, Platform, ReduceOp, Transfer};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// # let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
    /// # futures::future::try_join_all(ranks.iter().map(async |communicator| {
    /// # let (stream, rank) = (communicator.device().stream(), communicator.rank());
    /// let x = stream.alloc_from([[1, 7], [5, 3]][rank]).await?;
    /// communicator.all_reduce(&stream, &x, &x, ReduceOp::Max)?;
    /// assert_eq!(stream.download(&x)?.await?, [5, 7]);
    /// # Ok::<_, stream_executor::Error>(()) })).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    pub fn all_reduce<T: Reducible>(
        &self,
        stream: &Stream,
        src: &Buffer<T>,
        dst: &Buffer<T>,
        op: ReduceOp,
    ) -> Result<Completion<()>> {
        self.collective(stream, Kind::AllReduce(op.operator()), src, dst)
    }

    /// Like [`all_reduce`](Self::all_reduce), but only the rank `root` gets the result. On the others,
    /// `dst` is ignored.
    ///
    /// ```
    /// # use stream_executor::{Communicator, Platform, ReduceOp, Transfer};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// # let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
    /// # futures::future::try_join_all(ranks.iter().map(async |communicator| {
    /// # let (stream, rank) = (communicator.device().stream(), communicator.rank());
    /// let x = stream.alloc_from([[1, 7], [5, 3]][rank]).await?;
    /// communicator.reduce(&stream, &x, &x, ReduceOp::Sum, 1)?;
    /// assert_eq!(stream.download(&x)?.await?, [[1, 7], [6, 10]][rank]);
    /// # Ok::<_, stream_executor::Error>(()) })).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    pub fn reduce<T: Reducible>(
        &self,
        stream: &Stream,
        src: &Buffer<T>,
        dst: &Buffer<T>,
        op: ReduceOp,
        root: usize,
    ) -> Result<Completion<()>> {
        self.collective(stream, Kind::Reduce(op.operator(), root), src, dst)
    }

    /// Fills every rank's `dst` with all the ranks' `src`, in their order. `src` may be this rank's own
    /// part of `dst`.
    ///
    /// ```
    /// # use stream_executor::{Communicator, Platform, ReduceOp, Transfer};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// # let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
    /// # futures::future::try_join_all(ranks.iter().map(async |communicator| {
    /// # let (stream, rank) = (communicator.device().stream(), communicator.rank());
    /// let (own, all) = (stream.alloc_from([rank as u8; 2]).await?, stream.alloc(4).await?);
    /// communicator.all_gather(&stream, &own, &all)?;
    /// assert_eq!(stream.download(&all)?.await?, [0, 0, 1, 1]);
    /// # Ok::<_, stream_executor::Error>(()) })).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    pub fn all_gather<T: Element>(
        &self,
        stream: &Stream,
        src: &Buffer<T>,
        dst: &Buffer<T>,
    ) -> Result<Completion<()>> {
        self.collective(stream, Kind::AllGather, src, dst)
    }

    /// Combines every rank's `src`, which has a part for each rank, and gives each its part of the result
    /// in `dst`. `dst` may be this rank's own part of `src`.
    ///
    /// ```
    /// # use stream_executor::{Communicator, Platform, ReduceOp, Transfer};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// # let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
    /// # futures::future::try_join_all(ranks.iter().map(async |communicator| {
    /// # let (stream, rank) = (communicator.device().stream(), communicator.rank());
    /// let (all, own) = (stream.alloc_from([[1.0f32, 7.0], [5.0, 3.0]][rank]).await?, stream.alloc(1).await?);
    /// communicator.reduce_scatter(&stream, &all, &own, ReduceOp::Average)?;
    /// assert_eq!(stream.download(&own)?.await?, [[3.0], [5.0]][rank]);
    /// # Ok::<_, stream_executor::Error>(()) })).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    pub fn reduce_scatter<T: Reducible>(
        &self,
        stream: &Stream,
        src: &Buffer<T>,
        dst: &Buffer<T>,
        op: ReduceOp,
    ) -> Result<Completion<()>> {
        self.collective(stream, Kind::ReduceScatter(op.operator()), src, dst)
    }

    /// Copies the `src` of the rank `root` to every rank's `dst`. They may be the same buffer. On the other
    /// ranks, `src` is ignored.
    ///
    /// ```
    /// # use stream_executor::{Communicator, Platform, ReduceOp, Transfer};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// # let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
    /// # futures::future::try_join_all(ranks.iter().map(async |communicator| {
    /// # let (stream, rank) = (communicator.device().stream(), communicator.rank());
    /// let x = stream.alloc_from([[1, 7], [5, 3]][rank]).await?;
    /// communicator.broadcast(&stream, &x, &x, 0)?;
    /// assert_eq!(stream.download(&x)?.await?, [1, 7]);
    /// # Ok::<_, stream_executor::Error>(()) })).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    pub fn broadcast<T: Element>(
        &self,
        stream: &Stream,
        src: &Buffer<T>,
        dst: &Buffer<T>,
        root: usize,
    ) -> Result<Completion<()>> {
        self.collective(stream, Kind::Broadcast(root), src, dst)
    }

    /// Sends part `n` of `src` to rank `n`, and fills part `n` of `dst` from rank `n`. They have one length,
    /// and must not overlap.
    ///
    /// ```
    /// # use stream_executor::{Communicator, Platform, ReduceOp, Transfer};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// # let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
    /// # futures::future::try_join_all(ranks.iter().map(async |communicator| {
    /// # let (stream, rank) = (communicator.device().stream(), communicator.rank());
    /// let (src, dst) = (stream.alloc_from([[1, 7], [5, 3]][rank]).await?, stream.alloc(2).await?);
    /// communicator.all_to_all(&stream, &src, &dst)?;
    /// assert_eq!(stream.download(&dst)?.await?, [[1, 5], [7, 3]][rank]);
    /// # Ok::<_, stream_executor::Error>(()) })).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    pub fn all_to_all<T: Element>(
        &self,
        stream: &Stream,
        src: &Buffer<T>,
        dst: &Buffer<T>,
    ) -> Result<Completion<()>> {
        self.collective(stream, Kind::AllToAll, src, dst)
    }

    /// Holds `stream` until the stream of every rank has come to its own barrier.
    ///
    /// ```
    /// # use stream_executor::{Communicator, Platform, ReduceOp, Transfer};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// # let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
    /// # futures::future::try_join_all(ranks.iter().map(async |communicator| {
    /// # let (stream, rank) = (communicator.device().stream(), communicator.rank());
    /// communicator.barrier(&stream)?.await?;
    /// # Ok::<_, stream_executor::Error>(()) })).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    pub fn barrier(&self, stream: &Stream) -> Result<Completion<()>> {
        self.enqueue(
            stream,
            Task::bare(Signature::Collective(Kind::Barrier, Shape::NONE)),
            |_| Ok(()),
        )
    }

    /// Sends `src` to the rank `to`, which must [receive](Self::recv) it. This rank's later calls wait until
    /// then, so two ranks that send to each other need an [`exchange`](Self::exchange).
    ///
    /// ```
    /// # use stream_executor::{Communicator, Platform, ReduceOp, Transfer};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// # let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
    /// # futures::future::try_join_all(ranks.iter().map(async |communicator| {
    /// # let (stream, rank) = (communicator.device().stream(), communicator.rank());
    /// let x = stream.alloc_from([[1, 7], [5, 3]][rank]).await?;
    /// match rank {
    ///     0 => communicator.send(&stream, &x, 1)?,
    ///     _ => communicator.recv(&stream, &x, 0)?,
    /// };
    /// assert_eq!(stream.download(&x)?.await?, [1, 7]);
    /// # Ok::<_, stream_executor::Error>(()) })).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    pub fn send<T: Element>(
        &self,
        stream: &Stream,
        src: &Buffer<T>,
        to: usize,
    ) -> Result<Completion<()>> {
        self.exchange(stream, &[Transfer::send(src, to)])
    }

    /// Fills `dst` with what the rank `from` [sends](Self::send), which must have the same type and length.
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    #[doc(alias = "receive")]
    pub fn recv<T: Element>(
        &self,
        stream: &Stream,
        dst: &Buffer<T>,
        from: usize,
    ) -> Result<Completion<()>> {
        self.exchange(stream, &[Transfer::recv(dst, from)])
    }

    /// Makes up to 4,096 sends and receives side by side, as one operation. It begins once every peer has
    /// made its matching calls, alone or in an exchange. If this sends to a peer and also receives from it,
    /// a peer that makes separate calls must take turns between the two.
    ///
    /// What one rank sends to another is received in that order. A send to this rank itself needs its
    /// receive in the same exchange. What is received must not overlap any other transfer.
    ///
    /// ```
    /// # use stream_executor::{Communicator, Platform, ReduceOp, Transfer};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// # let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
    /// # futures::future::try_join_all(ranks.iter().map(async |communicator| {
    /// # let (stream, rank) = (communicator.device().stream(), communicator.rank());
    /// let size = communicator.size();
    /// let (own, left) = (stream.alloc_from([rank as u32]).await?, stream.alloc::<u32>(1).await?);
    /// let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    /// communicator.exchange(&stream, &[Transfer::send(&own, next), Transfer::recv(&left, previous)])?;
    /// assert_eq!(stream.download(&left)?.await?, [previous as u32]);
    /// # Ok::<_, stream_executor::Error>(()) })).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any call](Self#errors).
    #[doc(alias = "group", alias = "batch_isend_irecv")]
    pub fn exchange(&self, stream: &Stream, transfers: &[Transfer]) -> Result<Completion<()>> {
        let going = |direction| {
            transfers
                .iter()
                .filter(move |it| it.shape.direction == direction)
        };
        let spans = |direction| {
            going(direction)
                .map(|it| Span::of(it.buffer.place()))
                .collect()
        };
        let task = Task {
            signature: Signature::Transfers(transfers.iter().map(|it| it.shape).collect()),
            inputs: spans(Direction::Send),
            outputs: spans(Direction::Receive),
        };
        self.enqueue(stream, task, |_| {
            if transfers.len() > MAX_TRANSFERS {
                let count = transfers.len();
                return Err(Error::invalid(format!("{count} transfers are over the limit of {MAX_TRANSFERS}")));
            }
            for transfer in transfers {
                self.check_rank("peer", transfer.shape.peer)?;
                transfer.buffer.check_on(&self.device.core)?;
            }
            let own = |direction| going(direction).filter(|it| it.shape.peer == self.rank()).map(|it| it.shape.shape);
            if !own(Direction::Send).eq(own(Direction::Receive)) {
                let message = "a send to this rank itself needs a receive of the same type and length in one `exchange`";
                return Err(Error::invalid(message));
            }
            check_overlaps(transfers)
        })
    }

    fn collective<T: Element>(
        &self,
        stream: &Stream,
        kind: Kind,
        src: &Buffer<T>,
        dst: &Buffer<T>,
    ) -> Result<Completion<()>> {
        let is_root = kind.root() == Some(self.rank());
        let src = Some(src).filter(|_| is_root || !matches!(kind, Kind::Broadcast(_)));
        let dst = Some(dst).filter(|_| is_root || !matches!(kind, Kind::Reduce(..)));
        // How many parts each of the two has.
        let parts = match kind {
            Kind::AllGather => [1, self.size()],
            Kind::ReduceScatter(_) => [self.size(), 1],
            Kind::AllToAll => [self.size(); 2],
            Kind::Join
            | Kind::Barrier
            | Kind::AllReduce(_)
            | Kind::Reduce(..)
            | Kind::Broadcast(_) => [1, 1],
        };
        let count = src
            .map(|src| src.len() / parts[0])
            .or(dst.map(Buffer::len))
            .unwrap_or_default();
        let spans =
            |buffer: Option<&Buffer<T>>| buffer.iter().map(|it| Span::of(it.raw.place())).collect();
        let task = Task {
            signature: Signature::Collective(
                kind,
                Shape {
                    data: DataType::of::<T>(),
                    count,
                },
            ),
            inputs: spans(src),
            outputs: spans(dst),
        };
        self.enqueue(stream, task, |signature| {
            kind.root()
                .map_or(Ok(()), |root| self.check_rank("root", root))?;
            src.iter()
                .chain(&dst)
                .try_for_each(|it| it.raw.check_on(&self.device.core))?;
            if let (Some(src), Some(dst)) = (src, dst) {
                check_lengths([src.len(), dst.len()], parts)?;
                self.check_in_place(kind, &src.raw, &dst.raw)?;
            }
            self.rank.check(signature)
        })
    }

    fn check_rank(&self, role: &str, rank: usize) -> Result<()> {
        match self.size() {
            size if rank < size => Ok(()),
            size => Err(Error::invalid(format!(
                "the {role} is rank {rank}, but there are only {size}"
            ))),
        }
    }

    /// Fails if the two buffers overlap in any other way than that of a call in place.
    fn check_in_place(&self, kind: Kind, src: &RawBuffer, dst: &RawBuffer) -> Result<()> {
        let is_own_part = |part: &RawBuffer, whole: &RawBuffer| {
            part.region.offset == whole.region.offset + self.rank() * part.region.len
        };
        let (is_in_place, rule) = match kind {
            Kind::AllToAll => (false, "which they must not"),
            Kind::AllGather => (
                is_own_part(src, dst),
                "but the source is not this rank's part of the destination",
            ),
            Kind::ReduceScatter(_) => (
                is_own_part(dst, src),
                "but the destination is not this rank's part of the source",
            ),
            Kind::Join
            | Kind::Barrier
            | Kind::AllReduce(_)
            | Kind::Reduce(..)
            | Kind::Broadcast(_) => (src.region == dst.region, "but are not the same elements"),
        };
        match is_in_place || !src.overlaps(dst) {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "the source and the destination overlap, {rule}"
            ))),
        }
    }

    /// Queues `task`, unless it fails the `check` of its arguments.
    fn enqueue(
        &self,
        stream: &Stream,
        task: Task,
        check: impl FnOnce(&Signature) -> Result<()>,
    ) -> Result<Completion<()>> {
        let name = task.signature.name();
        if !Arc::ptr_eq(stream.0.device(), &self.device.core) {
            let (rank, device) = (self.rank(), self.device.core.name_beside(stream.0.device()));
            return Err(stream.refuse(
                name,
                Error::invalid(format!("rank {rank} needs a stream of {device}")),
            ));
        }
        check(&task.signature).map_err(|error| stream.refuse(name, error))?;
        let queued = self.rank.enqueue(&stream.0, task, self.timeout);
        stream.note_queued();
        queued
            .map(Completion)
            .map_err(|refusal| stream.explain(name, refusal))
    }
}

/// Fails unless a source and a destination of these lengths have so many `parts`, all alike.
fn check_lengths([src, dst]: [usize; 2], parts: [usize; 2]) -> Result<()> {
    if !src.is_multiple_of(parts[0]) {
        return Err(Error::invalid(format!(
            "the source has {src} elements, which do not divide among {} ranks",
            parts[0]
        )));
    }
    match (src / parts[0]) as u128 * parts[1] as u128 {
        needed if needed == dst as u128 => Ok(()),
        needed => Err(Error::invalid(format!(
            "the source has {src} elements, so the destination needs {needed}, but it has {dst}"
        ))),
    }
}

/// Fails if a buffer that is received overlaps that of any other transfer.
fn check_overlaps(transfers: &[Transfer]) -> Result<()> {
    let mut sorted = Vec::from_iter(transfers.iter().filter(|it| it.buffer.region.len > 0));
    sorted.sort_by_key(|it| {
        (
            Arc::as_ptr(it.buffer.place().storage),
            it.buffer.region.offset,
        )
    });
    // Of the sends so far and of the receives, the one that reaches furthest.
    let mut furthest: [Option<&Transfer>; 2] = [None; 2];
    for transfer in sorted {
        let own = usize::from(transfer.shape.direction == Direction::Receive);
        let mut rivals = furthest[1 - own..].iter().flatten();
        if let Some(rival) = rivals.find(|it| it.buffer.overlaps(&transfer.buffer)) {
            return Err(Error::invalid(format!(
                "the {} overlaps the {}",
                transfer.shape, rival.shape
            )));
        }
        let end = |it: &Transfer| it.buffer.region.range().end;
        let outlasts =
            |it: &&Transfer| it.buffer.overlaps(&transfer.buffer) && end(it) > end(transfer);
        furthest[own] = furthest[own].filter(outlasts).or(Some(transfer));
    }
    Ok(())
}
