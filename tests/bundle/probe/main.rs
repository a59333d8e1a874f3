//! Measures, with raw cudarc, the driver behaviour that the CUDA backend is designed around and
//! that NVIDIA does not document.
//!
//! Each measurement runs in a process of its own: some fault the device, and some may hang.

mod blocking;
mod gpu;
mod waiting;

use std::io;
use std::process::{Command, ExitCode};

use gpu::Gpu;

type Measurement = (&'static str, fn(Gpu) -> String);

const QUESTIONS: [(&str, &[Measurement]); 4] = [
    (
        "Does a thread asleep in cuEventSynchronize wake on a fault, and how soon?",
        &[
            ("in its own stream", waiting::fault_in_own_stream),
            ("in another stream", waiting::fault_in_another_stream),
        ],
    ),
    (
        "What does a round trip add to a kernel's own time, and how busy is the CPU?",
        &[
            ("blocking event", waiting::blocking_event),
            ("polled event", waiting::polled_event),
            ("cuStreamSynchronize", waiting::stream_synchronize),
            ("mapped flag", waiting::mapped_flag),
            ("host function", waiting::host_function),
        ],
    ),
    (
        "What does BLOCKING_SYNC add to a record, and how deep is the launch queue?",
        &[
            ("an empty launch", waiting::record_cost),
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
            ("pageable upload", blocking::pageable_upload),
            ("pageable download", blocking::pageable_download),
            ("cuModuleLoadDataEx", blocking::load),
            ("cuModuleGetFunction", blocking::get_function),
            ("cuModuleUnload", blocking::unload),
            ("cuStreamCreate", blocking::create_stream),
            ("cuEventCreate", blocking::create_event),
        ],
    ),
];

/// Runs the measurement `name` in a child, and gives its figures or why there are none.
fn measure(name: &str) -> io::Result<Result<String, String>> {
    let output = Command::new(std::env::current_exe()?).arg(name).output()?;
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

fn main() -> io::Result<ExitCode> {
    if let Some(wanted) = std::env::args().nth(1) {
        let mut all = QUESTIONS.iter().flat_map(|(_, measurements)| *measurements);
        let found = all.find(|(name, _)| *name == wanted);
        let (_, run) =
            found.ok_or_else(|| io::Error::other(format!("no measurement `{wanted}`")))?;
        // SAFETY: it only arms a signal, which ends a measurement that hangs.
        unsafe { libc::alarm(30) };
        println!("{}", run(Gpu::open()));
        return Ok(ExitCode::SUCCESS);
    }

    let simulated = cuda_sim::Control::attach().is_some();
    if simulated {
        println!("SIMULATED DRIVER: these figures say nothing about a GPU.");
    }
    let mut status = ExitCode::SUCCESS;
    for ((question, measurements), number) in QUESTIONS.into_iter().zip(1..) {
        println!("{number}. {question}");
        for (name, _) in measurements {
            let line = match measure(name)? {
                Ok(figures) => figures,
                Err(problem) if simulated && problem.contains("Missing symbol") => {
                    "skipped: the simulated driver lacks a call".to_owned()
                }
                Err(problem) => {
                    status = ExitCode::FAILURE;
                    problem
                }
            };
            println!("   {name:<20} {line}");
        }
    }
    Ok(status)
}
