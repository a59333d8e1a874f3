//! The registers of a warp, and the functions that act on all 32 lanes of them at once.
//!
//! A register of up to 32 bits is a `[u32; 32]`. A value of 8 or 16 bits is in the low bits: a read
//! ignores the rest, and a write extends by the sign of the Rust type. A register of 64 bits is a
//! `[u64; 32]`. A predicate, like the carry flag, is one `u32` with a bit for each lane.

/// The number of lanes in a warp.
pub(crate) const WARP: usize = 32;

/// The mask of all the lanes.
pub(crate) const ALL: u32 = u32::MAX;

/// The most operands that a [`LaneFn`] can have.
pub(crate) const MAX_OPERANDS: usize = 8;

/// A register of up to 32 bits, or half of one of 64. Register files are arrays of these.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub(crate) struct Row(pub(crate) [u32; WARP]);

/// The rows that follow a file's last slot, so that any slot can be read at any width.
pub(crate) const SPARE_ROWS: usize = 2;

/// Where an operand is: a byte offset in the warp's registers, or in the kernel's constants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Slot(pub(crate) u32);

impl Slot {
    /// The bit that marks an offset in the constants.
    pub(crate) const CONSTANT: u32 = 1 << 31;
}

/// A type that one lane of a register can be read or written as.
pub(crate) trait Lane: Copy + Default + 'static {
    /// Whether its register is a `[u64; 32]`.
    const IS_WIDE: bool = size_of::<Self>() == 8;
    /// Takes the low bits of `bits`.
    fn from_register(bits: u64) -> Self;
    /// Extends to 64 bits, by the sign for a signed integer.
    fn to_register(self) -> u64;
}

macro_rules! lanes {
    ($($type:ty: $from:expr, $to:expr;)*) => {$(
        impl Lane for $type {
            #[inline(always)]
            fn from_register(bits: u64) -> Self {
                $from(bits)
            }
            #[inline(always)]
            fn to_register(self) -> u64 {
                $to(self)
            }
        }
    )*};
    ($($type:ty),*) => {
        lanes! { $($type: |bits| bits as $type, |value| value as u64;)* }
    };
}

lanes!(u8, i8, u16, i16, u32, i32, u64, i64);
lanes! {
    f32: |bits| f32::from_bits(bits as u32), |value: f32| value.to_bits().into();
    f64: f64::from_bits, f64::to_bits;
}

/// The lanes of `mask`, from the lowest.
#[inline(always)]
pub(crate) fn each(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lowest lane of a mask that is not empty.
#[inline(always)]
pub(crate) fn first(mask: u32) -> usize {
    mask.trailing_zeros() as usize % WARP
}

/// Takes the lanes of `mask` from `chosen`, and the rest from `other`.
#[inline(always)]
pub(crate) fn select<T: Copy + Default>(
    mask: u32,
    chosen: [T; WARP],
    other: [T; WARP],
) -> [T; WARP] {
    by_lane(|lane| {
        std::hint::select_unpredictable(mask & (1 << lane) != 0, chosen[lane], other[lane])
    })
}

/// The mask of the lanes for which `test` holds.
#[inline(always)]
pub(crate) fn mask_of(test: impl Fn(usize) -> bool) -> u32 {
    let bytes = by_lane(|lane| -i8::from(test(lane)));
    // The compiler does not find the instruction that collects the signs of bytes.
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_movemask_epi8};
        let [low, high]: [__m128i; 2] = bytemuck::cast(bytes);
        // SAFETY: Every x86-64 CPU has SSE2.
        unsafe { _mm_movemask_epi8(low) as u32 | (_mm_movemask_epi8(high) as u32) << 16 }
    }
    #[cfg(not(target_arch = "x86_64"))]
    (0..WARP).fold(0, |mask, lane| mask | bytes[lane] as u32 & 1 << lane)
}

/// An array with a value for each lane. Unlike [`std::array::from_fn`] it is always inlined, and so
/// it is compiled with the CPU features of its caller.
#[inline(always)]
pub(crate) fn by_lane<T: Copy + Default>(mut value: impl FnMut(usize) -> T) -> [T; WARP] {
    let mut values = [T::default(); WARP];
    for (lane, place) in values.iter_mut().enumerate() {
        *place = value(lane);
    }
    values
}

/// A view of one warp's registers and of its kernel's constants.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Registers {
    file: *mut u8,
    constants: *const u8,
}

impl Registers {
    /// # Safety
    /// While the view is used, both arrays must live, and nothing else may touch `file`. Each slot
    /// given to it must lie before the last [`SPARE_ROWS`] of its array, and be a multiple of 4.
    /// No slot in `constants` may be written.
    pub(crate) unsafe fn new(file: *mut Row, constants: *const Row) -> Self {
        Self {
            file: file.cast(),
            constants: constants.cast(),
        }
    }

    #[inline(always)]
    fn source(self, slot: Slot) -> *const u8 {
        let constants = self.constants.wrapping_sub(Slot::CONSTANT as usize);
        let is_constant = slot.0 & Slot::CONSTANT != 0;
        std::hint::select_unpredictable(is_constant, constants, self.file)
            .wrapping_add(slot.0 as usize)
    }

    #[inline(always)]
    fn destination(self, slot: Slot) -> *mut u8 {
        self.file.wrapping_add(slot.0 as usize)
    }

    /// Reads every lane, active or not.
    #[inline(always)]
    pub(crate) fn get<T: Lane>(self, slot: Slot) -> [T; WARP] {
        let source = self.source(slot);
        // SAFETY: `new` was promised that two rows can be read at any slot.
        unsafe {
            if T::IS_WIDE {
                let bits = source.cast::<[u64; WARP]>().read_unaligned();
                by_lane(|lane| T::from_register(bits[lane]))
            } else {
                let bits = source.cast::<[u32; WARP]>().read_unaligned();
                by_lane(|lane| T::from_register(bits[lane].into()))
            }
        }
    }

    /// Reads one lane.
    #[inline(always)]
    pub(crate) fn lane<T: Lane>(self, slot: Slot, lane: usize) -> T {
        let (source, lane) = (self.source(slot), lane % WARP);
        // SAFETY: `new` was promised that two rows can be read at any slot.
        T::from_register(unsafe {
            match T::IS_WIDE {
                true => source.cast::<u64>().add(lane).read_unaligned(),
                false => source.cast::<u32>().add(lane).read().into(),
            }
        })
    }

    /// Writes one lane.
    #[inline(always)]
    pub(crate) fn set_lane<T: Lane>(self, slot: Slot, lane: usize, value: T) {
        let (to, lane, bits) = (self.destination(slot), lane % WARP, value.to_register());
        // SAFETY: `new` was promised that two rows can be written at any slot of the file.
        unsafe {
            match T::IS_WIDE {
                true => to.cast::<u64>().add(lane).write_unaligned(bits),
                false => to.cast::<u32>().add(lane).write(bits as u32),
            }
        }
    }

    /// Writes the lanes of `mask`.
    #[inline(always)]
    pub(crate) fn set<T: Lane>(self, slot: Slot, mask: u32, values: [T; WARP]) {
        #[inline(always)]
        unsafe fn blend<B: Copy + Default>(to: *mut [B; WARP], mask: u32, new: [B; WARP]) {
            // SAFETY: The caller passes a slot of the file.
            unsafe {
                if mask == ALL {
                    return to.write_unaligned(new);
                }
                to.write_unaligned(select(mask, new, to.read_unaligned()));
            }
        }
        let to = self.destination(slot);
        let bits = |lane: usize| values[lane].to_register();
        // SAFETY: `new` was promised that two rows can be written at any slot of the file.
        unsafe {
            match T::IS_WIDE {
                true => blend(to.cast(), mask, by_lane(bits)),
                false => blend(to.cast(), mask, by_lane(|lane| bits(lane) as u32)),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn predicate(self, slot: Slot) -> u32 {
        // SAFETY: `new` was promised that the slot is in bounds and aligned.
        unsafe { self.source(slot).cast::<u32>().read() }
    }

    #[inline(always)]
    pub(crate) fn set_predicate(self, slot: Slot, mask: u32, bits: u32) {
        let to = self.destination(slot).cast::<u32>();
        // SAFETY: `new` was promised that the slot is in bounds and aligned.
        unsafe { to.write(to.read() & !mask | bits & mask) }
    }
}

/// What a [`LaneFn`] is given beside the registers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Operands {
    /// The destinations, and then the sources.
    pub(crate) slots: [Slot; MAX_OPERANDS],
    pub(crate) mode: u64,
}

/// One instruction's view of a warp. Operands go by their index, with the destinations first.
///
/// A destination may share its slot with a source, so read every source before the first write.
/// Lanes that are not active hold any bits at all, on which a function must not panic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lanes<'a> {
    registers: Registers,
    operands: &'a Operands,
    /// The active lanes. Writes change only these.
    pub(crate) mask: u32,
}

impl Lanes<'_> {
    /// Returns the word that the decoder chose for this instruction.
    #[inline(always)]
    pub(crate) fn mode(self) -> u64 {
        self.operands.mode
    }

    #[inline(always)]
    pub(crate) fn get<T: Lane>(self, operand: usize) -> [T; WARP] {
        self.registers.get(self.operands.slots[operand])
    }

    #[inline(always)]
    pub(crate) fn set<T: Lane>(self, operand: usize, values: [T; WARP]) {
        (self.registers).set(self.operands.slots[operand], self.mask, values);
    }

    #[inline(always)]
    pub(crate) fn predicate(self, operand: usize) -> u32 {
        self.registers.predicate(self.operands.slots[operand])
    }

    #[inline(always)]
    pub(crate) fn set_predicate(self, operand: usize, bits: u32) {
        (self.registers).set_predicate(self.operands.slots[operand], self.mask, bits);
    }
}

/// Whether this CPU has the features that the fast copy of each function is compiled for.
pub(crate) fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        has!("avx2") && has!("fma") && has!("f16c") && has!("bmi1") && has!("bmi2") && has!("lzcnt")
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Compiles a function for the features that [`has_avx2`] tests.
macro_rules! with_avx2 {
    ($function:item) => {
        #[cfg_attr(
            target_arch = "x86_64",
            target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")
        )]
        $function
    };
}
pub(crate) use with_avx2;

/// Makes a value of a closure's type, for a function pointer that has nowhere to keep one.
///
/// # Safety
/// A value of `F` must have existed.
#[inline(always)]
pub(crate) unsafe fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0, "the closure must capture no data") };
    // SAFETY: `F` has no bytes and is `Copy`, so this is a copy of the value that existed.
    unsafe { std::mem::zeroed() }
}

/// A function from registers to registers, compiled for this CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LaneFn(unsafe fn(Registers, &Operands, u32));

impl LaneFn {
    /// `body` may capture only other closures that capture nothing; other data goes in
    /// [`Lanes::mode`]. Mark it `#[inline(always)]`, or it may be compiled without AVX2.
    pub(crate) fn new<F: Fn(Lanes<'_>) + Copy>(_body: F) -> Self {
        #[inline(always)]
        unsafe fn plain<F: Fn(Lanes<'_>) + Copy>(
            registers: Registers,
            operands: &Operands,
            mask: u32,
        ) {
            // SAFETY: `new` was given an `F`.
            let body = unsafe { conjure::<F>() };
            body(Lanes {
                registers,
                operands,
                mask,
            });
        }
        with_avx2! {
            unsafe fn fast<F: Fn(Lanes<'_>) + Copy>(
                registers: Registers,
                operands: &Operands,
                mask: u32,
            ) {
                // SAFETY: `new` was given an `F`.
                unsafe { plain::<F>(registers, operands, mask) }
            }
        }
        Self(if has_avx2() { fast::<F> } else { plain::<F> })
    }

    /// `d = f(a)` in every lane.
    pub(crate) fn unary<A: Lane, D: Lane>(f: impl Fn(A) -> D + Copy) -> Self {
        Self::new(
            #[inline(always)]
            move |lanes| {
                let a = lanes.get(1);
                lanes.set(0, by_lane(|lane| f(a[lane])));
            },
        )
    }

    /// `d = f(a, b)` in every lane.
    pub(crate) fn binary<A: Lane, B: Lane, D: Lane>(f: impl Fn(A, B) -> D + Copy) -> Self {
        Self::new(
            #[inline(always)]
            move |lanes| {
                let (a, b) = (lanes.get(1), lanes.get(2));
                lanes.set(0, by_lane(|lane| f(a[lane], b[lane])));
            },
        )
    }

    /// `d = f(a, b, c)` in every lane.
    pub(crate) fn ternary<A: Lane, B: Lane, C: Lane, D: Lane>(
        f: impl Fn(A, B, C) -> D + Copy,
    ) -> Self {
        Self::new(
            #[inline(always)]
            move |lanes| {
                let (a, b, c) = (lanes.get(1), lanes.get(2), lanes.get(3));
                lanes.set(0, by_lane(|lane| f(a[lane], b[lane], c[lane])));
            },
        )
    }

    #[inline(always)]
    pub(crate) fn call(self, registers: Registers, operands: &Operands, mask: u32) {
        // SAFETY: `new` chose a function that this CPU can run.
        unsafe { (self.0)(registers, operands, mask) }
    }
}
