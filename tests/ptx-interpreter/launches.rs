//! The shape and the arguments of a launch, its report, and stopping it.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stream_executor_ptx::{BufferUse, ErrorKind, FaultKind, Launch, LaunchConfig, Module};

use crate::support::{HEADER, assemble, assert_has, buffer, case, for_threads};

#[test]
fn threads_and_blocks_count_along_x_first() {
    let body =
        "mov.v4.u32 {%r1, %r2, %r3, %r4}, %tid; mov.u32 %r5, %ctaid.y; mov.u32 %r6, %ctaid.z;
        mad.lo.u32 %r7, %r6, 3, %r5; mad.lo.u32 %r7, %r7, 2, %b; mov.u32 %r4, %ntid.z;
        mad.lo.u32 %r7, %r7, %r4, %r3; mad.lo.u32 %r7, %r7, 3, %r2; mad.lo.u32 %r7, %r7, 5, %r1;
        mad.wide.u32 %d1, %r7, 4, %out; mov.u32 %r8, %laneid; st.global.u32 [%d1], %r8;";
    let case = case(1, body).words(12 * 60);
    let shape = |config: &mut LaunchConfig| (config.grid, config.block) = ([2, 3, 2], [5, 3, 4]);
    let (_, out) = case
        .launch_with(&case.kernel().unwrap(), &false.into(), shape)
        .unwrap();
    assert_eq!(out, for_threads(720, |index| index % 60 % 32));
}

#[test]
fn parameters_lie_at_their_alignment() {
    let text = format!(
        "{HEADER} .entry k(.param .s8 a, .param .u64 .ptr .global .align 1 out,
             .param .align 16 .b8 s[20], .param .u16 b) .maxntid 8, 4 {{
         .reg .b32 %r<4>; .reg .b64 %d<2>; .shared .u8 byte; .shared .u64 long; .local .u32 l[3];
         ld.param.s8 %r0, [a]; ld.param.u16 %r1, [b]; ld.param.u32 %r2, [s+16];
         mov.u64 %d1, s; ld.param.u32 %r3, [%d1+4];
         ld.param.u64 %d0, [out]; st.global.v4.u32 [%d0], {{%r0, %r1, %r2, %r3}}; }}"
    );
    assemble(&text);
    let module = Module::open(&text).unwrap();
    let (signature, kernel) = (&module.signatures()[0], module.kernel("k").unwrap());
    let layout = Vec::from_iter(
        signature
            .parameters
            .iter()
            .map(|it| (it.offset, it.size, it.align)),
    );
    assert_eq!(layout, [(0, 1, 1), (8, 8, 8), (16, 20, 16), (36, 2, 2)]);
    assert_eq!(
        (signature.parameter_bytes, signature.max_threads),
        (38, Some(32))
    );
    assert_eq!(
        (kernel.static_shared_bytes(), kernel.local_bytes()),
        (16, 12)
    );

    let arguments = |config: &mut LaunchConfig| {
        config.arguments = Vec::from_iter(0x80..0x80 + 38);
        config.arguments[8..16].copy_from_slice(&config.buffers[0].address.to_le_bytes());
    };
    let (_, out) = case(1, "")
        .words(4)
        .launch_with(&kernel, &false.into(), arguments)
        .unwrap();
    assert_eq!(out, [!0x7f, 0xa5a4, 0xa3a2_a1a0, 0x9796_9594]);
}

#[test]
fn launch_that_does_not_suit_the_kernel_is_refused() {
    let text = format!("{HEADER} .entry k(.param .u64 a) .reqntid 32, 2 {{ ret; }}");
    let kernel = Module::open(&text).unwrap().kernel("k").unwrap();
    type Change = fn(&mut LaunchConfig);
    let changes: [(Change, &str); 6] = [
        (|it| it.grid[1] = 0, "is empty"),
        (|it| it.grid[2] = 1 << 16, "over the limit"),
        (|it| it.block = [u32::MAX; 3], "over the limit of 1024"),
        (|it| it.block = [64, 1, 1], "needs a block of [32, 2, 1]"),
        (|it| it.dynamic_shared_bytes = usize::MAX, "shared memory"),
        (
            |it| it.arguments.truncate(4),
            "4 bytes, but the kernel takes 8",
        ),
    ];
    for (change, words) in changes {
        let adjust = |config: &mut LaunchConfig| {
            config.block = [32, 2, 1];
            change(config);
        };
        let error = case(1, "")
            .launch_with(&kernel, &false.into(), adjust)
            .unwrap_err();
        assert_eq!(error.kind, ErrorKind::InvalidLaunch);
        assert_has(&error.message, &[words]);
    }
}

#[test]
fn report_tells_what_was_read_and_the_first_byte_that_was_not_written() {
    for (skipped, first_unwritten) in [(999, None), (0, Some(0)), (70, Some(280)), (99, Some(396))]
    {
        let body =
            format!("ld.u32 %r1, [%in]; setp.ne.u32 %p0, %t, {skipped}; @%p0 st.u32 [%mine], %r1;");
        let case = case(100, &body).input(&[1]);
        let record = |config: &mut LaunchConfig| config.buffers[0].record_writes = true;
        let (report, _) = case
            .launch_with(&case.kernel().unwrap(), &false.into(), record)
            .unwrap();
        let usage = |was_read, first_unwritten| BufferUse {
            was_read,
            was_written: !was_read,
            first_unwritten,
        };
        assert_eq!(
            report.buffers,
            [usage(false, first_unwritten), usage(true, None)]
        );
    }
}

#[test]
fn bytes_may_be_written_if_any_buffer_over_them_is_writable() {
    let case = case(4, "st.global.u32 [%mine], 1;");
    let overlap = |config: &mut LaunchConfig| {
        let same_bytes = buffer(config.buffers[0].address as *mut u32, 4, 3);
        config.buffers.insert(0, same_bytes);
    };
    let (_, out) = case
        .launch_with(&case.kernel().unwrap(), &false.into(), overlap)
        .unwrap();
    assert_eq!(out, [1; 4]);
}

#[test]
fn translation_sees_exactly_the_bytes_that_are_touched() {
    let case = case(
        32,
        "mad.wide.u32 %d1, %t, 8, %in; ld.u32 %r1, [%d1]; st.u32 [%mine], %t;",
    );
    let config = LaunchConfig {
        grid: [1; 3],
        block: [32, 1, 1],
        arguments: [0x1000u64, 0x1100].map(u64::to_le_bytes).concat(),
        ..LaunchConfig::default()
    };
    let (mut memory, calls) = ([0u64; 64], RefCell::new(Vec::new()));
    let base = memory.as_mut_ptr().cast::<u8>();
    let translate = |address: u64, size, is_write| {
        calls.borrow_mut().push((address, size, is_write));
        Some(base.wrapping_add(address as usize - 0x1000))
    };
    // SAFETY: The launch has no buffers, and the kernel's addresses translate into `memory`.
    unsafe {
        let launch = Launch::new(&case.kernel().unwrap(), config).unwrap();
        launch.work_through(&false.into(), &translate);
    }
    let reads = (0..32).map(|lane| (0x1100 + 8 * lane, 4, false));
    assert_eq!(
        calls.take(),
        Vec::from_iter(reads.chain([(0x1000, 128, true)]))
    );
    assert_eq!(memory[1], 3 << 32 | 2);
}

#[test]
fn stop_ends_every_kind_of_endless_kernel() {
    let tree = ".func tree(.reg .u32 %n) { .reg .pred %p; .reg .u32 %m; setp.eq.u32 %p, %n, 0;
        @%p ret; sub.u32 %m, %n, 1; call tree, (%m); call tree, (%m); }";
    let cases = [
        case(1024, "again: bra again;"),
        case(64, "again: bar.sync 0; bra again;"),
        case(1, "list: .branchtargets again; again: brx.idx 0, list;"),
        case(1, "call tree, (60);").module(tree),
        case(
            32,
            "wait: ld.volatile.u32 %r1, [%out]; setp.eq.u32 %p0, %r1, 0; @%p0 bra wait;",
        )
        .blocks(1 << 20),
        case(1, "").blocks(i32::MAX as u32),
    ];
    for mut case in cases {
        (case.words, case.workers) = (Some(1), 2);
        let (kernel, stop) = (case.kernel().unwrap(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(20));
                stop.store(true, Ordering::Relaxed);
            });
            let (report, _) = case.launch_with(&kernel, &stop, |_| {}).unwrap();
            assert_eq!(report.result.unwrap_err().kind, FaultKind::Stopped);
        });
    }
}

#[test]
fn fault_ends_the_blocks_that_spin_on_other_threads() {
    let mut case = case(
        1,
        "setp.eq.u32 %p0, %b, 3; @%p0 trap; wait: ld.volatile.u32 %r1, [%out]; bra wait;",
    );
    (case.blocks, case.workers) = (4, 3);
    case.faults(FaultKind::Trap, &["block (3, 0, 0)"]);
}

#[test]
fn clock_advances_by_what_a_thread_sleeps() {
    let body = "mov.u64 %d1, %globaltimer; nanosleep.u32 5000; mov.u64 %d2, %globaltimer;
        sub.u64 %d1, %d2, %d1; st.global.u32 [%out], %d1;";
    assert!((5000..6000).contains(&case(1, body).run()[0]));
}

/// Sixteen such blocks at once would be over the interpreter's limit on memory.
#[test]
fn threads_that_have_no_room_for_a_block_leave_the_grid_to_the_others() {
    let body = "
        .local .u32 large[100000];
        mov.u32 %r1, 0;
        again: add.u32 %r1, %r1, 1; st.local.u32 [large], %r1; setp.lt.u32 %p0, %r1, 1000; @%p0 bra again;
        ld.local.u32 %r1, [large]; st.u32 [%mine], %r1;";
    let mut case = case(1024, body).blocks(64);
    case.workers = 16;
    case.gives(|_| 1000);
}
