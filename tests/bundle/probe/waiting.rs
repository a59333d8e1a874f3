//! What it costs to learn that work has ended, and whether a fault is learnt of at all.

use std::ffi::c_void;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use cudarc::driver::{result, sys};

use crate::gpu::{Event, Flag, Gpu, Stream, check, process_cpu_time, time};

const FAULT_AFTER: u32 = 200;
/// A sleeping thread that has not woken after this long counts as hung.
const TIME_LIMIT: Duration = Duration::from_secs(5);

/// Sleeps on an event behind what `stream` has queued, of which a kernel is about to trap.
fn wake_on_fault(stream: Stream, start: Instant) -> String {
    let event = Event::new(true);
    stream.record(event);
    std::thread::spawn(|| {
        std::thread::sleep(TIME_LIMIT);
        println!("NO: it was still asleep after {TIME_LIMIT:?}");
        // SAFETY: it ends the process. An ordinary exit might wait for the sleeping thread.
        unsafe { libc::_exit(0) }
    });
    let status = event.synchronize();
    let late = start
        .elapsed()
        .saturating_sub(Duration::from_millis(FAULT_AFTER.into()));
    format!("yes: it woke {late:.1?} after the fault, with {status:?}")
}

pub(crate) fn fault_in_own_stream(gpu: Gpu) -> String {
    let (stream, start) = (gpu.stream(), Instant::now());
    stream.trap_after(FAULT_AFTER);
    wake_on_fault(stream, start)
}

pub(crate) fn fault_in_another_stream(gpu: Gpu) -> String {
    let (stream, other) = (gpu.stream(), gpu.stream());
    stream.pause(10_000);
    let start = Instant::now();
    other.trap_after(FAULT_AFTER);
    wake_on_fault(stream, start)
}

/// Times round trips that end with `wait`, behind an empty kernel and behind one of 5 ms.
fn round_trips(gpu: Gpu, mut wait: impl FnMut(Stream)) -> String {
    let stream = gpu.stream();
    let figures = [(0, 2000), (5, 200)].map(|(milliseconds, rounds)| {
        let (start, cpu) = (Instant::now(), process_cpu_time());
        let mut times = Vec::from_iter((0..rounds).map(|_| {
            let trip = time(|| {
                stream.pause(milliseconds);
                wait(stream);
            });
            trip.saturating_sub(Duration::from_millis(milliseconds.into()))
        }));
        let load = 100.0 * (process_cpu_time() - cpu).div_duration_f64(start.elapsed());
        times.sort();
        let (median, p99) = (times[rounds / 2], times[rounds * 99 / 100]);
        format!("{milliseconds} ms kernel: +{median:.1?}, p99 +{p99:.1?}, {load:.0}% CPU")
    });
    figures.join("; ")
}

pub(crate) fn blocking_event(gpu: Gpu) -> String {
    let event = Event::new(true);
    round_trips(gpu, |stream| {
        stream.record(event);
        check(event.synchronize());
    })
}

pub(crate) fn polled_event(gpu: Gpu) -> String {
    let event = Event::new(false);
    round_trips(gpu, |stream| {
        stream.record(event);
        event.poll();
    })
}

pub(crate) fn stream_synchronize(gpu: Gpu) -> String {
    round_trips(gpu, Stream::synchronize)
}

pub(crate) fn mapped_flag(gpu: Gpu) -> String {
    let (flag, mut round) = (Flag::new(), 0);
    round_trips(gpu, |stream| {
        round += 1;
        // SAFETY: this is the flag's address on the device.
        check(unsafe { sys::cuStreamWriteValue32_v2(stream.raw, flag.on_device, round, 0) });
        flag.wait_for(round);
    })
}

pub(crate) fn host_function(gpu: Gpu) -> String {
    unsafe extern "C" fn signal(sender: *mut c_void) {
        // SAFETY: the pointer is the leaked sender below.
        unsafe { &*sender.cast::<Sender<()>>() }.send(()).ok();
    }
    let (sender, receiver) = channel::<()>();
    let sender = Box::into_raw(Box::new(sender));
    round_trips(gpu, |stream| {
        // SAFETY: `signal` makes no CUDA call, and its argument is never freed.
        unsafe { result::stream::launch_host_function(stream.raw, signal, sender.cast()) }.unwrap();
        receiver.recv().unwrap();
    })
}

pub(crate) fn record_cost(gpu: Gpu) -> String {
    const BATCH: u32 = 200;
    let stream = gpu.stream();
    let mut best = [[Duration::MAX; 2]; 3];
    let events = [None, Some(Event::new(false)), Some(Event::new(true))];
    for _ in 0..20 {
        for (event, [queued, finished]) in events.iter().zip(&mut best) {
            let start = Instant::now();
            for _ in 0..BATCH {
                stream.pause(0);
                event.inspect(|&event| stream.record(event));
            }
            *queued = (start.elapsed() / BATCH).min(*queued);
            stream.synchronize();
            *finished = (start.elapsed() / BATCH).min(*finished);
        }
    }
    let [alone, plain, blocking] =
        best.map(|[queued, finished]| format!("{queued:.2?}/{finished:.2?}"));
    format!("to queue/to finish: alone {alone}, plain record {plain}, blocking record {blocking}")
}
