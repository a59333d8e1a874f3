//! A pipeline over two GPUs, which are isolated or in one failure domain.

use stream_executor::{Platform, PlatformKind};

use super::Scale;
use crate::Result;
use crate::client::{Gpu, Way};
use crate::job::{SMALL_KIB, advanced, small_input};
use crate::meter::{Figures, Table};
use crate::pipeline::{OurSide, Pipeline, RawSide, STAGE_MICROS, STAGES};

pub(super) async fn pipeline(gpu: &Gpu, scale: Scale, shared: bool) -> Result<Vec<Figures>> {
    let title = format!(
        "{STAGES} stages of {STAGE_MICROS} µs that alternate between two GPUs, with a peer copy of \
         {SMALL_KIB} KiB after each, {}",
        if shared {
            "in one failure domain"
        } else {
            "isolated"
        }
    );
    let platform = Platform::open(PlatformKind::Cuda).await?;
    if platform.device_count() < 2 {
        println!("\n{title}\nskipped: this machine has one GPU");
        return Ok(Vec::new());
    }
    let (first, second) = (gpu.device(), &platform.device(1).await?);
    // Raw calls use the same primary contexts, so this serves them too.
    let links = platform.enable_peer_access().await?;
    if shared {
        platform.share_failure_domain(&[0, 1]).await?;
    }

    let mut ways = vec![Way::Raw];
    let mut pipelines = vec![Pipeline::Raw([RawSide::new(0)?, RawSide::new(1)?])];
    for inline in [false, true] {
        let side = async |device| OurSide::new(device, inline).await;
        let sides = [side(first).await?, side(second).await?];
        pipelines.push(Pipeline::Ours(Box::new(sides)));
        ways.push(Way::Ours { inline });
    }
    let (mut table, input) = (Table::new(&ways), small_input());
    for _ in 0..scale.rounds {
        for (row, pipeline) in pipelines.iter().enumerate() {
            pipeline.write(&input).await?;
            let mut passes = 0;
            let work = async || {
                passes += 1;
                pipeline.pass().await
            };
            table.round(row, scale.runs, work).await?;
            let expected = |start| (0..passes).flat_map(|_| 0..STAGES).fold(start, advanced);
            gpu.check(&input, &pipeline.read().await?, expected)?;
        }
    }
    let figures = table.report(&title, STAGES as usize, "stages");
    let is_direct = |(from, to)| links.status(from, to).is_some_and(|link| link.is_enabled());
    if ![(0, 1), (1, 0)].into_iter().all(is_direct) {
        println!("Peer access is not enabled both ways, so copies may have gone through the host.");
    }
    Ok(figures)
}
