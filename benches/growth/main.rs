//! How time and memory grow with the work that is queued: each shape at two sizes, ten times apart.
//!
//! It runs on Host, with the queue limits raised. Each measurement has a process of its own, so
//! that none inherits another's memory. An argument picks the shapes whose names contain it.

mod shapes;

use std::error::Error;
use std::process::Command;
use std::time::Instant;

use shapes::{Rig, SHAPES, Shape};

/// Set in a child to "SHAPE SIZE".
const CHILD: &str = "STREAM_EXECUTOR_GROWTH";

/// Each figure is the median of this many processes.
const ROUNDS: usize = 3;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Seconds on the wall, seconds of CPU, and the bytes by which the peak of resident memory rose.
type Cost = [f64; 3];

fn main() -> Outcome {
    if let Ok(order) = std::env::var(CHILD) {
        let (shape, size) = order.split_once(' ').ok_or("a malformed order")?;
        let [wall, cpu, bytes] = measure(&SHAPES[shape.parse::<usize>()?], size.parse()?)?;
        println!("{wall} {cpu} {bytes}");
        return Ok(());
    }
    let filter = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    println!("For each item, at the two sizes, and their ratio: 1 is linear, 10 is quadratic.\n");
    println!(
        "{:<52}{:>18}{:>24}{:>24}{:>24}",
        "", "items", "wall µs", "CPU µs", "bytes"
    );
    for (index, shape) in SHAPES.iter().enumerate() {
        if filter.as_ref().is_none_or(|word| shape.name.contains(word)) {
            report(index, shape)?;
        }
    }
    Ok(())
}

fn report(index: usize, shape: &Shape) -> Outcome {
    let sizes = [shape.size, 10 * shape.size];
    let mut costs = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (size, costs) in sizes.iter().zip(&mut costs) {
            costs.push(in_a_child(index, *size)?);
        }
    }
    print!("{:<52}{:>9}{:>9}", shape.name, sizes[0], sizes[1]);
    for (figure, scale, digits) in [(0, 1e6, 2), (1, 1e6, 2), (2, 1.0, 0)] {
        let [small, large] = [0, 1].map(|at| {
            let mut values = Vec::from_iter(costs[at].iter().map(|cost| cost[figure]));
            values.sort_by(f64::total_cmp);
            values[ROUNDS / 2] * scale / sizes[at] as f64
        });
        print!(
            "{small:>10.digits$}{large:>8.digits$}{:>6.2}",
            large / small
        );
    }
    println!();
    Ok(())
}

fn in_a_child(shape: usize, size: usize) -> Outcome<Cost> {
    let output = Command::new(std::env::current_exe()?)
        .env(CHILD, format!("{shape} {size}"))
        .output()?;
    if !output.status.success() {
        let (name, said) = (SHAPES[shape].name, String::from_utf8_lossy(&output.stderr));
        return Err(format!("{name}, {size} items: {}: {said}", output.status).into());
    }
    let text = String::from_utf8(output.stdout)?;
    let figures: Result<Vec<f64>, _> = text.split_whitespace().map(str::parse).collect();
    Ok(figures?.try_into().map_err(|_| text)?)
}

#[tokio::main(flavor = "current_thread")]
async fn measure(shape: &Shape, size: usize) -> Outcome<Cost> {
    let rig = Rig::new(size).await?;
    let (start, before) = (Instant::now(), usage()?);
    (shape.run)(rig).await?;
    let (wall, after) = (start.elapsed(), usage()?);
    Ok([wall.as_secs_f64(), after.0 - before.0, after.1 - before.1])
}

/// The CPU seconds of the process so far, and the peak of its resident bytes.
fn usage() -> Outcome<(f64, f64)> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = peak.and_then(|field| field.split_whitespace().next());
    let kib: f64 = kib.ok_or("the system gives no peak")?.parse()?;
    Ok((time.tv_sec as f64 + time.tv_nsec as f64 / 1e9, kib * 1024.0))
}
