//! Large uploads and downloads.

use super::Scale;
use crate::Result;
use crate::client::{Gpu, Way, vec};
use crate::job::{Job, Memory};
use crate::meter::{Figures, Table};

fn len(scale: Scale) -> usize {
    (scale.transfer_mib << 20) / size_of::<u32>()
}

pub(super) async fn pinned(gpu: &Gpu, scale: Scale) -> Result<Vec<Figures>> {
    let memory = async || Ok(gpu.device().alloc_pinned::<u32>(len(scale)).await?);
    both_ways(gpu, scale, "pinned memory", memory).await
}

pub(super) async fn pageable(gpu: &Gpu, scale: Scale) -> Result<Vec<Figures>> {
    both_ways(gpu, scale, "a reused Vec", vec(len(scale))).await
}

async fn both_ways<H: Memory>(
    gpu: &Gpu,
    scale: Scale,
    kind: &str,
    memory: impl AsyncFn() -> Result<H>,
) -> Result<Vec<Figures>> {
    let ways = [Way::Raw, Way::Ours { inline: false }];
    let mut clients = gpu.clients(&ways, memory).await?;
    let (mut up, mut down) = (Table::new(&ways), Table::new(&ways));
    for _ in 0..scale.transfer_rounds {
        for (row, client) in clients.iter_mut().enumerate() {
            // What an earlier round left, on the device or in the output, must not pass the check.
            for element in client.data().input.as_mut() {
                *element = !*element;
            }
            up.round(row, scale.runs, async || client.run(Job::Upload).await)
                .await?;
            down.round(row, scale.runs, async || client.run(Job::Download).await)
                .await?;
            let data = client.data();
            gpu.check(data.input.as_ref(), data.output.as_ref(), |input| input)?;
        }
    }
    let mib = scale.transfer_mib;
    let mut figures = Vec::new();
    for (table, part, title) in [
        (up, "up", format!("An upload of {mib} MiB from {kind}")),
        (down, "down", format!("A download of {mib} MiB to {kind}")),
    ] {
        let reported = table.report(&title, mib, "MiB").into_iter();
        figures.extend(reported.map(|figures| Figures { part, ..figures }));
    }
    Ok(figures)
}
