//! The operations on matrices that a whole warp holds.

use super::context::{Context, Step};
use super::races::Touch;
use crate::alu::{Format, Rounding, directed_fma_f64};
use crate::error::FaultKind;
use crate::fragment::{Element, Fragment, Shape};
use crate::lanes::{ALL, Slot, WARP, by_lane, first};
use crate::program::{Access, Matrix, Product};
use crate::sparse::Sparsity;

/// The most elements of a matrix of floats, and of any matrix.
const MAX_FLOATS: usize = 512;
const MAX_ELEMENTS: usize = 4096;

/// An 8 by 8 matrix of 16-bit elements by rows, of which each lane has two.
type Tile = [u32; WARP];

#[inline(always)]
fn transpose(tile: Tile) -> Tile {
    let element =
        |row: usize, column: usize| tile[row * 4 + column / 2] >> (column % 2 * 16) & 0xffff;
    by_lane(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16)
}

/// Converts the bits of floats of up to 32 bits, which is exact.
#[inline(always)]
fn to_singles(element: Element, bits: [u64; WARP]) -> [f32; WARP] {
    match element {
        Element::F16 => by_lane(|lane| Format::F16.to_f32(bits[lane] as u32)),
        Element::Bf16 => by_lane(|lane| Format::BF16.to_f32(bits[lane] as u32)),
        Element::E5m2 => by_lane(|lane| Format::E5M2.to_f32(bits[lane] as u32)),
        Element::E4m3 => by_lane(|lane| Format::E4M3.to_f32(bits[lane] as u32)),
        Element::Tf32 => by_lane(|lane| Format::TF32.to_f32(bits[lane] as u32 >> 13)),
        _ => by_lane(|lane| f32::from_bits(bits[lane] as u32)),
    }
}

#[inline(always)]
fn from_single(element: Element, value: f32) -> u64 {
    u64::from(match element {
        Element::F16 => Format::F16.narrow(value.into(), Rounding::NearestEven),
        _ if value.is_nan() => 0x7fff_ffff,
        _ => value.to_bits(),
    })
}

#[inline(always)]
fn to_integers(element: Element, bits: [u64; WARP]) -> [i64; WARP] {
    let unused = match element {
        Element::S32 | Element::S8 | Element::S4 => 64 - element.bits(),
        _ => 0,
    };
    by_lane(|lane| (bits[lane] as i64) << unused >> unused)
}

/// Adds the product of `a` and `b` to `sums`. Each may be several matrices, one after another.
#[inline(always)]
fn accumulate<T: Copy>(
    Shape { m, n, k }: Shape,
    a: &[T],
    b: &[T],
    sums: &mut [T],
    step: impl Fn(T, T, T) -> T,
) {
    // Eight rows go together, so that the CPU has eight independent sums to work on.
    for (band, (sums, a)) in sums
        .chunks_exact_mut(8 * n)
        .zip(a.chunks_exact(8 * k))
        .enumerate()
    {
        let b = b[band * 8 / m * k * n..].as_chunks::<8>().0;
        let sums = sums.as_chunks_mut::<8>().0;
        for column in 0..n / 8 {
            let mut tile: [[T; 8]; 8] = std::array::from_fn(|row| sums[row * (n / 8) + column]);
            for inner in 0..k {
                let factors = b[inner * (n / 8) + column];
                for (row, sums) in tile.iter_mut().enumerate() {
                    let factor = a[row * k + inner];
                    for nth in 0..8 {
                        sums[nth] = step(factor, factors[nth], sums[nth]);
                    }
                }
            }
            for (row, &tile) in tile.iter().enumerate() {
                sums[row * (n / 8) + column] = tile;
            }
        }
    }
}

impl Context<'_, '_> {
    #[inline(always)]
    pub(super) fn matrix(&mut self, matrix: &Matrix, slots: &[Slot], present: u32) -> Step {
        if present != ALL {
            let what = format!("a matrix operation with only the lanes {present:#010x} of a warp");
            return Err(self.trap(FaultKind::IllegalInstruction, first(present), what));
        }
        match *matrix {
            Matrix::Rows {
                ref access,
                is_store,
                is_transposed,
            } => {
                self.move_rows(access, is_store, is_transposed, slots)?;
            }
            Matrix::Transpose => {
                self.registers
                    .set(slots[0], ALL, transpose(self.registers.get(slots[1])))
            }
            Matrix::Tile {
                ref access,
                is_store,
                is_row_major,
                ref fragment,
            } => {
                self.move_tile(access, is_store, is_row_major, fragment, slots)?;
            }
            Matrix::Multiply(ref product) => self.accelerated(
                #[inline(always)]
                |context| context.multiply(product, slots),
            )?,
        }
        Ok(())
    }

    /// Runs `ldmatrix` or `stmatrix`, in which each of the first lanes gives the address of a row.
    #[inline(always)]
    fn move_rows(
        &mut self,
        access: &Access,
        is_store: bool,
        is_transposed: bool,
        slots: &[Slot],
    ) -> Step {
        let (registers, count) = (self.registers, slots.len() - 2);
        let givers = ALL >> (WARP - 8 * count);

        let touch = if is_store { Touch::Write } else { Touch::Read };
        let pointers = self.locate(access, slots[count], givers, touch)?;
        let orient = |tile| if is_transposed { transpose(tile) } else { tile };
        for (&slot, rows) in slots[..count].iter().zip(pointers.as_chunks::<8>().0) {
            let word = |lane: usize| (rows[lane / 4] as *mut u32).wrapping_add(lane % 4);
            if is_store {
                let tile = orient(registers.get(slot));
                // SAFETY: Each row was checked for four words.
                (0..WARP).for_each(|lane| unsafe { word(lane).write(tile[lane]) });
            } else {
                // SAFETY: Each row was checked for four words.
                registers.set(
                    slot,
                    ALL,
                    orient(by_lane(|lane| unsafe { word(lane).read() })),
                );
            }
        }
        Ok(())
    }

    /// Runs `wmma.load` or `wmma.store`.
    fn move_tile(
        &mut self,
        access: &Access,
        is_store: bool,
        is_row_major: bool,
        fragment: &Fragment,
        slots: &[Slot],
    ) -> Step {
        let &Fragment {
            element,
            rows,
            columns,
            registers: count,
            ..
        } = fragment;
        let start = self.addresses(access, slots[count])[0];
        let stride =
            u64::from(self.registers.lane::<u32>(slots[count + 1], 0)) * element.bits() as u64 / 8;
        let (lines, length) = if is_row_major {
            (rows, columns)
        } else {
            (columns, rows)
        };
        let (bits, touch) = (
            element.bits(),
            if is_store { Touch::Write } else { Touch::Read },
        );
        let mut matrix = vec![0; rows * columns];
        if is_store {
            self.read_fragment(fragment, slots, &mut matrix, |bits| bits);
        }
        for line in 0..lines {
            let at = (access.space, start.wrapping_add(stride * line as u64));
            let size = length * bits / 8;
            let pointer = self.checked(at, (size, access.ty.bytes()), touch, 0)?;
            let index = |nth: usize| {
                if is_row_major {
                    line * columns + nth
                } else {
                    nth * columns + line
                }
            };
            // A line has at most 32 elements of 4 bytes.
            let mut words = [0u64; 16];
            let bytes = words[..size.div_ceil(8)].as_mut_ptr().cast::<u8>();
            if !is_store {
                // SAFETY: `size` bytes were checked, and `words` has as many.
                unsafe { bytes.copy_from_nonoverlapping(pointer, size) };
            }
            for nth in 0..length {
                let (word, shift) = (&mut words[nth * bits / 64], nth * bits % 64);
                match is_store {
                    true => *word |= matrix[index(nth)] << shift,
                    false => matrix[index(nth)] = *word >> shift & u64::MAX >> (64 - bits),
                }
            }
            if is_store {
                // SAFETY: As above.
                unsafe { pointer.copy_from_nonoverlapping(words.as_ptr().cast(), size) };
            }
        }
        if !is_store {
            self.write_fragment(fragment, slots, &matrix, |bits| bits);
        }
        Ok(())
    }

    /// Collects a matrix from the first of `slots`. `convert` is given the bits of 32 elements.
    #[inline(always)]
    fn read_fragment<T: Copy>(
        &self,
        fragment: &Fragment,
        slots: &[Slot],
        matrix: &mut [T],
        convert: impl Fn([u64; WARP]) -> [T; WARP],
    ) {
        let bits = fragment.element.bits();
        for (places, &slot) in fragment
            .places
            .chunks(fragment.element.per_register())
            .zip(slots)
        {
            let words = match bits {
                64 => self.registers.get::<u64>(slot),
                _ => {
                    let words = self.registers.get::<u32>(slot);
                    by_lane(|lane| words[lane].into())
                }
            };
            for (nth, places) in places.iter().enumerate() {
                let (shift, low_bits) = (nth * bits % 64, u64::MAX >> (64 - bits));
                let values = convert(by_lane(|lane| words[lane] >> shift & low_bits));
                for (&place, value) in places.iter().zip(values) {
                    matrix[usize::from(place)] = value;
                }
            }
        }
    }

    /// Spreads a matrix over the first of `slots`. `convert` gives the bits of an element.
    #[inline(always)]
    fn write_fragment<T: Copy>(
        &self,
        fragment: &Fragment,
        slots: &[Slot],
        matrix: &[T],
        convert: impl Fn(T) -> u64,
    ) {
        let bits = fragment.element.bits();
        let registers = fragment
            .places
            .chunks(fragment.element.per_register())
            .cycle();
        for (places, &slot) in registers.zip(&slots[..fragment.registers]) {
            let mut words = [0; WARP];
            for (nth, places) in places.iter().enumerate() {
                let values = by_lane(|lane| convert(matrix[usize::from(places[lane])]));
                words = by_lane(|lane| words[lane] | values[lane] << (nth * bits % 64));
            }
            match bits {
                64 => self.registers.set(slot, ALL, words),
                _ => self
                    .registers
                    .set(slot, ALL, by_lane(|lane| words[lane] as u32)),
            }
        }
    }

    /// Adds the product of the stored half of `a` and the rows of `b` that it selects to `sums`.
    /// `slots` starts with the metadata and the selector.
    fn accumulate_sparse<T: Copy + Default + PartialEq>(
        &self,
        (sparsity, Shape { m, n, k }): (Sparsity, Shape),
        slots: &[Slot],
        [a, b, sums]: [&mut [T]; 3],
        step: impl Fn(T, T, T) -> T,
    ) -> Step {
        let metadata = self.registers.get::<u32>(slots[0]);
        let selector = self.registers.lane::<u32>(slots[1], 0) as usize;
        for (index, &factor) in a[..m * k / 2].iter().enumerate() {
            let (row, nth) = (index / (k / 2), index % (k / 2));
            let (lane, code) = sparsity.code(&metadata, selector, (row, nth));
            match sparsity.column(nth, code) {
                Some(column) => {
                    for (sum, &other) in sums[row * n..][..n].iter_mut().zip(&b[column * n..]) {
                        *sum = step(factor, other, *sum);
                    }
                }
                // Kernels fill the part of a tile beyond the matrix with zeros, its metadata too.
                None if factor == T::default() => {}
                None => {
                    let what = format!("the undefined sparse metadata {code:#06b} for row {row}");
                    return Err(self.trap(FaultKind::IllegalInstruction, lane, what));
                }
            }
        }
        Ok(())
    }

    /// Computes a product in `T`, for matrices of up to `N` elements.
    #[inline(always)]
    fn multiply_as<T: Copy + Default + PartialEq, const N: usize>(
        &self,
        product: &Product,
        slots: &[Slot],
        decode: impl Fn(Element, [u64; WARP]) -> [T; WARP],
        step: impl Fn(T, T, T) -> T,
        encode: impl Fn(T) -> u64,
    ) -> Step {
        let [result, sources @ ..] = &product.fragments;
        let (mut matrices, mut next) = ([[T::default(); N]; 3], result.registers);
        for (fragment, matrix) in sources.iter().zip(&mut matrices) {
            self.read_fragment(
                fragment,
                &slots[next..],
                matrix,
                #[inline(always)]
                |bits| decode(fragment.element, bits),
            );
            next += fragment.registers;
        }
        let [a, b, sums] = &mut matrices;
        let (shape, sums) = (product.shape, &mut sums[..result.rows * result.columns]);
        match product.sparsity {
            Some(sparsity) => {
                self.accumulate_sparse((sparsity, shape), &slots[next..], [a, b, sums], step)?;
            }
            None => accumulate(shape, a, b, sums, step),
        }
        self.write_fragment(result, slots, sums, encode);
        Ok(())
    }

    #[inline(always)]
    #[allow(
        clippy::redundant_closure,
        reason = "a function passed by name is not inlined"
    )]
    fn multiply(&self, product: &Product, slots: &[Slot]) -> Step {
        match product.fragments[0].element {
            Element::S32 => self.multiply_as::<i64, MAX_ELEMENTS>(
                product,
                slots,
                #[inline(always)]
                |element, bits| to_integers(element, bits),
                |a, b, sum| {
                    sum.wrapping_add(if product.is_xor {
                        a ^ b
                    } else {
                        i64::from(a as i32) * i64::from(b as i32)
                    })
                },
                |sum| match product.saturates {
                    true => u64::from(sum.clamp(i32::MIN.into(), i32::MAX.into()) as u32),
                    false => u64::from(sum as u32),
                },
            ),
            Element::F64 => self.multiply_as::<f64, MAX_FLOATS>(
                product,
                slots,
                |_, bits| bits.map(f64::from_bits),
                |a, b, sum| match product.rounding {
                    Rounding::NearestEven => a.mul_add(b, sum),
                    rounding => directed_fma_f64([a, b, sum], rounding),
                },
                f64::to_bits,
            ),
            element => self.multiply_as::<f32, MAX_FLOATS>(
                product,
                slots,
                #[inline(always)]
                |element, bits| to_singles(element, bits),
                // The factors have at most 11 bits, so their product needs no rounding.
                |a, b, sum| a * b + sum,
                |sum| from_single(element, sum),
            ),
        }
    }
}
