//! Branches, and how lanes part and meet again.

use fastrand::Rng;

use crate::support::case;

#[test]
fn each_lane_loops_its_own_number_of_times() {
    let body = "mov.u32 %r1, 0; mov.u32 %r2, %t;
        again: add.u32 %r1, %r1, %r2;
        sub.s32 %r2, %r2, 1; setp.gt.s32 %p0, %r2, 0; @%p0 bra again;
        st.global.u32 [%mine], %r1;";
    case(70, body).gives(|t| t * (t + 1) / 2);
}

#[test]
fn lanes_meet_again_after_a_block_that_is_laid_out_last() {
    let body = "and.b32 %r1, %t, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra cold;
        join: activemask.b32 %r2; st.global.u32 [%mine], %r2; ret;
        cold: st.global.u32 [%mine], 1; bra join;";
    case(32, body).gives(|_| u32::MAX);
}

#[test]
fn lanes_meet_again_after_a_loop_whose_exit_comes_first() {
    let body = "mov.u32 %r1, %t; bra head;
        done: activemask.b32 %r2; st.global.u32 [%mine], %r2; ret;
        head: setp.eq.u32 %p0, %r1, 0; @%p0 bra done;
        sub.u32 %r1, %r1, 1; bra head;";
    case(32, body).gives(|_| u32::MAX);
}

#[test]
fn indexed_branch_sends_each_lane_to_its_label() {
    let body = "rem.u32 %r1, %t, 3; list: .branchtargets a, b, c; brx.idx %r1, list;
        a: st.global.u32 [%mine], 10; ret;
        b: st.global.u32 [%mine], 11; exit;
        c: st.global.u32 [%mine], 12;";
    case(40, body).gives(|t| 10 + t % 3);
}

#[test]
fn inner_scopes_have_their_own_labels_and_registers() {
    let scope = "{ .reg .b32 %r2; mov.u32 %r2, 0; bra skip; mov.u32 %r2, 100;
        skip: add.u32 %r1, %r1, %r2; add.u32 %r1, %r1, 1; }";
    let body = format!(
        "mov.u32 %r1, 0; mov.u32 %r2, 40; {scope} {scope}
         add.u32 %r1, %r1, %r2; st.global.u32 [%mine], %r1;"
    );
    case(1, &body).gives(|_| 42);
}

#[test]
fn value_from_the_last_iteration_keeps_its_slot() {
    // `%r2` is first written after it is read, and `%r5` could take its slot if it seemed dead.
    let body = "mov.u32 %r1, 0; mov.u32 %r3, 0;
        again: mul.lo.u32 %r5, %r1, 1000; st.global.u32 [%mine], %r5;
        setp.ne.u32 %p0, %r1, 0; @%p0 add.u32 %r3, %r3, %r2;
        add.u32 %r2, %r1, 7; add.u32 %r6, %r1, 99; st.global.u32 [%mine], %r6;
        add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 3; @%p1 bra again;
        st.global.u32 [%mine], %r3;";
    case(2, body).gives(|_| 7 + 8);
}

#[test]
fn advice_for_caches_and_profilers_changes_nothing() {
    let body = "griddepcontrol.wait; griddepcontrol.launch_dependents; pmevent 1;
        prefetch.global.L2 [%in+4096]; createpolicy.fractional.L2::evict_last.b64 %d1, 0.5;
        st.global.L2::cache_hint.u32 [%mine], %t, %d1;";
    case(2, body).gives(|t| t);
}

/// A block of a random program: some steps `d = a * 3 + b`, which some lanes skip, and then a
/// branch.
struct Block {
    steps: Vec<([usize; 3], bool)>,
    tested: usize,
    target: usize,
}

const BLOCKS: usize = 12;
const REGISTERS: usize = 24;
const FUEL: u32 = 20;

fn random_program(random: &mut Rng) -> Vec<Block> {
    // Most registers are used only in a few blocks, so that their slots are shared.
    let mut block = |nth: usize| {
        let mut register = || 1 + (2 * nth + random.usize(..5)) % REGISTERS;
        let operands = [(); 3].map(|()| [register(), register(), register()]);
        Block {
            tested: register(),
            steps: operands.map(|it| (it, random.bool())).into(),
            target: random.usize(..BLOCKS),
        }
    };
    (0..BLOCKS).map(&mut block).collect()
}

/// The first step of each block writes its destination afresh. The result is a digest in `%r40`.
fn program_text(blocks: &[Block]) -> String {
    let mut text = format!("mov.u32 %r40, 0; mov.u32 %r41, {FUEL}; setp.lt.u32 %p1, %t, 13;\n");
    (1..=REGISTERS).for_each(|r| text += &format!("mad.lo.u32 %r{r}, %t, {r}, {r};\n"));
    for (
        nth,
        Block {
            steps,
            tested,
            target,
        },
    ) in blocks.iter().enumerate()
    {
        text += &format!("L{nth}: add.u32 %r{}, %r40, %t;\n", steps[0].0[0]);
        for ([d, a, b], is_guarded) in &steps[1..] {
            let guard = if *is_guarded { "@%p1" } else { "" };
            text += &format!("{guard} mad.lo.u32 %r{d}, %r{a}, 3, %r{b};\n");
        }
        text += &format!(
            "mad.lo.u32 %r40, %r40, 31, %r{tested}; and.b32 %r42, %r40, 4; sub.s32 %r41, %r41, 1;
             setp.ne.u32 %p0, %r42, 0; setp.gt.and.s32 %p0, %r41, 0, %p0; @%p0 bra L{target};\n"
        );
    }
    text + "st.global.u32 [%mine], %r40;"
}

fn run_one_thread(blocks: &[Block], t: u32) -> u32 {
    let mut r = Vec::from_iter((0..=REGISTERS as u32).map(|r| t * r + r));
    let (mut digest, mut fuel, mut next) = (0u32, FUEL as i32, 0);
    while let Some(block) = blocks.get(next) {
        r[block.steps[0].0[0]] = digest.wrapping_add(t);
        for &([d, a, b], is_guarded) in &block.steps[1..] {
            if !is_guarded || t < 13 {
                r[d] = r[a].wrapping_mul(3).wrapping_add(r[b]);
            }
        }
        (digest, fuel) = (
            digest.wrapping_mul(31).wrapping_add(r[block.tested]),
            fuel - 1,
        );
        next = if digest & 4 != 0 && fuel > 0 {
            block.target
        } else {
            next + 1
        };
    }
    digest
}

#[test]
fn random_control_flow_gives_what_each_thread_would_alone() {
    for seed in 0..200 {
        let blocks = random_program(&mut Rng::with_seed(seed));
        case(40, &program_text(&blocks)).gives(|t| run_one_thread(&blocks, t));
    }
}
