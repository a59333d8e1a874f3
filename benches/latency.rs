//! What it costs to launch a kernel on Host and await it, beside `spawn_blocking` of nothing.
//!
//! Each condition gets a process of its own, since the library counts its cores once. An argument
//! picks one: `hot`, `cold`, `one-core` or `busy`.

#[path = "support/fixture.rs"]
mod fixture;
mod support;

use std::error::Error;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use fixture::AddOne;
use stream_executor::{Device, ErrorKind, StreamConfig};
use support::{ROUNDS, Samples, report};

const CONDITIONS: [&str; 4] = ["hot", "cold", "one-core", "busy"];

type Failure = Box<dyn Error>;

fn main() -> Result<(), Failure> {
    let chosen = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    match chosen.as_deref() {
        None => CONDITIONS.into_iter().try_for_each(|condition| {
            let status = again(condition)?.wait()?;
            status.success().then_some(()).ok_or(condition.into())
        }),
        Some("hot") => measure("back to back", 1000, None),
        Some("cold") => measure("each after 1 ms idle", 50, Some(Duration::from_millis(1))),
        Some("one-core") if keep_to_one_core() => measure("back to back, on one core", 1000, None),
        Some("one-core") => {
            println!("\none core: skipped: it cannot be asked for here");
            Ok(())
        }
        Some("busy") => {
            let neighbours = [again("neighbour")?, again("neighbour")?];
            measure("back to back, beside two busy processes", 1000, None)?;
            // Waiting closes a child's input.
            neighbours
                .into_iter()
                .try_for_each(|mut child| Ok(child.wait().map(drop)?))
        }
        Some("neighbour") => {
            let input = std::thread::spawn(|| std::io::stdin().read(&mut [0]));
            while !input.is_finished() {}
            Ok(())
        }
        Some(other) => Err(format!("{other:?} is none of {CONDITIONS:?}").into()),
    }
}

fn again(argument: &str) -> std::io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(argument).stdin(Stdio::piped()).spawn()
}

#[cfg(target_os = "linux")]
fn keep_to_one_core() -> bool {
    // SAFETY: an empty set is all zeros, and the calls touch only that set.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu().max(0) as usize, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set) == 0
    }
}

#[cfg(not(target_os = "linux"))]
fn keep_to_one_core() -> bool {
    false
}

#[tokio::main(flavor = "current_thread")]
async fn measure(condition: &str, trips: usize, pause: Option<Duration>) -> Result<(), Failure> {
    let device = Device::open("host").await?;
    let kernel = match AddOne::kernel(&device).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            println!("\n{condition}: skipped: {error}");
            return Ok(());
        }
        loaded => loaded?,
    };
    let inline = device.stream_with(StreamConfig::new().inline(true));
    let contenders = [
        AddOne::new(device.stream(), &kernel).await?,
        AddOne::new(inline, &kernel).await?,
    ];
    let names = [
        "spawn_blocking of nothing",
        "launch and await",
        "the same, inline",
    ];
    let mut rows = names.map(|name| Samples::new(name).pausing(pause));
    for _ in 0..ROUNDS {
        let nothing = async || tokio::task::spawn_blocking(|| ()).await;
        rows[0].round(trips, nothing).await?;
        for (contender, row) in contenders.iter().zip(&mut rows[1..]) {
            row.round(trips, async || contender.launch()?.await).await?;
        }
    }
    for contender in &contenders {
        contender.check().await?;
    }
    let name = device.description().name();
    report(&format!("Round trips on Host ({name}), {condition}"), &rows);
    Ok(())
}
