//! What a profiler is told through NVTX.

use std::process::Command;

use stream_executor::StreamConfig;

use crate::harness::{Context, Environment, Need, Outcome, Target, cases, sim};
use crate::kernels::Steps;

cases![
    each_operation_has_a_range_within_its_streams
        .needs(Need::Compiler)
        .prepare(attach_profiler)
        .except(
            if cfg!(feature = "cuda") {
                &[]
            } else {
                &Target::ALL
            },
            "NVTX comes with the `cuda` feature"
        ),
];

fn attach_profiler(environment: &mut Environment) -> Outcome {
    let [source, library, ranges] =
        ["profiler.cc", "profiler.so", "ranges"].map(|name| environment.scratch.join(name));
    std::fs::write(&source, include_str!("profiler.cc"))?;
    let mut compiler = Command::new("c++");
    let compiled = compiler
        .args(["-shared", "-fPIC", "-o"])
        .args([&library, &source])
        .output()?;
    if !compiled.status.success() {
        return Err(String::from_utf8_lossy(&compiled.stderr).into());
    }
    environment.set("NVTX_INJECTION64_PATH", library);
    environment.set("RANGES", ranges);
    Ok(())
}

async fn each_operation_has_a_range_within_its_streams(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (steps, data) = (Steps::load(&device).await?, device.alloc::<u32>(2).await?);
    let mut builder = device.graph();
    builder.label("clear");
    builder.fill(&data, 0)?;
    let graph = builder.build().await?;
    let named = device.stream_with(StreamConfig::new().label("de\0code"));
    steps.advance(&named, &data, 1)?;
    named.replay(&graph)?;
    named.then_do_host_callback(|| ())?.await?;
    device.stream().download(&data)?.await?;

    let noted = std::fs::read_to_string(cx.scratch().join("ranges"))?;
    let inner = Vec::from_iter(noted.lines().filter(|line| line.contains('>')));
    let expected = [
        &format!("the allocations of {device} > fill"),
        "de code > launch of `advance`",
        "de code > replay of `clear`",
        "de code > callback",
        &format!("stream 2 of {device} > download"),
    ];
    assert_eq!(inner, expected);
    if cx.target == Target::Sim {
        // The profiler takes its own times.
        assert_eq!(sim::control().calls("cuEventElapsedTime"), 0);
    }
    Ok(())
}
