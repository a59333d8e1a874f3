//! Gives each register a slot, which it shares with registers that are never live at the same time.
//!
//! Compilers declare thousands of registers, of which few are live at once. Sharing keeps a warp's
//! registers in the CPU's cache. Only registers of one class share, so that a lane's bytes are its
//! own even while other lanes are elsewhere in the code.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::order::Code;
use crate::decode::{Register, RegisterInfo, Value};
use crate::lanes::{Row, Slot};
use crate::program::Class;

/// How many edges the search for live ranges may follow in one kernel. After that, the registers
/// that are left keep their slots for their whole function. Real kernels need far fewer.
const MAX_STEPS: usize = 100_000_000;

/// What is known of one register while its function is allocated.
#[derive(Clone, Default)]
struct Life {
    /// The first and the last instruction at which it is live, once it has been seen.
    range: Option<(usize, usize)>,
    /// The blocks that read it before they write it.
    needed_by: Vec<usize>,
    /// The blocks that write it whatever the guards are.
    written_by: Vec<usize>,
}

impl Life {
    fn cover(&mut self, index: usize) {
        let (first, last) = self.range.unwrap_or((index, index));
        self.range = Some((first.min(index), last.max(index)));
    }
}

/// The layout of a warp's registers. Each function has a part of its own.
pub(super) struct File<'a> {
    registers: &'a [RegisterInfo],
    lives: Vec<Life>,
    slots: Vec<Slot>,
    bytes: usize,
    /// The room that is left in the last row of predicates.
    predicates: std::ops::Range<usize>,
    steps: usize,
}

impl<'a> File<'a> {
    pub(super) fn new(registers: &'a [RegisterInfo]) -> Self {
        Self {
            registers,
            lives: vec![Life::default(); registers.len()],
            slots: vec![Slot::default(); registers.len()],
            bytes: 0,
            predicates: 0..0,
            steps: 0,
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.bytes / size_of::<Row>()
    }

    pub(super) fn slot(&self, register: Register) -> Slot {
        self.slots[register as usize]
    }

    fn new_slot(&mut self, class: Class) -> Slot {
        let start = self.bytes;
        let offset = match class {
            Class::Predicate => {
                if self.predicates.is_empty() {
                    self.bytes += size_of::<Row>();
                    self.predicates = start..self.bytes;
                }
                self.predicates.start += 4;
                self.predicates.start - 4
            }
            Class::Narrow | Class::Wide => {
                self.bytes += size_of::<Row>() * if class == Class::Wide { 2 } else { 1 };
                start
            }
        };
        Slot(offset as u32)
    }

    /// Notes each use and definition, and returns the registers that `code` has.
    fn scan(&mut self, code: &Code) -> Vec<Register> {
        let mut seen = Vec::new();
        for (block, range) in code.blocks.iter().enumerate() {
            for index in range.clone() {
                let instruction = &code.instructions[index];
                let (written, read) = instruction.operands.split_at(instruction.destinations);
                let guard = instruction.guard.map(|guard| Value::Register(guard.0));
                let reads = read.iter().chain(&guard).map(|value| (value, false));
                for (value, is_write) in reads.chain(written.iter().map(|value| (value, true))) {
                    let &Value::Register(register) = value else {
                        continue;
                    };
                    let life = &mut self.lives[register as usize];
                    seen.extend(life.range.is_none().then_some(register));
                    life.cover(index);
                    if life.written_by.last() == Some(&block) {
                        continue;
                    }
                    if !is_write && life.needed_by.last() != Some(&block) {
                        life.needed_by.push(block);
                    }
                    let is_temporary = self.registers[register as usize].is_temporary;
                    if is_write && (guard.is_none() || is_temporary) {
                        life.written_by.push(block);
                    }
                }
            }
        }
        seen
    }

    /// Widens the range of `register` to each block that it is live through. `marks` holds the last
    /// register that was found live into each block.
    fn spread(&mut self, register: Register, code: &Code, marks: &mut [Option<Register>]) {
        let life = &mut self.lives[register as usize];
        while let Some(block) = life.needed_by.pop() {
            if self.steps > MAX_STEPS {
                life.range = Some((0, code.instructions.len()));
                break;
            }
            if marks[block].replace(register) == Some(register) {
                continue;
            }
            life.cover(code.blocks[block].start);
            for &before in &code.predecessors[block] {
                self.steps += 1;
                life.cover(code.blocks[before].end.saturating_sub(1));
                if life.written_by.binary_search(&before).is_err() {
                    life.needed_by.push(before);
                }
            }
        }
    }

    /// Gives slots to the registers of one function, and returns those slots.
    pub(super) fn allocate(&mut self, code: &Code) -> Vec<(Slot, Class)> {
        let (mut ranges, mut marks) = (Vec::new(), vec![None; code.blocks.len()]);
        for register in self.scan(code) {
            self.spread(register, code, &mut marks);
            let life = std::mem::take(&mut self.lives[register as usize]);
            ranges.extend(life.range.map(|range| (range, register as usize)));
        }
        ranges.sort_unstable();

        let (mut made, mut live) = (Vec::new(), BinaryHeap::new());
        let mut free: [Vec<Slot>; 3] = Default::default();
        for ((first, last), register) in ranges {
            while let Some(&Reverse((end, dead))) = live.peek()
                && end < first
            {
                let dead: usize = dead;
                free[self.registers[dead].class as usize].push(self.slots[dead]);
                live.pop();
            }
            let class = self.registers[register].class;
            self.slots[register] = free[class as usize].pop().unwrap_or_else(|| {
                let slot = self.new_slot(class);
                made.push((slot, class));
                slot
            });
            live.push(Reverse((last, register)));
        }
        made
    }
}
