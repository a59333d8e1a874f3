//! `mma`, `wmma` and `ldmatrix`.

use fastrand::Rng;
use half::{bf16, f16};
use stream_executor_ptx::FaultKind;

use crate::support::{case, for_threads};

pub(crate) fn bits_of(ty: &str) -> usize {
    match ty {
        "e4m3" | "e5m2" => 8,
        _ => ty.trim_start_matches(char::is_alphabetic).parse().unwrap(),
    }
}

/// A random integer that `ty` holds exactly, and so do the sums of its products.
fn random_element(random: &mut Rng, ty: &str) -> i32 {
    match ty {
        "b1" => random.i32(0..2),
        "u4" => random.i32(0..16),
        "u8" => random.i32(0..256),
        "s8" => random.i32(-128..128),
        _ => random.i32(-4..5),
    }
}

fn encode(ty: &str, value: i32) -> u64 {
    match ty {
        "f16" => f16::from_f32(value as f32).to_bits().into(),
        "bf16" => bf16::from_f32(value as f32).to_bits().into(),
        "e5m2" => encode("f16", value) >> 8,
        "e4m3" => {
            [0, 0x38, 0x40, 0x44, 0x48][value.unsigned_abs() as usize] | u64::from(value < 0) << 7
        }
        "f32" => (value as f32).to_bits().into(),
        // The low bits of a `tf32` must be ignored.
        "tf32" => encode("f32", value) | 0x1fff,
        "f64" => f64::from(value).to_bits(),
        _ => value as u64 & (u64::MAX >> (64 - bits_of(ty))),
    }
}

fn pack(ty: &str, values: impl IntoIterator<Item = i32>) -> Vec<u32> {
    let bits = |value| (0..bits_of(ty)).map(move |bit| (encode(ty, value) >> bit & 1) as u32);
    let bits = Vec::from_iter(values.into_iter().flat_map(bits));
    let word = |bits: &[u32]| bits.iter().rev().fold(0, |word, bit| word << 1 | bit);
    bits.chunks(32).map(word).collect()
}

pub(crate) type Rows = Vec<Vec<i32>>;

/// Returns A, B, C and `A * B + C`.
pub(crate) fn problem(
    seed: u64,
    [m, n, k]: [usize; 3],
    [_, a, b, c]: [&str; 4],
    times: fn(i32, i32) -> i32,
) -> [Rows; 4] {
    let mut random = Rng::with_seed(seed);
    let mut matrix = |ty, rows, columns| {
        let mut row = |_| Vec::from_iter((0..columns).map(|_| random_element(&mut random, ty)));
        Vec::from_iter((0..rows).map(&mut row))
    };
    let (a, b, c) = (matrix(a, m, k), matrix(b, k, n), matrix(c, m, n));
    let sum = |i: usize, j: usize| (0..k).map(|x| times(a[i][x], b[x][j])).sum::<i32>() + c[i][j];
    let d = Vec::from_iter((0..m).map(|i| Vec::from_iter((0..n).map(|j| sum(i, j)))));
    [a, b, c, d]
}

/// "{%r10, %r11}", and the names in it.
fn registers(ty: &str, first: usize, count: usize) -> (String, Vec<String>) {
    let stem = if ty == "f64" { "%x" } else { "%r" };
    let names = Vec::from_iter((first..first + count).map(|nth| format!("{stem}{nth}")));
    (format!("{{{}}}", names.join(", ")), names)
}

/// The row and the column of a lane's element, from the lane and the element's number.
pub(crate) type Layout = fn(usize, usize) -> (usize, usize);

pub(crate) const SUMS: Layout = |lane, i| (lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2);

/// Gives each lane its elements as `layouts` says for A, B and C, and checks those of D.
fn check_mma(form: &str, shape @ [m, n, k]: [usize; 3], layouts: [Layout; 3]) {
    let times = if form.contains("xor") {
        |a, b| a ^ b
    } else {
        |a, b| a * b
    };
    // `m8n8k4` of f16 has four products, whose matrices are stacked here.
    let types = types_of(form);
    let products = if k == 4 && types[1] == "f16" { 4 } else { 1 };
    let problems = Vec::from_iter((0..products).map(|seed| problem(seed, shape, types, times)));
    let stack = |nth: usize| problems.iter().flat_map(|it| it[nth].clone()).collect();
    let mnemonic = format!("mma.sync.aligned.m{m}n{n}k{k}.{form}");
    check_product(&mnemonic, std::array::from_fn(stack), layouts, None);
}

/// The types of D, A, B and C.
pub(crate) fn types_of(form: &str) -> [&str; 4] {
    let is_type = |it: &&str| it.ends_with(char::is_numeric) && !it.starts_with('m');
    Vec::from_iter(form.split('.').filter(is_type))
        .try_into()
        .unwrap()
}

/// Checks that A, B and C give D. `sparse` has each lane's metadata, and the selector.
pub(crate) fn check_product(
    mnemonic: &str,
    matrices: [Rows; 4],
    layouts: [Layout; 3],
    sparse: Option<([u32; 32], usize)>,
) {
    let types = types_of(mnemonic);
    let (mut body, mut stores) = (".reg .f64 %x<64>;".to_owned(), String::new());
    let (mut lists, mut input, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for (nth, matrix) in matrices.iter().enumerate() {
        let (ty, layout) = (types[(nth + 1) % 4], layouts[nth.min(2)]);
        let count = matrix.len() * matrix[0].len() / 32;
        let elements = (0..32 * count).map(|index| layout(index / count, index % count));
        let words = pack(ty, elements.map(|(row, column)| matrix[row][column]));
        let (bytes, size) = (words.len() / 8, if ty == "f64" { 8 } else { 4 });
        let (list, names) = registers(ty, 10 + 10 * nth, bytes / size);
        lists.push(list);
        for (index, name) in names.iter().enumerate() {
            let (bits, offset) = (8 * size, index * size);
            match nth {
                3 => {
                    stores += &format!(
                        "mad.wide.u32 %d1, %t, {bytes}, %out; st.b{bits} [%d1+{offset}], {name};"
                    )
                }
                _ => {
                    body += &format!(
                        "mad.wide.u32 %d1, %t, {bytes}, %in; ld.b{bits} {name}, [%d1+{}];",
                        4 * input.len() + offset
                    )
                }
            }
        }
        if nth == 3 {
            expected = words
        } else {
            input.extend(words)
        }
    }
    lists.rotate_right(1);
    if let Some((metadata, selector)) = sparse {
        let at = 4 * input.len();
        body += &format!("mad.wide.u32 %d1, %t, 4, %in; ld.b32 %r1, [%d1+{at}];");
        input.extend(metadata);
        lists.push(format!("%r1, {selector}"));
    }
    body += &format!("{mnemonic} {}; {stores}", lists.join(", "));
    assert_eq!(
        case(32, &body).input(&input).words(expected.len()).run(),
        expected,
        "{mnemonic}"
    );
}

#[test]
fn mma_of_floats_has_the_documented_layouts() {
    let a: Layout = |lane, i| (lane / 4 + (i & 2) * 4, lane % 4 * 2 + (i & 1) + (i & 4) * 2);
    let b: Layout = |lane, i| (lane % 4 * 2 + (i & 1) + (i & 2) * 4, lane / 4);
    for types in ["f32.f16.f16.f32", "f16.f16.f16.f16", "f32.bf16.bf16.f32"] {
        check_mma(&format!("row.col.{types}"), [16, 8, 16], [a, b, SUMS]);
        check_mma(&format!("row.col.{types}"), [16, 8, 8], [a, b, SUMS]);
    }
    let a: Layout = |lane, i| (lane / 4 + (i & 1) * 8, lane % 4 + (i & 2) * 2);
    let b: Layout = |lane, i| (lane % 4 + i * 4, lane / 4);
    check_mma("row.col.f32.tf32.tf32.f32", [16, 8, 4], [a, b, SUMS]);
    check_mma("row.col.f32.tf32.tf32.f32", [16, 8, 8], [a, b, SUMS]);
    let a: Layout = |lane, i| (lane / 4 + (i & 1) * 8, lane % 4 + (i & 6) * 2);
    for shape in [[8, 8, 4], [16, 8, 4], [16, 8, 8], [16, 8, 16]] {
        check_mma("row.col.f64.f64.f64.f64", shape, [a, b, SUMS]);
    }
}

#[test]
fn mma_of_bytes_and_bits_has_the_documented_layouts() {
    let a: Layout = |lane, i| (lane / 4 + (i & 4) * 2, lane % 4 * 4 + (i & 3) + (i & 8) * 2);
    let b: Layout = |lane, i| (lane % 4 * 4 + (i & 3) + (i & 4) * 4, lane / 4);
    for shape in [[8, 8, 16], [16, 8, 16], [16, 8, 32]] {
        check_mma("row.col.s32.s8.u8.s32", shape, [a, b, SUMS]);
    }
    for shape in [[16, 8, 16], [16, 8, 32]] {
        check_mma("row.col.f32.e4m3.e5m2.f32", shape, [a, b, SUMS]);
        check_mma("row.col.f16.e5m2.e4m3.f16", shape, [a, b, SUMS]);
    }
    let a: Layout = |lane, i| (lane / 4 + (i & 8), lane % 4 * 8 + (i & 7) + (i & 16) * 2);
    let b: Layout = |lane, i| (lane % 4 * 8 + (i & 7) + (i & 8) * 4, lane / 4);
    for shape in [[8, 8, 32], [16, 8, 32], [16, 8, 64]] {
        check_mma("row.col.satfinite.s32.u4.s4.s32", shape, [a, b, SUMS]);
    }
    let a: Layout = |lane, i| {
        (
            lane / 4 + (i & 32) / 4,
            lane % 4 * 32 + (i & 31) + (i & 64) * 2,
        )
    };
    let b: Layout = |lane, i| (lane % 4 * 32 + (i & 31) + (i & 32) * 4, lane / 4);
    for shape in [[8, 8, 128], [16, 8, 128], [16, 8, 256]] {
        check_mma("row.col.s32.b1.b1.s32.xor.popc", shape, [a, b, SUMS]);
        check_mma("row.col.s32.b1.b1.s32.and.popc", shape, [a, b, SUMS]);
    }
}

#[test]
fn mma_of_quad_pairs_has_the_documented_layouts() {
    // Lanes 0 to 3 and 16 to 19 hold the first product, and so on.
    let along: Layout = |lane, i| ((lane & 12) * 2 + lane % 4 + lane / 16 * 4, i);
    let singles: Layout = |lane, i| {
        let row = (lane & 12) * 2 + (lane & 1) + (i & 2) + lane / 16 * 4;
        (row, (i & 4) + (lane & 2) + (i & 1))
    };
    let a_by_columns: Layout = |lane, i| ((lane & 12) * 2 + i + lane / 16 * 4, lane % 4);
    let b_by_columns: Layout = |lane, i| ((lane & 12) + i, lane % 4 + lane / 16 * 4);
    let b_by_rows: Layout = |lane, i| (lane % 16, i + lane / 16 * 4);
    for (first, a) in [("row", along), ("col", a_by_columns)] {
        for (second, b) in [("row", b_by_rows), ("col", b_by_columns)] {
            for (sum, c) in [("f16", along), ("f32", singles)] {
                let form = format!("{first}.{second}.{sum}.f16.f16.{sum}");
                check_mma(&form, [8, 8, 4], [a, b, c]);
            }
        }
    }
}

#[test]
fn mma_of_doubles_rounds_each_step_as_it_is_told() {
    // Four products of 2^-60 are added to 1 and to -1. The result is how far each has moved.
    for (rounding, up, down) in [("rn", 0, 0), ("rp", 4, -4), ("rm", 0, 0), ("rz", 0, -4)] {
        for (register, moved) in [("%d3", up), ("%d4", down)] {
            let body = format!(
                "mov.f64 %d0, 0d3E10000000000000; mov.f64 %d1, 1.0; mov.f64 %d2, -1.0;
                 mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64.{rounding} {{%d3, %d4}}, {{%d0}}, {{%d0}}, {{%d1, %d2}};
                 st.global.u32 [%mine], {register};"
            );
            case(32, &body).gives(|_| moved as u32);
        }
    }
}

#[test]
fn integer_mma_wraps_unless_it_saturates() {
    for (modifier, expected) in [("", 1 << 31 | 15), (".satfinite", i32::MAX as u32)] {
        let body = format!(
            "mov.b32 %r1, 0x01010101; mov.b32 %r2, 0x7fffffff;
             mma.sync.aligned.m8n8k16.row.col{modifier}.s32.s8.s8.s32 {{%r3, %r4}}, {{%r1}}, {{%r1}}, {{%r2, %r2}};
             st.global.u32 [%mine], %r4;"
        );
        case(32, &body).gives(|_| expected);
    }
}

#[test]
fn wmma_multiplies_matrices_in_memory() {
    let forms = [
        ([16, 16, 16], "f16", "f32", ["row", "col"], [8, 8, 8]),
        ([16, 16, 16], "f16", "f16", ["col", "row"], [8, 8, 4]),
        ([32, 8, 16], "f16", "f32", ["row", "row"], [8, 8, 8]),
        ([8, 32, 16], "bf16", "f32", ["col", "col"], [2, 8, 8]),
        ([32, 8, 16], "s8", "s32", ["row", "col"], [4, 1, 8]),
        ([16, 16, 8], "tf32", "f32", ["row", "row"], [4, 4, 8]),
        ([8, 8, 4], "f64", "f64", ["row", "col"], [1, 1, 2]),
        ([8, 8, 32], "s4", "s32", ["row", "col"], [1, 1, 2]),
    ];
    for (sizes @ [m, n, k], factor, sum, [first, second], counts) in forms {
        let shape = format!("m{m}n{n}k{k}");
        let [a, b, c, d] = problem(1, sizes, [sum, factor, factor, sum], |a, b| a * b);
        let (mut body, mut input, mut lists) =
            (".reg .f64 %x<64>;".to_owned(), Vec::new(), Vec::new());
        let loads = [
            ("a", a, factor, first),
            ("b", b, factor, second),
            ("c", c, sum, "col"),
        ];
        for (nth, (name, mut lines, ty, layout)) in loads.into_iter().enumerate() {
            if layout == "col" {
                lines = Vec::from_iter(
                    (0..lines[0].len()).map(|j| lines.iter().map(|row| row[j]).collect()),
                );
            }
            let (list, stride) = (
                registers(ty, 10 + 10 * nth, counts[nth]).0,
                2 * lines[0].len(),
            );
            let at = 4 * input.len();
            body += &format!(
                "wmma.load.{name}.sync.aligned.{layout}.{shape}.global.{ty} {list}, [%in+{at}], {stride};"
            );
            // Each line is followed by as much padding.
            input.extend(pack(
                ty,
                lines
                    .iter()
                    .flat_map(|line| [line.clone(), vec![1; line.len()]].concat()),
            ));
            lists.push(list);
        }
        let types = if factor == "f16" {
            format!("{sum}.{sum}")
        } else {
            format!("{sum}.{factor}.{factor}.{sum}")
        };
        body += &format!(
            "wmma.mma.sync.aligned.{first}.{second}.{shape}.{types} {0}, {1};
             wmma.store.d.sync.aligned.row.{shape}.{sum} [%out], {0};",
            lists[2],
            lists.join(", ")
        );
        let expected = pack(sum, d.concat());
        let case = case(32, &body).input(&input).words(expected.len());
        assert_eq!(case.run(), expected, "{shape} of {factor}");
        case.words(expected.len() - 1)
            .faults(FaultKind::IllegalAddress, &["out-of-bounds write"]);
    }
}

#[test]
fn ldmatrix_takes_a_row_from_each_lane() {
    // Element `i` of shared memory holds `i`, and lane `l` gives the row `31 - l`.
    let setup =
        ".shared .align 16 .u16 tiles[256]; mov.u32 %r1, tiles; mad.lo.u32 %r2, %t, 16, %r1;
        mad.wide.u32 %d1, %t, 16, %in; cp.async.cg.shared.global [%r2], [%d1], 16;
        cp.async.wait_all;
        bar.sync 0; xor.b32 %r3, %t, 31; mad.lo.u32 %r3, %r3, 16, %r1;";
    let input = for_threads(128, |word| (2 * word) | (2 * word + 1) << 16);
    let element = |row: u32, column: u32| (31 - 24 - row) * 8 + column;
    let plain = |t: u32| element(t / 4, t % 4 * 2) | element(t / 4, t % 4 * 2 + 1) << 16;
    let transposed = |t: u32| element(t % 4 * 2, t / 4) | element(t % 4 * 2 + 1, t / 4) << 16;
    let case = |instructions: &str| {
        let body = format!("{setup} {instructions} st.global.u32 [%mine], %r7;");
        case(32, &body).input(&input).checked()
    };
    let load = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r4, %r5, %r6, %r7}, [%r3];";
    case(load).gives(plain);
    case(&load.replace("x4", "x4.trans")).gives(transposed);
    case(&format!(
        "{load} movmatrix.sync.aligned.m8n8.trans.b16 %r7, %r7;"
    ))
    .gives(transposed);
    let store = "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r2], {%r7};
        mad.lo.u32 %r2, %t, 4, %r1; ld.shared.u32 %r7, [%r2];";
    case(&format!("{load} {store}")).gives(transposed);
}

#[test]
fn matrix_operation_needs_the_whole_warp() {
    let case = case(20, "movmatrix.sync.aligned.m8n8.trans.b16 %r1, %t;");
    case.faults(
        FaultKind::IllegalInstruction,
        &["only the lanes 0x000fffff"],
    );
}
