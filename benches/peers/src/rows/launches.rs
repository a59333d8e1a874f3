//! Kernels, launched and awaited on one stream.

use std::time::{Duration, Instant};

use super::Scale;
use crate::Result;
use crate::client::{Gpu, Way, vec};
use crate::job::{Job, advanced};
use crate::meter::{Figures, Table};

const CHAIN: u32 = 1000;
/// A round of pausing kernels lasts about this long for each of the scale's trips.
const MICROS_FOR_A_TRIP: usize = 12;

pub(super) async fn empty_kernel(gpu: &Gpu, scale: Scale) -> Result<Vec<Figures>> {
    let ways = gpu.ways();
    let (mut table, mut clients) = (Table::new(&ways), gpu.clients(&ways, vec(1)).await?);
    for _ in 0..scale.rounds {
        for (row, client) in clients.iter_mut().enumerate() {
            let work = async || client.run(Job::Empty).await;
            table.round(row, scale.trips, work).await?;
        }
    }
    let title = "An empty kernel, launched and awaited, back to back";
    Ok(table.report(title, 1, "launches"))
}

pub(super) async fn chain(gpu: &Gpu, scale: Scale) -> Result<Vec<Figures>> {
    let ways = [gpu.ways(), vec![Way::Graph(CHAIN)]].concat();
    let (mut table, mut clients) = (Table::new(&ways), gpu.clients(&ways, vec(1)).await?);
    for _ in 0..scale.rounds {
        for (row, client) in clients.iter_mut().enumerate() {
            client.run(Job::Upload).await?;
            let mut chains = 0;
            let work = async || {
                chains += 1;
                client.run(Job::Chain(CHAIN)).await
            };
            table.round(row, scale.runs, work).await?;
            client.run(Job::Download).await?;
            let expected = |start| (0..chains).flat_map(|_| 0..CHAIN).fold(start, advanced);
            let data = client.data();
            gpu.check(&data.input, &data.output, expected)?;
        }
    }
    let title = format!("{CHAIN} chained launches");
    Ok(table.report(&title, CHAIN as usize, "launches"))
}

pub(super) async fn long_kernel(gpu: &Gpu, scale: Scale, micros: u32) -> Result<Vec<Figures>> {
    let time = Duration::from_micros(micros.into());
    // The GPU's clock may tick coarsely, and drift from the host's.
    let least = time.mul_f64(0.95);
    let (rounds, runs) = match scale.trips * MICROS_FOR_A_TRIP / micros as usize {
        // One kernel is longer than a round, so there are fewer rounds.
        0 => (scale.rounds.div_ceil(6), 1),
        runs => (scale.rounds, runs),
    };
    let ways = gpu.ways();
    let (mut table, mut clients) = (Table::new(&ways), gpu.clients(&ways, vec(1)).await?);
    for _ in 0..rounds {
        for (row, client) in clients.iter_mut().enumerate() {
            let work = async || {
                let start = Instant::now();
                client.run(Job::Pause(micros)).await?;
                match start.elapsed() {
                    early if early < least => Err(format!("the wait ended after {early:?}").into()),
                    _ => Ok(()),
                }
            };
            table.round(row, runs, work).await?;
        }
    }
    Ok(table.report(&format!("Awaiting a kernel of {time:?}"), 1, "launches"))
}
