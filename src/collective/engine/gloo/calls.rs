//! A task as calls of Gloo's, on host memory.

use std::slice;

use super::shim::{Bytes, Session, Transfer};
use crate::collective::arithmetic::Reduction;
use crate::collective::engine::seat::Seat;
use crate::collective::signature::{Kind, Shape, Signature};
use crate::collective::task::{Span, Task};
use crate::runtime::DeviceCore;
use crate::runtime::ops::Bounce;
use crate::types::error::Result;

/// A buffer as Gloo sees it: its own memory if that is the host's, and else a copy.
struct OnHost {
    bytes: Bytes,
    bounce: Option<Bounce>,
}

impl OnHost {
    fn scratch(device: &DeviceCore, len: usize) -> Result<Self> {
        let mut bounce = Bounce::new(len, [device; 2])?;
        let (start, bounce) = (bounce.start(), Some(bounce));
        Ok(Self {
            bytes: Bytes { start, len },
            bounce,
        })
    }

    /// Room for what goes to `span`.
    fn output(span: &Span) -> Result<Self> {
        let (start, len) = (span.region.address() as *mut u8, span.region.len);
        match span.device().backend.is_host_memory() && len > 0 {
            true => Ok(Self {
                bytes: Bytes { start, len },
                bounce: None,
            }),
            false => Self::scratch(span.device(), len),
        }
    }

    /// The contents of `span`.
    ///
    /// # Safety
    /// Nothing writes `span` while the result lives.
    unsafe fn input(span: &Span) -> Result<Self> {
        let mut input = Self::output(span)?;
        if let Some(bounce) = input.bounce.as_mut().filter(|_| span.region.len > 0) {
            // SAFETY: the caller's promise; and the bounce is as long as the span.
            unsafe { bounce.fetch(span.device(), span.region) }?;
        }
        Ok(input)
    }

    /// Makes what has been written the contents of `span`, for which it was made.
    ///
    /// # Safety
    /// All its bytes have been written, and nothing else touches `span`.
    unsafe fn deliver(&mut self, span: &Span) -> Result<()> {
        let bounce = self.bounce.as_mut().filter(|_| span.region.len > 0);
        // SAFETY: the caller's promise.
        bounce.map_or(Ok(()), |bounce| unsafe {
            bounce.store(span.device(), span.region)
        })
    }
}

impl Bytes {
    /// The part at `index`, among parts of `len` bytes.
    fn part(self, index: usize, len: usize) -> Self {
        let start = self.start.wrapping_add(index * len);
        Self { start, len }
    }

    /// # Safety
    /// Both are valid and of one length.
    unsafe fn copy_to(self, other: Self) {
        if self.start != other.start {
            // SAFETY: the caller's promise.
            unsafe { self.start.copy_to(other.start, self.len) };
        }
    }

    /// # Safety
    /// They are initialised, and nothing else touches them while the slice is in use.
    unsafe fn as_slice<'a>(self) -> &'a mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

/// Runs `task`. Blocks.
///
/// # Safety
/// As for the methods of [`Session`], which is connected. The task has its memory to itself.
pub(super) unsafe fn run(
    session: &Session,
    task: &Task,
    (seat, device): (&Seat, &DeviceCore),
) -> Result<()> {
    // SAFETY: the caller's promise. Each kind of call writes all its outputs.
    unsafe {
        let inputs = task.inputs.iter().map(|span| OnHost::input(span));
        let inputs = inputs.collect::<Result<smallvec::SmallVec<[_; 1]>>>()?;
        let mut outputs = task
            .outputs
            .iter()
            .map(OnHost::output)
            .collect::<Result<smallvec::SmallVec<[_; 1]>>>()?;
        match task.signature {
            Signature::Collective(Kind::Join | Kind::Barrier, _) => session.barrier()?,
            Signature::Collective(_, Shape { count: 0, .. }) => {}
            Signature::Collective(kind, shape) => {
                let buffers = [inputs.first(), outputs.first()].map(|it| it.map(|it| it.bytes));
                collective(session, (kind, shape), buffers, (seat, device))?;
            }
            Signature::Transfers(_) => {
                let transfer = |is_send| {
                    move |((peer, _), on_host): ((usize, _), &OnHost)| Transfer {
                        bytes: on_host.bytes,
                        peer: peer as _,
                        is_send,
                    }
                };
                let sends = task.sends().zip(&inputs).map(transfer(true));
                let receives = task.receives().zip(&outputs).map(transfer(false));
                let (own, others): (Vec<_>, Vec<_>) = sends
                    .chain(receives)
                    .partition(|it| it.peer as usize == seat.rank);
                let (sent, received) = own.split_at(own.len() / 2);
                (sent.iter().zip(received)).for_each(|(src, dst)| src.bytes.copy_to(dst.bytes));
                session.exchange(&others)?;
            }
        }
        (outputs.iter_mut().zip(&task.outputs)).try_for_each(|(output, span)| output.deliver(span))
    }
}

/// Runs a collective that has some elements, from this rank's input to its output.
///
/// # Safety
/// As for [`run`]. The buffers have the lengths that the kind implies, and overlap only as in place.
unsafe fn collective(
    session: &Session,
    (kind, shape): (Kind, Shape),
    [input, output]: [Option<Bytes>; 2],
    (seat, device): (&Seat, &DeviceCore),
) -> Result<()> {
    let (len, ranks) = (shape.bytes(), seat.size);
    let reduction = |operator| Reduction {
        data: shape.data,
        operator,
        ranks,
    };
    // SAFETY: the caller's promise. Bytes are seen as a slice only once they have been filled, and
    // while Gloo does not have them.
    unsafe {
        match (kind, input, output) {
            (Kind::AllReduce(operator), Some(mut input), Some(output)) => {
                let reduction = reduction(operator);
                if reduction.needs_preparing() {
                    input.copy_to(output);
                    reduction.prepare(output.as_slice());
                    input = output;
                }
                session.all_reduce(input, output, &reduction)?;
                reduction.finish(output.as_slice());
            }
            (Kind::Reduce(operator, root), Some(input), output) => {
                let scratch = OnHost::scratch(device, output.map_or(len, |_| 0))?;
                let (reduction, data) = (reduction(operator), output.unwrap_or(scratch.bytes));
                input.copy_to(data);
                reduction.prepare(data.as_slice());
                session.reduce(data, root, &reduction)?;
                output.inspect(|output| reduction.finish(output.as_slice()));
            }
            // Each rank gets its part from every other, which is as little as any algorithm sends.
            (Kind::ReduceScatter(operator), Some(input), Some(output)) => {
                let (reduction, parts) = (reduction(operator), OnHost::scratch(device, input.len)?);
                session.all_to_all(input, parts.bytes)?;
                reduction.prepare(parts.bytes.as_slice());
                parts.bytes.part(0, len).copy_to(output);
                (1..ranks).for_each(|rank| {
                    reduction.fold(output.as_slice(), parts.bytes.part(rank, len).as_slice())
                });
                reduction.finish(output.as_slice());
            }
            (Kind::AllGather, Some(input), Some(output)) => {
                input.copy_to(output.part(seat.rank, len));
                session.all_gather(output)?;
            }
            (Kind::Broadcast(root), input, Some(output)) => {
                input.inspect(|input| input.copy_to(output));
                session.broadcast(output, root)?;
            }
            (Kind::AllToAll, Some(input), Some(output)) => session.all_to_all(input, output)?,
            _ => unreachable!("the API gives each kind of call its buffers"),
        }
    }
    Ok(())
}
