//! Lays the decoded functions of a kernel out as one [`Program`], with slots for their registers.

mod liveness;
mod order;

use std::collections::HashMap;
use std::sync::Arc;

use self::liveness::File;
use crate::decode::{Instruction, Unit, Value};
use crate::error::{Error, Result};
use crate::graph::{components, is_cyclic};
use crate::image::Image;
use crate::lanes::{ALL, Row, SPARE_ROWS, Slot, WARP};
use crate::program::{Action, Class, Op, Program};

/// The most rows of one warp's registers: 4 MiB, or 32,768 live 32-bit values for each thread.
const MAX_REGISTER_ROWS: usize = 32 << 10;

/// The most rows of a kernel's constants: 128 MiB.
const MAX_CONSTANT_ROWS: usize = 1 << 20;

/// Each constant of a kernel once, repeated for every lane.
#[derive(Default)]
struct Constants {
    rows: Vec<Row>,
    slots: HashMap<(u64, Class), Slot>,
}

impl Constants {
    fn slot(&mut self, bits: u64, class: Class) -> Slot {
        *self.slots.entry((bits, class)).or_insert_with(|| {
            let offset = self.rows.len() * size_of::<Row>();
            match class {
                Class::Predicate => self.rows.push(Row([if bits == 0 { 0 } else { ALL }; WARP])),
                Class::Narrow => self.rows.push(Row([bits as u32; WARP])),
                Class::Wide => {
                    let halves = std::array::from_fn(|word| (bits >> (word % 2 * 32)) as u32);
                    self.rows.extend([Row(halves); 2]);
                }
            }
            Slot(offset as u32 | Slot::CONSTANT)
        })
    }
}

fn lower(instruction: Instruction, start: u32, file: &File, constants: &mut Constants) -> Op {
    let mut slots = Box::from_iter(instruction.operands.iter().map(|value| match *value {
        Value::Register(register) => file.slot(register),
        Value::Constant(bits, class) | Value::Address(bits, class) => constants.slot(bits, class),
    }));
    let mut action = instruction.action;
    match &mut action {
        Action::Lanes(_, operands) => {
            let slots = std::mem::take(&mut slots);
            operands.slots[..slots.len()].copy_from_slice(&slots);
        }
        other => order::targets(other).iter_mut().for_each(|to| *to += start),
    }
    let (guard, flip) = match instruction.guard {
        Some((register, is_negated)) => (file.slot(register), if is_negated { ALL } else { 0 }),
        None => (constants.slot(1, Class::Predicate), 0),
    };
    Op {
        action,
        guard,
        flip,
        slots,
    }
}

pub(crate) fn link(image: Arc<Image>, mut unit: Unit) -> Result<Program> {
    let calls = Vec::from_iter(
        unit.bodies
            .iter_mut()
            .map(|it| std::mem::take(&mut it.callees)),
    );
    let (mut ops, mut sites) = (Vec::new(), Vec::new());
    let (mut file, mut constants) = (File::new(&unit.registers), Constants::default());
    // Callees come first, so that lanes in a call run before those that wait after it.
    for component in components(&calls) {
        for &index in &component {
            let body = &mut unit.bodies[index];
            let code = order::arrange(std::mem::take(&mut body.instructions), &body.labels);
            let registers = file.allocate(&code);
            if is_cyclic(&component, &calls) {
                body.function.saved = registers;
            }
            let start = ops.len() as u32;
            for instruction in code.instructions {
                sites.push(instruction.site);
                let line = instruction.site.line;
                ops.push(lower(instruction, start, &file, &mut constants));
                if file.rows() > MAX_REGISTER_ROWS || constants.rows.len() > MAX_CONSTANT_ROWS {
                    let message = "the kernel has too many live registers or distinct constants";
                    return Err(Error::too_large(message).at(line));
                }
            }
            body.function.ops = start..ops.len() as u32;
        }
    }
    constants.rows.extend([Row([0; WARP]); SPARE_ROWS]);
    Ok(Program {
        image,
        ops,
        sites,
        register_rows: file.rows() + SPARE_ROWS,
        functions: unit.bodies.into_iter().map(|body| body.function).collect(),
        pointees: unit.pointees,
        constants: constants.rows,
        shared: unit.shared,
        only_reads: unit.only_reads,
        uses_grid_workspace: unit.uses_grid_workspace,
    })
}
