//! Calls and returns, which each lane makes for itself.
//!
//! Each function has registers of its own, so a call saves none unless the callee is recursive.

use std::slice::Iter;

use smallvec::SmallVec;

use super::context::{Context, Step};
use super::stack::{Activation, Calls};
use crate::address::STACK_START;
use crate::error::FaultKind;
use crate::lanes::{Slot, WARP, each};
use crate::program::{Action, Call, Callee, Class, Op, Place};
use crate::storage::lock;

/// What each call takes of the stack beside its frame, which bounds the depth of calls.
const CALL_BYTES: usize = 32;

/// How many ops a call counts for, beside those of the callee.
const CALL_OPS: usize = 64;

/// The values that go from a caller to a callee, or back, for one lane.
#[derive(Default)]
struct Parcel {
    bytes: SmallVec<[u8; 128]>,
    /// Where each value ends in `bytes`.
    ends: SmallVec<[usize; 8]>,
}

impl Parcel {
    fn push(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.ends.push(self.bytes.len());
    }

    fn values(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts
            .zip(&self.ends)
            .map(|(start, &end)| &self.bytes[start..end])
    }
}

fn word(value: &[u8]) -> u64 {
    let (mut bytes, size) = ([0; 8], value.len().min(8));
    bytes[..size].copy_from_slice(&value[..size]);
    u64::from_le_bytes(bytes)
}

/// Splits the slots of a call into its results, its frame, its pointer and its arguments.
fn split<'s>(call: &Call, slots: &'s [Slot]) -> (&'s [Slot], Slot, Slot, &'s [Slot]) {
    let in_registers = |place: &&Place| matches!(place, Place::Register(_));
    let (results, rest) = slots.split_at(call.results.iter().filter(in_registers).count());
    (results, rest[0], rest[1], &rest[2..])
}

fn next(slots: &mut Iter<'_, Slot>) -> Slot {
    *slots.next().expect("each place in a register has a slot")
}

impl Context<'_, '_> {
    fn read_lane(&self, slot: Slot, class: Class, lane: usize) -> u64 {
        match class {
            Class::Predicate => (self.registers.predicate(slot) >> lane & 1).into(),
            Class::Narrow => self.registers.lane::<u32>(slot, lane).into(),
            Class::Wide => self.registers.lane(slot, lane),
        }
    }

    fn write_lane(&self, slot: Slot, class: Class, lane: usize, bits: u64) {
        match class {
            Class::Predicate => {
                self.registers
                    .set_predicate(slot, 1 << lane, (bits as u32) << lane)
            }
            Class::Narrow => self.registers.set_lane(slot, lane, bits as u32),
            Class::Wide => self.registers.set_lane(slot, lane, bits),
        }
    }

    /// Returns where a variable of the frame that `frame` points to is.
    fn in_frame(&self, frame: Slot, offset: usize, size: usize, lane: usize) -> Step<*mut u8> {
        let address = self
            .registers
            .lane::<u64>(frame, lane)
            .wrapping_add(offset as u64);
        self.stack_window(lane)
            .pointer(address, size as u64)
            .ok_or_else(|| {
                let what = "a call whose frame `stackrestore` has freed".to_owned();
                self.trap(FaultKind::IllegalAddress, lane, what)
            })
    }

    fn pack(&self, places: &[Place], frame: Slot, slots: &[Slot], lane: usize) -> Step<Parcel> {
        let (mut parcel, mut slots) = (Parcel::default(), slots.iter());
        for place in places {
            match *place {
                Place::Register(class) => {
                    parcel.push(&self.read_lane(next(&mut slots), class, lane).to_le_bytes());
                }
                Place::Frame { offset, size } => {
                    let start = self.in_frame(frame, offset, size, lane)?;
                    if parcel.bytes.len() > crate::program::MAX_STACK_BYTES {
                        return Err(self.no_stack(FaultKind::StackOverflow, lane));
                    }
                    parcel.push(match size {
                        0 => &[],
                        // SAFETY: The bytes are on the lane's stack, which only this thread
                        // touches.
                        _ => unsafe { std::slice::from_raw_parts(start, size) },
                    });
                }
            }
        }
        Ok(parcel)
    }

    fn unpack(
        &self,
        parcel: &Parcel,
        places: &[Place],
        frame: Slot,
        slots: &[Slot],
        lane: usize,
    ) -> Step {
        if parcel.ends.len() != places.len() {
            let what = "a call that does not match its function".to_owned();
            return Err(self.trap(FaultKind::IllegalInstruction, lane, what));
        }
        let mut slots = slots.iter();
        for (place, value) in places.iter().zip(parcel.values()) {
            match *place {
                Place::Register(class) => {
                    self.write_lane(next(&mut slots), class, lane, word(value))
                }
                Place::Frame { offset, size } => {
                    let size = size.min(value.len());
                    let to = self.in_frame(frame, offset, size, lane)?;
                    // SAFETY: `size` bytes of the lane's stack were checked.
                    unsafe { to.copy_from_nonoverlapping(value.as_ptr(), size) };
                }
            }
        }
        Ok(())
    }

    fn no_stack(&self, kind: FaultKind, lane: usize) -> Box<super::context::Trap> {
        let what = match kind {
            FaultKind::StackOverflow => "stack overflow",
            _ => "no room for the stacks of the launch",
        };
        self.trap(kind, lane, what.to_owned())
    }

    fn push_stack(&mut self, lane: usize, size: usize, align: usize) -> Step<u64> {
        match self.warp.stack.push(lane, size, align, self.grid) {
            Ok(offset) => Ok(STACK_START + offset as u64),
            Err(kind) => Err(self.no_stack(kind, lane)),
        }
    }

    /// Returns where each lane goes on, and how many ops to count for the call.
    pub(super) fn call(
        &mut self,
        call: &Call,
        slots: &[Slot],
        mask: u32,
    ) -> Step<([usize; WARP], usize)> {
        let (program, (results, frame, pointer, arguments)) = (self.program, split(call, slots));
        let (mut destinations, mut ops) = ([self.pc + 1; WARP], 0);
        self.warp.stack.calls.resize_with(WARP, Calls::default);
        for lane in each(mask) {
            let pointee = || {
                program
                    .pointees
                    .get(&self.registers.lane(pointer, lane))
                    .copied()
            };
            let Some(callee) = call.callee.or_else(pointee) else {
                let what = "a call through a pointer to no function of its type".to_owned();
                return Err(self.trap(FaultKind::IllegalInstruction, lane, what));
            };
            let parcel = self.pack(&call.arguments, frame, arguments, lane)?;
            let Callee::Function(index) = callee else {
                let (result, mut answer) =
                    (self.built_in(callee, &parcel, lane)?, Parcel::default());
                call.results
                    .iter()
                    .for_each(|_| answer.push(&result.to_le_bytes()));
                self.unpack(&answer, &call.results, frame, results, lane)?;
                continue;
            };
            let function = &program.functions[index];
            let activation = Activation {
                call_pc: self.pc,
                function: index,
                top: self.warp.stack.tops[lane],
            };
            self.push_stack(lane, CALL_BYTES + 8 * function.saved.len(), 1)?;
            let address = self.push_stack(lane, function.frame_bytes, function.frame_align)?;
            self.warp.stack.calls[lane].activations.push(activation);
            for &(slot, class) in &function.saved {
                let bits = self.read_lane(slot, class, lane);
                self.warp.stack.calls[lane].saved.push(bits);
            }
            let enter = function.ops.start as usize;
            let slots = &program.ops[enter].slots;
            self.registers.set_lane(slots[0], lane, address);
            self.unpack(&parcel, &function.parameters, slots[0], &slots[1..], lane)?;
            (destinations[lane], ops) = (
                enter + 1,
                ops.max(function.ops.len() + parcel.bytes.len() / 8),
            );
        }
        Ok((destinations, ops + CALL_OPS))
    }

    /// Returns where each lane goes on.
    pub(super) fn return_from(&mut self, slots: &[Slot], mask: u32) -> Step<[usize; WARP]> {
        let (program, mut destinations) = (self.program, [0; WARP]);
        for lane in each(mask) {
            let activation = self.warp.stack.calls[lane].activations.pop();
            let Activation {
                call_pc,
                function,
                top,
            } = activation.expect("a function was called");
            let function = &program.functions[function];
            let parcel = self.pack(&function.results, slots[0], &slots[1..], lane)?;
            for &(slot, class) in function.saved.iter().rev() {
                let bits = self.warp.stack.calls[lane].saved.pop();
                self.write_lane(slot, class, lane, bits.expect("the call saved it"));
            }
            self.warp.stack.tops[lane] = top;
            let op = &program.ops[call_pc];
            let Action::Call(call) = &op.action else {
                unreachable!("only a call makes an activation");
            };
            let (results, frame, ..) = split(call, &op.slots);
            self.unpack(&parcel, &call.results, frame, results, lane)?;
            destinations[lane] = call_pc + 1;
        }
        Ok(destinations)
    }

    /// Runs one of the functions that the CUDA driver supplies.
    fn built_in(&mut self, callee: Callee, parcel: &Parcel, lane: usize) -> Step<u64> {
        let mut arguments = parcel.values().map(word);
        let [a, b, c] = [(); 3].map(|()| arguments.next().unwrap_or(0));
        let heap = &self.program.image.heap;
        match callee {
            Callee::Printf => self.printf(a, b, lane),
            Callee::Malloc => Ok(lock(heap).malloc(a).unwrap_or(0)),
            Callee::Free if a == 0 || lock(heap).free(a) => Ok(0),
            Callee::Free => {
                let what = "free or delete of memory that is not a live block from malloc or new";
                Err(self.trap(FaultKind::IllegalAddress, lane, what.to_owned()))
            }
            _ => {
                let (expression, file) = (
                    self.string(a, usize::MAX, lane)?,
                    self.string(b, usize::MAX, lane)?,
                );
                let [expression, file] = [&expression, &file].map(|it| String::from_utf8_lossy(it));
                let mut trap = self.trap(FaultKind::Assert, lane, String::new());
                trap.what = format!("assertion `{expression}` failed at {file}:{}", c as u32);
                Err(trap)
            }
        }
    }

    /// Runs `alloca`, `stacksave` or `stackrestore`.
    pub(super) fn adjust_stack(&mut self, op: &Op, mask: u32) -> Step {
        for lane in each(mask) {
            let top = STACK_START + u64::from(self.warp.stack.tops[lane]);
            let address = match op.action {
                Action::Alloca(align) => {
                    let size = self.registers.lane::<u64>(op.slots[1], lane);
                    self.push_stack(lane, size as usize, (align as usize).max(8))?
                }
                Action::StackSave => top,
                _ => {
                    // The stack may shrink only to where it was after the innermost call.
                    let calls = self.warp.stack.calls.get(lane);
                    let floor = calls
                        .and_then(|calls| calls.activations.last())
                        .map_or(0, |it| {
                            it.top as usize
                                + CALL_BYTES
                                + 8 * self.program.functions[it.function].saved.len()
                        });
                    let address = u64::from(self.registers.lane::<u32>(op.slots[0], lane));
                    if !(STACK_START + floor as u64..=top).contains(&address) {
                        let what = "`stackrestore` to a place that is not on the stack".to_owned();
                        return Err(self.trap(FaultKind::IllegalInstruction, lane, what));
                    }
                    self.warp.stack.tops[lane] = (address - STACK_START) as u32;
                    continue;
                }
            };
            self.registers.set_lane(op.slots[0], lane, address as u32);
        }
        Ok(())
    }
}
