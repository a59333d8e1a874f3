//! `mma.sp`.

use fastrand::Rng;
use stream_executor_ptx::FaultKind;

use crate::matrices::{Layout, SUMS, bits_of, check_product, problem, types_of};
use crate::support::{assert_has, case};

/// The row and the chunk that a lane's `i`th code is for, if its selector is chosen.
const ONE_LANE: Layout = |lane, i| (lane / 4 + i / 4 * 8, i % 4);
const TWO_LANES: Layout = |lane, i| (lane / 4 + i / 4 * 8, lane % 2 * 4 + i % 4);
const FOUR_LANES: Layout = |lane, i| (lane / 4 + lane % 2 * 8, (lane & 2) * 4 + i);

/// Checks both variants with each selector. `layouts` are those of A's stored half, B and the codes.
fn check_sparse(types: &str, k: usize, selectors: usize, [a, b, codes]: [Layout; 3]) {
    let bits = bits_of(types_of(types)[1]);
    let width = match bits {
        32 => 2,
        4 => 8,
        _ => 4,
    };
    let mut random = Rng::with_seed(2);
    for (variant, selector) in
        (0..selectors).flat_map(|it| [("sp", it), ("sp::ordered_metadata", it)])
    {
        let [dense, factors, sums, _] = problem(1, [16, 8, k], types_of(types), |a, b| a * b);
        let (mut stored, mut result) = (vec![Vec::new(); 16], sums.clone());
        let mut table = vec![Vec::new(); 16];
        for (row, chunk) in (0..16).flat_map(|row| (0..k / width).map(move |it| (row, it))) {
            let mut quarters = [0, 1, 2, 3];
            random.shuffle(&mut quarters);
            if variant != "sp" {
                quarters[..2].sort_unstable();
            }
            let (code, columns) = match (bits, quarters) {
                (32, [0 | 1, ..]) => (0b0100, vec![0]),
                (32, _) => (0b1110, vec![1]),
                (4, [x, y, ..]) => (y << 2 | x, vec![2 * x, 2 * x + 1, 2 * y, 2 * y + 1]),
                (_, [x, y, ..]) => (y << 2 | x, vec![x, y]),
            };
            table[row].push(code as u32);
            for column in columns.iter().map(|column| chunk * width + column) {
                stored[row].push(dense[row][column]);
                (0..8).for_each(|j| result[row][j] += dense[row][column] * factors[column][j]);
            }
        }
        let word = |lane| {
            let places = (0..8).map(|i| codes(lane, i));
            places.rfold(0, |word, (row, chunk)| word << 4 | table[row][chunk])
        };
        let metadata = std::array::from_fn(|lane| match lane % 4 * selectors / 4 == selector {
            true => word(lane),
            false => u32::MAX,
        });
        check_product(
            &format!("mma.{variant}.sync.aligned.m16n8k{k}.row.col.{types}"),
            [stored, factors, sums, result],
            [a, b, SUMS],
            Some((metadata, selector)),
        );
    }
}

#[test]
fn sparse_floats_have_the_documented_layouts() {
    let a: Layout = |lane, i| (lane / 4 + (i & 2) * 4, lane % 4 * 2 + (i & 1) + (i & 4) * 2);
    let b: Layout = |lane, i| (lane % 4 * 2 + (i & 1) + (i & 6) * 4, lane / 4);
    for types in ["f32.f16.f16.f32", "f16.f16.f16.f16", "f32.bf16.bf16.f32"] {
        check_sparse(types, 16, 4, [a, b, ONE_LANE]);
        check_sparse(types, 32, 2, [a, b, TWO_LANES]);
    }
    let a: Layout = |lane, i| (lane / 4 + (i & 1) * 8, lane % 4 + (i & 2) * 2);
    let b: Layout = |lane, i| (lane % 4 + i * 4, lane / 4);
    check_sparse("f32.tf32.tf32.f32", 16, 2, [a, b, TWO_LANES]);
}

#[test]
fn sparse_bytes_and_nibbles_have_the_documented_layouts() {
    let a: Layout = |lane, i| (lane / 4 + (i & 4) * 2, lane % 4 * 4 + (i & 3) + (i & 8) * 2);
    let b: Layout = |lane, i| (lane % 4 * 4 + (i & 3) + (i & 12) * 4, lane / 4);
    check_sparse("s32.s8.u8.s32", 64, 1, [a, b, FOUR_LANES]);
    check_sparse("f32.e4m3.e5m2.f32", 64, 1, [a, b, FOUR_LANES]);
    let a: Layout = |lane, i| (lane / 4 + (i & 8), lane % 4 * 8 + (i & 7) + (i & 16) * 2);
    let b: Layout = |lane, i| (lane % 4 * 8 + (i & 7) + (i & 24) * 4, lane / 4);
    check_sparse("satfinite.s32.s4.u4.s32", 128, 1, [a, b, FOUR_LANES]);
}

/// A product with no sums before it, in which all registers of A hold `a`, and likewise for B.
fn uniform(form: &str, [a, b, metadata]: [u32; 3], selector: u32) -> String {
    format!(
        "mov.b32 %r1, {a}; mov.b32 %r2, {b}; mov.b32 %r3, {metadata}; mov.b32 %r4, 0;
         mma.{form}.sync.aligned.row.col {{%r5, %r6, %r7, %r8}}, {{%r1, %r1, %r1, %r1}},
             {{%r2, %r2, %r2, %r2}}, {{%r4, %r4, %r4, %r4}}, %r3, {selector};
         st.global.u32 [%mine], %r5;"
    )
}

const ONES: u32 = 0x3c00_3c00;

#[test]
fn rows_of_b_that_are_not_selected_have_no_effect() {
    // The even rows of B hold 1, and the odd ones NaN.
    let body = uniform(
        "sp.m16n8k32.f32.f16.f16.f32",
        [ONES, 0x7fff_3c00, 0x8888_8888],
        0,
    );
    case(32, &body).gives(|_| 16f32.to_bits());
}

#[test]
fn undefined_metadata_faults_unless_its_elements_are_zero() {
    for (form, code) in [
        ("sp.m16n8k32.f32.f16.f16.f32", 0b0000),
        ("sp::ordered_metadata.m16n8k32.f32.f16.f16.f32", 0b0001),
        ("sp.m16n8k16.f32.tf32.tf32.f32", 0b1000),
    ] {
        let metadata = 0x4444_4440 | code;
        case(32, &uniform(form, [0, ONES, metadata], 1)).gives(|_| 0);
        case(32, &uniform(form, [ONES, ONES, metadata], 1)).faults(
            FaultKind::IllegalInstruction,
            &[&format!("sparse metadata {code:#06b} for row 0")],
        );
    }
}

#[test]
fn other_shapes_and_selectors_are_refused() {
    for (form, selector, why) in [
        ("sp.m16n8k8.f32.tf32.tf32.f32", 0, "not supported"),
        ("sp.m16n8k32.s32.s8.s8.s32", 0, "not supported"),
        ("sp.m16n8k64.s32.s4.s4.s32", 0, "not supported"),
        ("sp.m16n8k32.f32.f16.f16.f32", 2, "less than 2"),
        ("sp.m16n8k64.s32.s8.s8.s32", 1, "less than 1"),
    ] {
        let error = case(32, &uniform(form, [0; 3], selector))
            .kernel()
            .unwrap_err();
        assert_has(&error.to_string(), &[form, why]);
    }
}
