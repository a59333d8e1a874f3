//! Measures, with raw cudarc, the driver behaviour that the CUDA backend is designed around and
//! that NVIDIA does not document.
//!
//! Each measurement runs in a process of its own: some fault the device, and some may hang. One
//! runs at a time and the parent opens no context, so a GPU in exclusive-process mode will do.
//!
//! An argument keeps only the measurements whose names contain it. `--list` prints the names.

mod blocking;
mod costs;
mod gpu;
mod waiting;

use std::io;
use std::process::{Command, ExitCode};

use gpu::Gpu;

/// Set in a child to the name of its measurement.
const CHILD: &str = "DRIVER_PROBE_CHILD";

type Measurement = (&'static str, fn(Gpu) -> String);

const QUESTIONS: [(&str, &[Measurement]); 5] = [
    (
        "Does a thread asleep in cuEventSynchronize wake on a fault, and how soon?",
        &[
            ("fault in its stream", waiting::fault_in_own_stream),
            ("fault in another", waiting::fault_in_another_stream),
        ],
    ),
    (
        "What does a round trip add to a kernel's own time, and how busy is the CPU?",
        &[
            ("blocking event", waiting::blocking_event),
            ("polled event", waiting::polled_event),
            ("stream synchronise", waiting::stream_synchronize),
            ("mapped flag", waiting::mapped_flag),
            ("host function", waiting::host_function),
        ],
    ),
    (
        "What does BLOCKING_SYNC add to a record, and how deep is the launch queue?",
        &[
            ("launch and record", waiting::record_cost),
            ("queue depth", blocking::queue_depth),
        ],
    ),
    (
        "Which calls block behind a kernel of 1 s, and do they block other threads?",
        &[
            ("cuMemAlloc", blocking::allocate),
            ("cuMemFree", blocking::free),
            ("cuMemHostAlloc", blocking::allocate_pinned),
            ("cuMemFreeHost", blocking::free_pinned),
            ("cuMemAllocAsync", blocking::allocate_and_free_in_order),
            ("pageable upload", blocking::pageable_upload),
            ("pageable download", blocking::pageable_download),
            ("cuModuleLoadDataEx", blocking::load),
            ("cuModuleGetFunction", blocking::get_function),
            ("cuModuleUnload", blocking::unload),
            ("cuStreamCreate", blocking::create_stream),
            ("cuStreamDestroy", blocking::destroy_stream),
            ("cuEventCreate", blocking::create_event),
        ],
    ),
    (
        "What is each cost of the timing model? Times of calls are medians.",
        &[
            ("a launch", costs::launch),
            ("start of work", costs::start_delay),
            ("two kernels", costs::overlap),
            ("pinned upload", costs::upload),
            ("pinned download", costs::download),
            ("copy on the device", costs::device_copy),
            ("fill", costs::fill),
            ("events", costs::events),
            ("thread state", costs::thread_state),
            ("device memory", costs::device_memory),
            ("pinned memory", costs::pinned_memory),
            ("pool memory", costs::pool_memory),
            ("cuStreamSynchronize", costs::stream_synchronize),
            ("cuEventSynchronize", costs::event_synchronize),
        ],
    ),
];

/// Runs the measurement `name` in a child, and gives its figures or why there are none.
fn measure(name: &str) -> io::Result<Result<String, String>> {
    let output = Command::new(std::env::current_exe()?)
        .env(CHILD, name)
        .output()?;
    let text = |bytes| Vec::from_iter(String::from_utf8_lossy(bytes).split_whitespace()).join(" ");
    Ok(match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(format!(
            "NO RESULT ({}): {}",
            output.status,
            text(&output.stderr)
        )),
    })
}

fn all() -> impl Iterator<Item = &'static Measurement> {
    QUESTIONS.iter().flat_map(|(_, measurements)| *measurements)
}

fn main() -> io::Result<ExitCode> {
    let unknown = |name| io::Error::other(format!("no measurement has `{name}` in its name"));
    if let Ok(wanted) = std::env::var(CHILD) {
        let (_, run) = (all().find(|(name, _)| *name == wanted)).ok_or_else(|| unknown(&wanted))?;
        // SAFETY: it only arms a signal, which ends a measurement that hangs.
        unsafe { libc::alarm(30) };
        println!("{}", run(Gpu::open()));
        return Ok(ExitCode::SUCCESS);
    }

    let filter = std::env::args().nth(1).unwrap_or_default();
    if filter == "--list" {
        all().for_each(|(name, _)| println!("{name}"));
        return Ok(ExitCode::SUCCESS);
    }
    let is_chosen = |(name, _): &&Measurement| name.contains(&filter);
    all().find(is_chosen).ok_or_else(|| unknown(&filter))?;
    if cuda_sim::Control::attach().is_some() {
        println!("SIMULATED DRIVER: these figures say nothing about a GPU.");
    }
    let mut status = ExitCode::SUCCESS;
    for ((question, measurements), number) in QUESTIONS.into_iter().zip(1..) {
        let chosen = Vec::from_iter(measurements.iter().filter(is_chosen));
        if !chosen.is_empty() {
            println!("{number}. {question}");
        }
        for (name, _) in chosen {
            let line = measure(name)?.unwrap_or_else(|problem| {
                status = ExitCode::FAILURE;
                problem
            });
            println!("   {name:<20} {line}");
        }
    }
    Ok(status)
}
