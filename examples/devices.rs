//! Lists every device, and measures the copies to, from and between them. It also says which driver,
//! compilers and headers it found, and what to install for each that is missing or mismatched.
//!
//! ```sh
//! cargo run --release --example devices -- --json
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};
use stream_executor::{Buffer, Device, Finding, PeerStatus, Platform, Registry, Result, Stream};

const USAGE: &str = "\
usage: devices [--json] [--host N]

  --json    print JSON instead of tables
  --host N  show the CPU as N devices";

/// Large enough that a copy's fixed cost is under a tenth of its time, on the fastest links too.
const COPY_BYTES: usize = 64 << 20;
/// The best of these counts; the first also warms the path up.
const TRIES: usize = 3;

/// One platform, or why it is absent.
struct Survey {
    name: String,
    software: Vec<Finding>,
    outcome: Result<Hardware>,
}

struct Measured {
    device: Device,
    free_bytes: usize,
    /// The GB/s of pinned uploads.
    upload: f64,
    download: f64,
}

#[derive(Default)]
struct Hardware {
    devices: Vec<Measured>,
    /// Why each of the platform's other devices does not open.
    refusals: Vec<String>,
    /// For each ordered pair, row by row.
    links: Vec<Link>,
}

struct Link {
    from: usize,
    to: usize,
    /// `None` within one device.
    status: Option<PeerStatus>,
    speed: f64,
}

impl Link {
    fn state(&self) -> &'static str {
        match self.status {
            None => "local",
            Some(PeerStatus::Enabled) => "enabled",
            Some(PeerStatus::Unsupported) => "unsupported",
            Some(_) => "failed",
        }
    }

    fn failure(&self) -> Option<String> {
        match &self.status {
            Some(PeerStatus::Failed(why)) => Some(why.to_string()),
            _ => None,
        }
    }
}

/// The GB/s of what `queue` adds to `stream`, by the stream's own timer. The value that the
/// operation hands back is what the next try gets.
async fn speed<T, F>(
    stream: &Stream,
    mut value: T,
    queue: impl Fn(T) -> Result<F>,
) -> Result<(f64, T)>
where
    F: Future<Output = Result<T>>,
{
    let mut best = Duration::MAX;
    for _ in 0..TRIES {
        let timer = stream.start_timer()?;
        let (done, elapsed) = (queue(value)?, timer.stop()?);
        value = done.await?;
        best = best.min(elapsed.await?);
    }
    Ok((COPY_BYTES as f64 / best.as_nanos().max(1) as f64, value))
}

async fn examine(platform: Platform) -> Result<Hardware> {
    let report = platform.enable_peer_access().await?;
    let (mut all, mut hardware) = (Vec::new(), Hardware::default());
    for ordinal in 0..platform.device_count() {
        match platform.device(ordinal).await {
            Ok(device) => all.push((device.free_memory().await?, device)),
            Err(why) => hardware.refusals.push(why.to_string()),
        }
    }
    for (free_bytes, device) in &all {
        let stream = device.stream();
        let source: Buffer<u8> = device.alloc(COPY_BYTES).await?;
        let pinned = device.alloc_pinned(COPY_BYTES).await?;
        let (upload, pinned) = speed(&stream, pinned, |data| stream.upload(&source, data)).await?;
        let (download, _) =
            speed(&stream, pinned, |data| stream.download_into(&source, data)).await?;
        hardware.devices.push(Measured {
            device: device.clone(),
            free_bytes: *free_bytes,
            upload,
            download,
        });
        for (_, other) in &all {
            let (from, to) = (device.ordinal(), other.ordinal());
            let target = other.alloc(COPY_BYTES).await?;
            let (speed, ()) = speed(&stream, (), |()| stream.copy_to(&source, &target)).await?;
            hardware.links.push(Link {
                from,
                to,
                status: report.status(from, to).cloned(),
                speed,
            });
        }
    }
    Ok(hardware)
}

async fn survey(host_devices: Option<usize>) -> Result<Vec<Survey>> {
    let mut surveys = Vec::new();
    for listing in Registry::global().list().await {
        let name = listing.factory().name().to_owned();
        let platform = match (listing.devices(), host_devices) {
            // It is no device of this machine's.
            _ if name == "mock" => continue,
            (_, Some(count)) if name == "host" => Ok(Platform::host(count)?),
            (Ok(devices), _) => Platform::open(devices[0].kind()).await,
            (Err(why), _) => Err(why.clone()),
        };
        // All that there is to say of an OpenCL driver is in its devices, or in why it has none.
        let software = match name.as_str() {
            "cuda" | "host" => Platform::diagnose(name.parse()?).await?,
            _ => Vec::new(),
        };
        surveys.push(Survey {
            name,
            software,
            outcome: async { examine(platform?).await }.await,
        });
    }
    Ok(surveys)
}

fn version(version: Option<(u32, u32)>) -> Option<String> {
    version.map(|(major, minor)| format!("{major}.{minor}"))
}

fn to_json(survey: &Survey) -> Value {
    let software = Vec::from_iter(survey.software.iter().map(|finding| {
        json!({ "component": finding.component(), "found": finding.found(), "problem": finding.problem() })
    }));
    let hardware = match &survey.outcome {
        Ok(hardware) => hardware,
        Err(why) => {
            return json!({ "platform": survey.name, "software": software, "absent": why.to_string() });
        }
    };
    let devices = hardware.devices.iter().map(
        |Measured {
             device,
             free_bytes,
             upload,
             download,
         }| {
            let facts = device.description();
            json!({
                "device": device.to_string(),
                "name": facts.name(),
                "vendor": facts.vendor(),
                "driver_version": version(facts.driver_version()),
                "compute_capability": version(facts.compute_capability()),
                "compute_units": facts.compute_units(),
                "memory_bytes": facts.memory_bytes(),
                "free_bytes": free_bytes,
                "max_threads_per_block": facts.max_threads_per_block(),
                "max_shared_bytes": facts.max_shared_bytes(),
                "uuid": facts.uuid(),
                "pci_bus_id": facts.pci_bus_id(),
                "numa_node": facts.numa_node(),
                "upload_gb_per_s": upload,
                "download_gb_per_s": download,
            })
        },
    );
    let links = hardware.links.iter().map(|link| {
        json!({ "from": link.from, "to": link.to, "access": link.state(), "failure": link.failure(), "copy_gb_per_s": link.speed })
    });
    json!({
        "platform": survey.name,
        "software": software,
        "devices": Vec::from_iter(devices),
        "refusals": hardware.refusals,
        "links": Vec::from_iter(links),
    })
}

fn print_table(rows: &[Vec<String>]) {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    for row in rows {
        let cells = row
            .iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:<0$}", width(column)));
        println!("{}", Vec::from_iter(cells).join("  ").trim_end());
    }
}

fn print_tables(surveys: &[Survey]) {
    let present = || {
        surveys
            .iter()
            .filter_map(|survey| Some((&survey.name, survey.outcome.as_ref().ok()?)))
    };
    let heading = [
        "device",
        "name",
        "capability",
        "units",
        "GiB",
        "free",
        "PCI bus",
        "NUMA",
        "up GB/s",
        "down GB/s",
        "UUID",
    ];
    let mut rows = vec![heading.map(String::from).to_vec()];
    let gib = |bytes: usize| format!("{:.1}", bytes as f64 / f64::from(1 << 30));
    for Measured {
        device,
        free_bytes,
        upload,
        download,
    } in present().flat_map(|(_, hardware)| &hardware.devices)
    {
        let facts = device.description();
        let known = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
        rows.push(vec![
            device.to_string(),
            facts.name().to_owned(),
            known(version(facts.compute_capability())),
            facts.compute_units().to_string(),
            gib(facts.memory_bytes()),
            gib(*free_bytes),
            known(facts.pci_bus_id().map(String::from)),
            known(facts.numa_node().map(|node| node.to_string())),
            format!("{upload:.1}"),
            format!("{download:.1}"),
            known(facts.uuid().map(String::from)),
        ]);
    }
    print_table(&rows);

    for (name, hardware) in present() {
        println!("\n{name}: peer access and copy GB/s, from each row to each column");
        let names = Vec::from_iter(
            hardware
                .devices
                .iter()
                .map(|measured| measured.device.to_string()),
        );
        let mut rows = vec![[&[String::new()], &names[..]].concat()];
        for (name, links) in names.iter().zip(hardware.links.chunks(names.len())) {
            let cells = links
                .iter()
                .map(|link| format!("{:.1} {}", link.speed, link.state()));
            rows.push([name.clone()].into_iter().chain(cells).collect());
        }
        print_table(&rows);
        hardware
            .links
            .iter()
            .filter_map(Link::failure)
            .for_each(|why| println!("failed: {why}"));
    }

    println!();
    for Survey { name, outcome, .. } in surveys {
        match outcome {
            Ok(hardware) => hardware.refusals.iter().for_each(|why| println!("{why}")),
            Err(why) => println!("{name} is absent: {why}"),
        }
    }

    println!();
    for finding in surveys.iter().flat_map(|survey| &survey.software) {
        println!("{finding}");
    }
}

async fn run() -> Result<(), Box<dyn Error>> {
    let (mut as_json, mut host_devices) = (false, None);
    let mut arguments = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned());
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--json" => as_json = true,
            "--host" => {
                let count = arguments.next().and_then(|count| count.parse().ok());
                host_devices = Some(count.ok_or("--host needs a number")?);
            }
            "-h" | "--help" => {
                println!("{USAGE}");
                return Ok(());
            }
            other => return Err(format!("unexpected argument `{other}`\n\n{USAGE}").into()),
        }
    }
    let surveys = survey(host_devices).await?;
    match as_json {
        true => println!("{:#}", Value::from_iter(surveys.iter().map(to_json))),
        false => print_tables(&surveys),
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = run()
        .await
        .inspect_err(|error| eprintln!("devices: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
