//! The service example as a process, on every target. `tests/service` has the rest of its tests.

#[allow(dead_code, reason = "`tests/service` uses the rest")]
#[path = "../service/client.rs"]
mod client;
#[path = "../service/process.rs"]
mod process;

use std::net::{TcpListener, TcpStream};

use client::{Client, png};
use process::Process;

use crate::harness::programs::{build_examples, command, run};
use crate::harness::{Context, Outcome, Target, cases};
use crate::support::eventually;
use crate::support::pictures::{noise, weighted_reference};

cases![
    service_finishes_its_requests_after_a_signal
        .prepare(build_examples)
        .rounds(2),
    second_signal_ends_the_service_at_once
        .only(&[Target::Host], "no device takes part")
        .prepare(build_examples),
    service_explains_bad_options
        .only(&[Target::Host], "no device takes part")
        .prepare(build_examples),
];

/// Sends `signal`, and waits until the service has acted on it.
async fn stop(service: &Process, signal: i32) {
    service.signal(signal);
    let is_closed = || TcpStream::connect(service.address).is_err();
    eventually("the port is closed", is_closed).await;
}

// The suite's own runtimes have no sockets.
#[tokio::main(flavor = "current_thread")]
async fn service_finishes_its_requests_after_a_signal(cx: Context) -> Outcome {
    let options = ["--weights", "7,0,3,5,1", "--timeout", "50"];
    let service = Process::start(command(cx, "service", &options))?;
    assert!(service.greeting.contains(cx.target.device_name()));
    let picture = noise(cx.seed, 2100, 20);
    let (file, edges) = (png(&picture), weighted_reference(&picture, [7, 0, 3, 5, 1]));
    let mut client = Client::connect(service.address).await?;
    client.get("/health").await?.assert_is(200, "green");
    client.post(&file).await?.assert_shows(2100, &edges);

    client.take_slot(file.len()).await?;
    stop(&service, [libc::SIGINT, libc::SIGTERM][cx.round % 2]).await;
    client.send(&file).await?;
    client.answer().await?.assert_shows(2100, &edges);
    assert_eq!(service.exit().await?, (Some(0), String::new()));
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn second_signal_ends_the_service_at_once(cx: Context) -> Outcome {
    let options = ["--host", "2", "--client-timeout", "999", "--grace", "999"];
    let service = Process::start(command(cx, "service", &options))?;
    assert!(service.greeting.contains("host:1"));
    let mut stalled = Client::connect(service.address).await?;
    stalled.take_slot(1).await?;
    stop(&service, libc::SIGTERM).await;
    service.signal(libc::SIGINT);
    let (code, stderr) = service.exit().await?;
    assert!(
        code == Some(1) && stderr.contains("second signal"),
        "{stderr}"
    );
    Ok(())
}

fn service_explains_bad_options(cx: Context) -> Outcome {
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let port = taken.local_addr()?.port().to_string();
    let mistakes = [
        ("--limit=0", "--limit"),
        ("--timeout=0", "from 0.001"),
        ("--grace=nan", "from 0.001"),
        ("--client-timeout=1e300", "from 0.001"),
        ("--weights=1,4,6,4", "five whole numbers"),
        ("--weights=1,4,6,4,2", "add up to 16"),
        ("--weights=-1,6,6,4,1", "none negative"),
        ("--fast", "Usage"),
        ("--host=1", "cannot listen on port"),
    ];
    for (mistake, explanation) in mistakes {
        let output = run(cx, "service", &["--port", &port, mistake])?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success(), "{mistake}");
        assert!(stderr.contains(explanation), "{mistake}: {stderr}");
    }
    Ok(())
}
