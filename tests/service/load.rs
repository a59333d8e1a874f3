//! Many connections at once, with every answer checked. The script `load` runs the long form.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Outcome;
use crate::client::Client;
use crate::pictures::noise;
use crate::process::Process;
use crate::server::{Sample, Server};

const CONNECTIONS: u64 = 256;
const RIGHT: &str = "200, right picture";
const REFUSED: &str = "503, over the limit";

/// How many requests ended in each way.
type Tally = BTreeMap<String, u64>;

/// A sample, and the first file that was found to be its right answer. Comparing files spares the
/// cores that the service needs.
struct Known(Sample, OnceLock<Vec<u8>>);

/// Pairs of pictures of one size, so that a buffer that went to the wrong request would fit there.
fn samples(sizes: &[(u32, u32)]) -> Arc<[Known]> {
    let known =
        |(seed, &(width, height))| Known(Sample::of(&noise(seed, width, height)), OnceLock::new());
    (0..).zip(sizes.iter().chain(sizes)).map(known).collect()
}

/// Posts one picture after another until `end`, with no pause even after a 503.
async fn hammer(address: SocketAddr, samples: Arc<[Known]>, seed: u64, end: Instant) -> Tally {
    let (mut tally, mut rng) = (Tally::new(), fastrand::Rng::with_seed(seed));
    let posts = async {
        let mut client = Client::connect(address).await?;
        loop {
            let Known(sample, right) = &samples[rng.usize(..samples.len())];
            let answer = client.post(&sample.file).await?;
            let verdict = match answer.status {
                200 if right.get() == Some(&answer.body) => RIGHT.to_owned(),
                200 if answer.shows(sample.width, &sample.edges) => {
                    right.set(answer.body).ok();
                    RIGHT.to_owned()
                }
                200 => "200, WRONG picture".to_owned(),
                503 if answer.body.starts_with(b"the limit of") => REFUSED.to_owned(),
                status => format!("{status}, {}", String::from_utf8_lossy(&answer.body).trim()),
            };
            *tally.entry(verdict).or_default() += 1;
            if Instant::now() >= end {
                return io::Result::Ok(());
            }
        }
    };
    match posts.await {
        Ok(()) => None,
        Err(error) if error.kind() == io::ErrorKind::TimedOut => tally.insert("HANG".into(), 1),
        Err(error) => tally.insert(format!("broken connection, {error}"), 1),
    };
    tally
}

async fn load(address: SocketAddr, samples: &Arc<[Known]>, end: Instant) -> Tally {
    let clients = (0..CONNECTIONS).map(|seed| hammer(address, samples.clone(), seed, end));
    let tallies = JoinSet::from_iter(clients).join_all().await;
    let mut total = Tally::new();
    for (verdict, count) in tallies.into_iter().flatten() {
        *total.entry(verdict).or_default() += count;
    }
    total
}

fn assert_sound(tally: &Tally) {
    let is_fine = |verdict: &String| verdict == RIGHT || verdict == REFUSED;
    assert!(
        tally.contains_key(RIGHT) && tally.keys().all(is_fine),
        "{tally:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn brief_overload_gives_only_right_answers_and_503() -> Outcome {
    let mut server = Server::on_host("--limit 8").await?;
    let samples = samples(&[(40, 30), (1030, 4)]);
    let end = Instant::now() + Duration::from_secs(1);
    let tally = load(server.address, &samples, end).await;
    assert_sound(&tally);
    assert!(tally.contains_key(REFUSED));
    server.until_busy(0).await?;
    server.stop().await?;
    server.outcome().await
}

/// A number from the process's status in procfs.
fn usage(service: &Process, field: &str) -> Outcome<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", service.id()))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    let value = value.and_then(|value| value.split_whitespace().next());
    Ok(value.ok_or("procfs lacks a field")?.parse()?)
}

/// Prints the service's memory, the part of it that the devices cache, and its threads, ten times.
async fn watch(service: &Process, start: Instant, end: Instant) -> Outcome {
    println!("  time      RSS   cached  threads");
    loop {
        let (mib, threads) = (usage(service, "VmRSS:")? >> 10, usage(service, "Threads:")?);
        let health = Client::connect(service.address)
            .await?
            .get("/health")
            .await?;
        let health: serde_json::Value = serde_json::from_slice(&health.body)?;
        let devices = health["devices"].as_array().into_iter().flatten();
        let cached = devices.filter_map(|device| device["bytes_cached"].as_u64());
        let (seconds, cached) = (start.elapsed().as_secs(), cached.sum::<u64>() >> 20);
        println!(" {seconds:3} s {mib:4} MiB {cached:4} MiB {threads:8}");
        if Instant::now() >= end {
            return Ok(());
        }
        sleep((end - start) / 10).await;
    }
}

/// Asks for the health 100 times a second. It has a runtime of its own, so that it does not measure
/// its wait behind the other clients.
#[tokio::main(flavor = "current_thread")]
async fn probe(address: SocketAddr, end: Instant) -> io::Result<Vec<Duration>> {
    let (mut client, mut times) = (Client::connect(address).await?, Vec::new());
    while Instant::now() < end {
        let start = Instant::now();
        client.get("/health").await?.assert_is(200, "green");
        times.push(start.elapsed());
        sleep(Duration::from_millis(10)).await;
    }
    times.sort();
    Ok(times)
}

#[tokio::test]
#[ignore = "it takes a minute and needs the example built: run tests/service/load"]
async fn long_run() -> Outcome {
    let samples = samples(&[(160, 120), (320, 240), (640, 480), (1100, 200)]);
    let binary = env::current_exe()?.with_file_name("../examples/service");
    let options = env::var("SERVICE_OPTIONS").unwrap_or_default();
    let seconds = env::var("LOAD_SECONDS").map_or(Ok(30), |text| text.parse())?;
    for limit in ["256", "32"] {
        let mut command = Command::new(&binary);
        command
            .args(["--limit", limit])
            .args(options.split_whitespace());
        let service = Process::start(command)?;
        println!(
            "\n{CONNECTIONS} connections, --limit {limit}\n{}",
            service.greeting.trim()
        );

        let (address, start) = (service.address, Instant::now());
        let end = start + Duration::from_secs(seconds);
        let probe = tokio::task::spawn_blocking(move || probe(address, end));
        let (tally, watched) =
            tokio::join!(load(address, &samples, end), watch(&service, start, end));
        watched?;
        println!("  peak {:4} MiB", usage(&service, "VmHWM:")? >> 10);
        for (verdict, count) in &tally {
            println!("{count:8} x {verdict}");
        }
        let count = |verdict| tally.get(verdict).unwrap_or(&0);
        println!(
            "wrong answers: {}; hangs: {}",
            count("200, WRONG picture"),
            count("HANG")
        );
        let times = probe.await??;
        let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);
        println!(
            "health: median {median:.1?}, p99 {p99:.1?}, of {} requests",
            times.len()
        );

        assert_sound(&tally);
        service.signal(libc::SIGTERM);
        assert_eq!(service.exit().await?, (Some(0), String::new()));
    }
    Ok(())
}
