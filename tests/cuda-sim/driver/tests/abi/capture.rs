//! Which calls break a capture.

use cuda_sim::code;

use crate::gpu::*;
use crate::harness::*;

const GLOBAL: u32 = 0;
const THREAD_LOCAL: u32 = 1;
const RELAXED: u32 = 2;

violations! {
    a_destroyed_graph_is_stale: "not a live graph", |gpu| {
        let mut graph: Handle = 0;
        ok!(cuStreamBeginCapture_v2(gpu.a, GLOBAL));
        ok!(cuStreamEndCapture(gpu.a, &raw mut graph));
        ok!(cuGraphDestroy(graph));
        ok!(cuGraphDestroy(graph));
    };
}

#[test]
fn a_query_from_a_global_thread_breaks_a_global_capture() {
    passes(|| {
        let (gpu, memory) = (Gpu::open(0), alloc(4));
        fill(gpu.a, memory, 1, 4);
        for (capture_mode, thread_mode, breaks) in [
            (GLOBAL, GLOBAL, true),
            (GLOBAL, RELAXED, false),
            (GLOBAL, THREAD_LOCAL, false),
            (THREAD_LOCAL, GLOBAL, false),
        ] {
            let event = record(gpu.b);
            ok!(cuStreamBeginCapture_v2(gpu.a, capture_mode));
            fill(gpu.a, memory, 2, 4);
            let other = std::thread::spawn(move || {
                let mut mode = thread_mode;
                ok!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
                assert_eq!(mode, GLOBAL);
                poll(event)
            });
            let mut graph: Handle = 1;
            let answers = [
                other.join().unwrap(),
                status!(cuStreamEndCapture(gpu.a, &raw mut graph)),
            ];
            let broken = [
                code::STREAM_CAPTURE_UNSUPPORTED,
                code::STREAM_CAPTURE_INVALIDATED,
            ];
            assert_eq!(answers, if breaks { broken } else { [0; 2] });
            assert_eq!(graph == 0, breaks);
            assert_eq!(
                download(gpu.a, memory, 4),
                [1; 4],
                "captured work does not run"
            );
        }
    });
}

#[test]
fn an_allocation_breaks_the_threads_own_capture() {
    passes(|| {
        let (gpu, mut out) = (Gpu::open(0), 0u64);
        ok!(cuStreamBeginCapture_v2(gpu.a, THREAD_LOCAL));
        assert_eq!(
            status!(cuMemAlloc_v2(&raw mut out, 4)),
            code::STREAM_CAPTURE_UNSUPPORTED
        );
        assert_eq!(
            status!(cuStreamEndCapture(gpu.a, &raw mut out)),
            code::STREAM_CAPTURE_INVALIDATED
        );
    });
}
