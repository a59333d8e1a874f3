//! Copies and fills.

use std::sync::{Arc, OnceLock};

use cuda_sim::code::Code;

use super::device::MAX_PITCH;
use crate::call::{Outcome, Sim, call};
use crate::ffi::{In, Out};
use crate::graph::Task;
use crate::memory::Kind;
use crate::state::{Handle, State};
use crate::timing::timed;
use crate::violation::{require, violation};
use crate::work::{Copy, Fill, Origin, Work};

impl Sim {
    /// The place of a transfer in its stream, or `None` if it is empty, or has been captured as `node`.
    fn begin(
        &mut self,
        (stream, what): (Handle, &str),
        len: usize,
        node: impl FnOnce() -> Task,
    ) -> Result<Option<Origin>, Code> {
        let index = self.stream_with_room(stream)?;
        match (self.is_capturing(index)?, len) {
            (_, 0) => Ok(None),
            (true, _) => self.capture(index, node()).map(|()| None),
            (false, _) => Ok(Some(self.next_origin(index, what))),
        }
    }

    fn fill_2d(
        &mut self,
        to: u64,
        pitch: usize,
        pattern: &[u8],
        width: usize,
        rows: usize,
        stream: Handle,
    ) -> Outcome {
        let fill = || checked_fill(to, pitch, pattern, width, rows);
        let Some(origin) =
            self.begin((stream, "a fill"), width.min(rows), || Task::Fill(fill()))?
        else {
            return Ok(());
        };
        let fill = fill();
        self.claim_reachable(&origin, to, fill.span());
        self.submit(origin, Work::Fill(fill));
        Ok(())
    }
}

fn no_node() -> Task {
    violation!("only the capture of a copy within a device's memory is simulated")
}

/// A fill of `rows` rows of `width` elements, of which it has some.
pub(super) fn checked_fill(
    to: u64,
    pitch: usize,
    pattern: &[u8],
    width: usize,
    rows: usize,
) -> Fill {
    let size = pattern.len();
    let row_len = width.saturating_mul(size);
    require!(
        to.is_multiple_of(size as u64) && pitch.is_multiple_of(size),
        "the fill is misaligned: the address {to:#x} and the pitch {pitch} must be multiples of {size}"
    );
    require!(
        rows == 1 || (row_len..=MAX_PITCH).contains(&pitch),
        "a pitch of {pitch} is not between the row's {row_len} bytes and {MAX_PITCH}"
    );
    Fill {
        to,
        pattern: pattern.to_vec(),
        row_len,
        rows,
        pitch,
    }
}

impl State {
    /// Notes that a transfer will use these bytes of device memory, and gives their owner.
    fn claim(&mut self, origin: &Origin, address: u64, len: usize) -> usize {
        let (block, _) = self.memory.locate(address, len, &origin.label);
        require!(
            block.kind != Kind::Pinned,
            "{address:#x} is host memory, not device memory"
        );
        block.uses.include(origin.tick);
        block.device
    }

    pub(crate) fn claim_reachable(&mut self, origin: &Origin, address: u64, len: usize) {
        self.claim(origin, address, len);
        self.require_reachable(origin, address, len);
    }

    /// Notes that a copy will use these host bytes if they are pinned, and says whether they are. The
    /// host must not change them meanwhile if they `are_all_used`.
    pub(super) fn claim_host(
        &mut self,
        origin: &Origin,
        address: u64,
        len: usize,
        are_all_used: bool,
    ) -> bool {
        if !self.memory.is_known(address) {
            return false;
        }
        let (block, _) = self.memory.locate(address, len, &origin.label);
        require!(
            block.kind == Kind::Pinned,
            "{address:#x} is device memory, not host memory"
        );
        block.uses.include(origin.tick);
        if are_all_used {
            self.memory.watch(address, len, origin.tick, &origin.label);
        }
        true
    }

    fn submit_device_copy(&mut self, origin: Origin, to: u64, from: u64, len: usize) {
        require!(
            to.abs_diff(from) >= len as u64,
            "the source and the destination overlap"
        );
        self.submit(origin, Work::Copy { to, from, len });
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: In<u8>, len: usize, stream: Handle) -> Code {
    timed!(upload(to, from.address(), len, stream));
    call(c"cuMemcpyHtoDAsync", |sim| {
        let Some(origin) = sim.begin((stream, "an upload"), len, no_node)? else {
            return Ok(());
        };
        sim.claim_reachable(&origin, to, len);
        if sim.claim_host(&origin, from.address(), len, true) {
            sim.submit(
                origin,
                Work::Copy {
                    to,
                    from: from.address(),
                    len,
                },
            );
            return Ok(());
        }
        // A pageable copy may block behind its stream, yet a program may not count on that.
        let (device, clock) = (origin.device, origin.clock.clone());
        sim.submit(
            origin,
            Work::Upload {
                to,
                bytes: from.to_vec(len),
            },
        );
        sim.wait(device, &clock, None)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoHAsync_v2(to: Out<u8>, from: u64, len: usize, stream: Handle) -> Code {
    timed!(download(to.address(), from, len, stream));
    call(c"cuMemcpyDtoHAsync", |sim| {
        let Some(origin) = sim.begin((stream, "a download"), len, no_node)? else {
            return Ok(());
        };
        sim.claim_reachable(&origin, from, len);
        if sim.claim_host(&origin, to.address(), len, true) {
            sim.submit(
                origin,
                Work::Copy {
                    to: to.address(),
                    from,
                    len,
                },
            );
            return Ok(());
        }
        let (device, clock) = (origin.device, origin.clock.clone());
        let bytes = Arc::new(OnceLock::new());
        sim.submit(
            origin,
            Work::Download {
                from,
                len,
                bytes: bytes.clone(),
            },
        );
        sim.wait(device, &clock, None)?;
        to.set_all(bytes.get().expect("the download has run"));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: Handle) -> Code {
    timed!(copy(to, from, len, stream));
    call(c"cuMemcpyDtoDAsync", |sim| {
        let node = || Task::Copy(Copy::of_one_row(to, from, len));
        let Some(origin) = sim.begin((stream, "a copy"), len, node)? else {
            return Ok(());
        };
        sim.claim_reachable(&origin, to, len);
        sim.claim_reachable(&origin, from, len);
        sim.submit_device_copy(origin, to, from, len);
        Ok(())
    })
}

/// Needs no peer access: without it the real driver goes through the host.
#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    len: usize,
    stream: Handle,
) -> Code {
    timed!(copy(to, from, len, stream));
    call(c"cuMemcpyPeerAsync", |sim| {
        let ends = [
            (to, sim.context(to_context)),
            (from, sim.context(from_context)),
        ];
        ends.iter().try_for_each(|end| sim.healthy(end.1))?;
        let Some(origin) = sim.begin((stream, "a peer copy"), len, no_node)? else {
            return Ok(());
        };
        for (address, named) in ends {
            let owner = sim.claim(&origin, address, len);
            require!(
                owner == named,
                "wrong context: {address:#x} belongs to device {owner}, but the call names device {named}"
            );
        }
        sim.submit_device_copy(origin, to, from, len);
        Ok(())
    })
}

macro_rules! fills {
    ($($element:ty: $linear:ident $linear_name:literal, $pitched:ident $pitched_name:literal;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $linear(to: u64, value: $element, count: usize, stream: Handle) -> Code {
            timed!(fill(count * size_of::<$element>(), stream));
            call($linear_name, |sim| sim.fill_2d(to, 0, &value.to_le_bytes(), count, 1, stream))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $pitched(
            to: u64,
            pitch: usize,
            value: $element,
            width: usize,
            rows: usize,
            stream: Handle,
        ) -> Code {
            timed!(fill(width * rows * size_of::<$element>(), stream));
            call($pitched_name, |sim| {
                sim.fill_2d(to, pitch, &value.to_le_bytes(), width, rows, stream)
            })
        }
    )*};
}

fills! {
    u8: cuMemsetD8Async c"cuMemsetD8Async", cuMemsetD2D8Async c"cuMemsetD2D8Async";
    u16: cuMemsetD16Async c"cuMemsetD16Async", cuMemsetD2D16Async c"cuMemsetD2D16Async";
    u32: cuMemsetD32Async c"cuMemsetD32Async", cuMemsetD2D32Async c"cuMemsetD2D32Async";
}
