//! `mma`, `mma.sp`, `wmma`, `ldmatrix`, `stmatrix` and `movmatrix`.

use std::sync::Arc;

use super::memory::access;
use super::operands::{Values, immediate, narrow};
use super::pointers::Flow;
use super::{Decoder, Value, exactly, missing, wrong_count};
use crate::alu::Rounding;
use crate::error::{Error, Result};
use crate::form::{Modifiers, Type};
use crate::fragment::{Element, Fragment, Role, Shape};
use crate::lanes::ALL;
use crate::program::{Action, Collective, Matrix, Product};
use crate::sparse::Sparsity;
use crate::syntax::Operand;

fn take_shape(modifiers: &mut Modifiers<'_>) -> Result<Shape> {
    let shape = modifiers.take_with(|name| {
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        let size = |text: &str| text.parse::<u16>().ok().map(usize::from);
        Some(Shape {
            m: size(m)?,
            n: size(n)?,
            k: size(k)?,
        })
    });
    shape.ok_or_else(|| missing("shape"))
}

fn take_layout(modifiers: &mut Modifiers<'_>) -> Result<bool> {
    (modifiers.choose(&[("row", true), ("col", false)])).ok_or_else(|| missing("layout"))
}

/// Whether the instruction has this shape for factors of type `element`.
fn has_shape(is_wmma: bool, Shape { m, n, k }: Shape, element: Element) -> bool {
    use Element::*;
    let bits = k * element.bits();
    match (is_wmma, element, (m, n)) {
        (_, F32 | S32, _) => false,
        (_, F64, (8, 8)) => k == 4,
        (false, F64, (16, 8)) => [4, 8, 16].contains(&k),
        (false, _, (16, 8)) => bits == 128 || bits == 256,
        (false, F16, (8, 8)) => k == 4,
        (false, S8 | U8, (8, 8)) | (_, S4 | U4 | B1, (8, 8)) => bits == 128,
        (true, Tf32, (16, 16)) => k == 8,
        (true, F16 | Bf16 | S8 | U8, (16, 16) | (32, 8) | (8, 32)) => k == 16,
        _ => false,
    }
}

/// Whether products of `a` and `b` can be added to, or give, a matrix of `sum`.
fn goes_with(a: Element, b: Element, sum: Element) -> bool {
    use Element::*;
    matches!(
        (a, b, sum),
        (F16, F16, F16 | F32)
            | (E4m3 | E5m2, E4m3 | E5m2, F16 | F32)
            | (Bf16, Bf16, F32)
            | (Tf32, Tf32, F32)
            | (F64, F64, F64)
            | (S8 | U8, S8 | U8, S32)
            | (S4 | U4, S4 | U4, S32)
            | (B1, B1, S32)
    )
}

fn wmma_fragment(role: Role, shape: Shape, element: Element) -> Fragment {
    let mut fragment = Fragment::new(role, shape, element);
    if element == Element::F16 && role != Role::Accumulator {
        fragment.registers = 8;
    }
    fragment
}

fn product(is_wmma: bool, m: &mut Modifiers<'_>) -> Result<Product> {
    let (shape, layouts) = (take_shape(m)?, [take_layout(m)?, take_layout(m)?]);
    let types = Vec::from_iter(std::iter::from_fn(|| m.choose(Element::NAMES)));
    let (d, a, b, c) = match types[..] {
        [d, c] if is_wmma => (d, Element::F16, Element::F16, c),
        [d, a, b, c] => (d, a, b, c),
        _ => return Err(missing("type")),
    };
    let has_quad_pairs = !is_wmma && a == Element::F16 && shape.m == 8;
    let variants = [("sp", false), ("sp::ordered_metadata", true)];
    let (sparsity, is_known) = match (!is_wmma).then(|| m.choose(&variants)).flatten() {
        Some(is_ordered) => {
            let sparsity = Sparsity::new(shape, a, is_ordered);
            (sparsity, sparsity.is_some())
        }
        None => (None, has_shape(is_wmma, shape, a)),
    };
    if !(is_known && goes_with(a, b, c) && goes_with(a, b, d)) {
        return Err(Error::unsupported(
            "this shape is not supported for these types",
        ));
    }
    if !is_wmma && !has_quad_pairs && layouts != [true, false] {
        return Err(missing("layout"));
    }
    let rounding = (a == Element::F64).then(|| m.choose(&Rounding::MODIFIERS));
    let is_xor = a == Element::B1 && {
        let operation = m.choose(&[("xor", true), ("and", false)]);
        (operation.filter(|_| m.take("popc"))).ok_or_else(|| missing("operation"))?
    };
    let fragment = |role, element, is_row_major| match (is_wmma, has_quad_pairs) {
        (true, _) => wmma_fragment(role, shape, element),
        (_, true) => Fragment::of_quad_pairs(role, element, is_row_major),
        _ if role == Role::A && sparsity.is_some() => {
            let k = shape.k / 2;
            Fragment::new(role, Shape { k, ..shape }, element)
        }
        _ => Fragment::new(role, shape, element),
    };
    Ok(Product {
        shape,
        fragments: [
            fragment(Role::Accumulator, d, true),
            fragment(Role::A, a, layouts[0]),
            fragment(Role::B, b, layouts[1]),
            fragment(Role::Accumulator, c, true),
        ],
        sparsity,
        rounding: rounding.flatten().unwrap_or(Rounding::NearestEven),
        saturates: d == Element::S32 && m.take("satfinite"),
        is_xor,
    })
}

fn register_type(fragment: &Fragment) -> Type {
    match fragment.element {
        Element::F64 => Type::F64,
        _ => Type::B32,
    }
}

impl<'a> Decoder<'a> {
    fn emit_matrix(&mut self, matrix: Matrix, to: &[Value], from: &[Value]) {
        let from = Values::from_iter(from.iter().copied().chain([narrow(ALL)]));
        let action = Action::Collective(Collective::Matrix(Box::new(matrix)));
        self.emit(action, to, &from, Flow::Loaded);
    }

    pub(super) fn matrix_rows(
        &mut self,
        opcode: &str,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        m.take("sync");
        m.take("aligned");
        m.take_any(&["m8n8"]).ok_or_else(|| missing("shape"))?;
        m.take_any(&["b16"]).ok_or_else(|| missing("type"))?;
        let (is_transposed, [first, second]) = (m.take("trans"), exactly(operands)?);
        if opcode == "movmatrix" {
            let (from, to) = (
                self.source(second, Type::B32)?,
                self.destination(first, Type::B32)?,
            );
            self.emit_matrix(Matrix::Transpose, &[to], &[from]);
            return is_transposed
                .then_some(())
                .ok_or_else(|| missing("`.trans`"));
        }
        let count =
            (m.choose(&[("x1", 1), ("x2", 2), ("x4", 4)])).ok_or_else(|| missing("count"))?;
        let is_store = opcode == "stmatrix";
        let location = self.location(
            access(m, Type::B32, 4),
            if is_store { first } else { second },
        )?;
        let (to, mut from) = match is_store {
            true => (Values::new(), self.sources(second, Type::B32, count)?),
            false => (self.destinations(first, Type::B32, count)?, Values::new()),
        };
        if is_store {
            self.note_write(&location, &from);
        }
        from.push(location.base);
        let access = location.access;
        self.emit_matrix(
            Matrix::Rows {
                access,
                is_store,
                is_transposed,
            },
            &to,
            &from,
        );
        Ok(())
    }

    pub(super) fn matrix(
        &mut self,
        mnemonic: &str,
        m: &mut Modifiers<'_>,
        operands: &[Operand<'a>],
    ) -> Result<()> {
        m.take("sync");
        m.take("aligned");
        let is_wmma = mnemonic.starts_with("wmma");
        if is_wmma && !m.take("mma") {
            return self.tile(m, operands);
        }
        // Instructions of one form share their tables.
        let product = product(is_wmma, m)?;
        m.finish()?;
        let known = self.products.entry(mnemonic.to_owned());
        let product = known.or_insert_with(|| Arc::new(product)).clone();

        let (d, sources) = match product.sparsity {
            Some(_) => (&exactly::<6>(operands)?[0], &operands[1..]),
            None => (&exactly::<4>(operands)?[0], &operands[1..]),
        };
        let [result, factors @ ..] = &product.fragments;
        let mut from = Values::new();
        for (operand, fragment) in sources.iter().zip(factors) {
            from.extend(self.sources(operand, register_type(fragment), fragment.registers)?);
        }
        if let Some(sparsity) = product.sparsity {
            let (selector, count) = (immediate(&sources[4])?, sparsity.selectors());
            if selector >= count as u64 {
                let what = format!("the sparsity selector must be less than {count}");
                return Err(Error::malformed(what));
            }
            from.extend([
                self.source(&sources[3], Type::B32)?,
                narrow(selector as u32),
            ]);
        }
        let to = self.destinations(d, register_type(result), result.registers)?;
        self.emit_matrix(Matrix::Multiply(product), &to, &from);
        Ok(())
    }

    /// Decodes `wmma.load` and `wmma.store`.
    fn tile(&mut self, m: &mut Modifiers<'_>, operands: &[Operand<'a>]) -> Result<()> {
        let is_store = m.take("store");
        let role = match is_store {
            true => m.choose(&[("d", Role::Accumulator)]),
            false => (m.choose(&[("a", Role::A), ("b", Role::B), ("c", Role::Accumulator)]))
                .filter(|_| m.take("load")),
        };
        let role = role.ok_or_else(|| missing("operation"))?;
        let (shape, is_row_major) = (take_shape(m)?, take_layout(m)?);
        let element = m.choose(Element::NAMES).ok_or_else(|| missing("type"))?;
        let fits = |factor| match role {
            Role::Accumulator => goes_with(factor, factor, element),
            _ => factor == element,
        };
        if !(Element::NAMES.iter()).any(|&(_, it)| fits(it) && has_shape(true, shape, it)) {
            return Err(Error::unsupported(
                "this shape is not supported for this type",
            ));
        }
        let fragment = wmma_fragment(role, shape, element);
        let (registers, at, stride) = match operands {
            [at, registers, stride @ ..] if is_store && stride.len() < 2 => (registers, at, stride),
            [registers, at, stride @ ..] if stride.len() < 2 => (registers, at, stride),
            _ => return Err(wrong_count(3, operands.len())),
        };
        let packed = if is_row_major {
            fragment.columns
        } else {
            fragment.rows
        };
        let stride = match stride.first() {
            Some(stride) => self.source(stride, Type::U32)?,
            None => narrow(packed as u32),
        };
        let (ty, count) = (register_type(&fragment), fragment.registers);
        let location = self.location(access(m, ty, 1), at)?;
        let (to, mut from) = match is_store {
            true => (Values::new(), self.sources(registers, ty, count)?),
            false => (self.destinations(registers, ty, count)?, Values::new()),
        };
        if is_store {
            self.note_write(&location, &from);
        }
        from.extend([location.base, stride]);
        let access = location.access;
        self.emit_matrix(
            Matrix::Tile {
                access,
                is_store,
                is_row_major,
                fragment,
            },
            &to,
            &from,
        );
        Ok(())
    }
}
