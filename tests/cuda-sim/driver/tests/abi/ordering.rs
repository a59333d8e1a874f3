//! Happens-before: races are found under every schedule, and each kind of order is honoured.

use crate::gpu::*;
use crate::harness::*;

violations! {
    two_writes_race: "race on the allocation", |gpu| {
        let memory = alloc(64);
        fill(gpu.a, memory, 1, 33);
        fill(gpu.b, memory + 32, 2, 32);
        sync(gpu.b);
        sync(gpu.a);
    };
    a_read_races_with_an_earlier_write: "race on the allocation", |gpu| {
        let memory = alloc(64);
        fill(gpu.a, memory, 1, 64);
        download(gpu.b, memory, 64);
        sync(gpu.a);
    };
    a_write_races_with_a_kernels_read: "race on the allocation", |gpu| {
        let (x, y) = (alloc(64), alloc(64));
        gpu.saxpy(gpu.a, 16, x, y);
        fill(gpu.b, x, 0, 4);
        sync(gpu.a);
        sync(gpu.b);
    };
    an_event_does_not_cover_later_work: "race on the allocation", |gpu| {
        let (memory, event) = (alloc(4), record(gpu.a));
        fill(gpu.a, memory, 1, 4);
        ok!(cuStreamWaitEvent(gpu.b, event, 0));
        download(gpu.b, memory, 4);
        sync(gpu.a);
    };
    a_wait_does_not_follow_a_later_record: "race on the allocation", |gpu| {
        let (memory, event) = (alloc(4), record(gpu.a));
        ok!(cuStreamWaitEvent(gpu.b, event, 0));
        fill(gpu.a, memory, 1, 4);
        ok!(cuEventRecord(event, gpu.a));
        download(gpu.b, memory, 4);
        sync(gpu.a);
    };
    a_draining_free_orders_nothing: "race on the allocation", |gpu| {
        let memory = alloc(4);
        fill(gpu.a, memory, 1, 4);
        ok!(cuMemFree_v2(alloc(4)));
        download(gpu.b, memory, 4);
        sync(gpu.a);
    };
    copies_race_on_pinned_memory: "race on the allocation", |gpu| {
        let staging = pin(4);
        ok!(cuMemcpyDtoHAsync_v2(staging, alloc(4), 4, gpu.a));
        ok!(cuMemcpyHtoDAsync_v2(alloc(4), staging, 4, gpu.b));
        sync(gpu.a);
        sync(gpu.b);
    };
}

#[test]
fn events_order_streams_transitively() {
    passes(|| {
        let gpu = Gpu::open(0);
        let (memory, third) = (alloc(4), get!(Handle, cuStreamCreate(1)));
        gpu.pause(gpu.a, 5, 0);
        fill(gpu.a, memory, 7, 4);
        let event = record(gpu.a);
        ok!(cuStreamWaitEvent(gpu.b, event, 0));
        ok!(cuEventRecord(event, gpu.b));
        ok!(cuStreamWaitEvent(third, event, 0));
        ok!(cuEventDestroy_v2(event));
        ok!(cuStreamDestroy_v2(gpu.a));
        assert_eq!(download(third, memory, 4), [7; 4]);
    });
}

#[test]
fn each_way_of_seeing_completion_orders_later_work() {
    let ways: [fn(Handle); 4] = [
        sync,
        |stream| assert_eq!(poll(record(stream)), 0),
        |stream| ok!(cuStreamSynchronize(stream)),
        |stream| while status!(cuStreamQuery(stream)) != 0 {},
    ];
    passes(|| {
        let gpu = Gpu::open(0);
        let memory = alloc(4);
        for (value, see) in (1..).zip(ways) {
            let stream = get!(Handle, cuStreamCreate(1));
            fill(stream, memory, value, 4);
            see(stream);
            ok!(cuStreamDestroy_v2(stream));
            assert_eq!(download(gpu.b, memory, 4), [value; 4]);
        }
    });
}

#[test]
fn shared_reads_and_neighbouring_writes_do_not_race() {
    passes(|| {
        let gpu = Gpu::open(0);
        let (x, y) = (alloc(64), alloc(128));
        ok!(cuMemsetD32Async(x, 1f32.to_bits(), 16, gpu.a));
        ok!(cuMemsetD32Async(y, 2f32.to_bits(), 32, gpu.a));
        sync(gpu.a);
        gpu.saxpy(gpu.a, 16, x, y);
        gpu.saxpy(gpu.b, 16, x, y + 64);
        sync(gpu.a);
        assert_eq!(download(gpu.b, y, 128), 5f32.to_le_bytes().repeat(32));
    });
}

#[test]
fn many_threads_work_at_once() {
    passes_on((0..9).map(cuda_sim::Config::new), || {
        let work = |value: u8| {
            let gpu = Gpu::open(0);
            for _ in 0..20 {
                let memory = alloc(8);
                gpu.pause(gpu.a, u64::from(value % 2), 0);
                fill(gpu.a, memory, value, 8);
                ok!(cuStreamWaitEvent(gpu.b, record(gpu.a), 0));
                assert_eq!(download(gpu.b, memory, 8), [value; 8]);
                ok!(cuMemFree_v2(memory));
            }
        };
        std::thread::scope(|scope| (0..6).for_each(|value| drop(scope.spawn(move || work(value)))));
        assert_eq!(control().live().device_bytes, 0);
    });
}
