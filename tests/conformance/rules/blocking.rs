//! The caller's thread never blocks, and waiting costs no CPU.
//!
//! On the simulated driver every body checks this too: a driver call from a runtime thread ends
//! the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use stream_executor::{LaunchShape, ModuleSpec};

use crate::harness::{Context, Environment, Outcome, TOO_MUCH_CPU, Target, cases};
use crate::kernels::{Steps, Trouble};
use crate::support::usage::{process_cpu_time, thread_cpu_time};
use crate::support::{
    Gate, assert_pending, assert_same, eventually, pattern, poll_once, read, settle,
};

cases![
    ticker_keeps_ticking_through_a_whole_job,
    task_on_the_callers_thread_runs_during_a_compile
        .only(&[Target::Host], "only the C++ compiler can be held")
        .prepare(hold_the_compiler),
    drops_do_not_wait_for_a_running_kernel,
    large_upload_on_a_gated_stream_returns_at_once,
    timeout_around_long_work_returns_and_the_stream_goes_on,
    polling_a_pending_future_barely_spins,
    waiting_and_idling_use_next_to_no_cpu,
    host_callback_runs_off_the_callers_thread,
    rust_kernel_runs_off_the_callers_thread.only(&[Target::Host], "Rust kernels run on Host"),
];

#[track_caller]
fn assert_cpu_below(allowance: Duration, used: Duration, what: &str) {
    assert!(used < allowance, "{TOO_MUCH_CPU}: {what} took {used:?}");
}

/// Runs `step` and checks that a task on the same thread ran meanwhile.
async fn ticking<T>(ticks: &AtomicUsize, what: &str, step: impl Future<Output = T>) -> T {
    let before = ticks.load(Relaxed);
    let value = step.await;
    assert!(ticks.load(Relaxed) > before, "no tick during {what}");
    value
}

fn ticker_keeps_ticking_through_a_whole_job(cx: Context) -> Outcome {
    let host = vec![7u8; 256 << 20];
    cx.current_thread_runtime().block_on(async {
        let ticks = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&ticks);
        tokio::spawn(async move {
            loop {
                counted.fetch_add(1, Relaxed);
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });

        // One pass over the data on this thread would take several times the allowance.
        let allowance = Duration::from_millis(20);
        let mut longest = Duration::ZERO;
        let mut job = Box::pin(async {
            let device = cx.device().await?;
            let _steps = Steps::load(&device).await?;
            let trouble = Trouble::load(cx, &device).await?;
            let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
            let stream = device.stream();
            ticking(&ticks, "a kernel", async {
                trouble.slow_copy(&stream, 1000, &from, &to)?.await
            })
            .await?;
            let large = device.alloc::<u8>(host.len()).await?;
            ticking(&ticks, "copies", async {
                let host = stream.upload(&large, host)?.await?;
                Outcome::Ok((host, stream.download(&large)?.await?))
            })
            .await
        });
        let (sent, received) = std::future::poll_fn(|task| {
            let before = thread_cpu_time();
            let poll = job.as_mut().poll(task);
            longest = longest.max(thread_cpu_time() - before);
            poll
        })
        .await?;
        assert_cpu_below(allowance, longest, "one poll");
        assert_same(&received, &sent);
        Ok(())
    })
}

/// The compiler says that it has started, and then waits for leave to go on.
fn hold_the_compiler(environment: &mut Environment) -> Outcome {
    let (folder, compiler) = (environment.scratch.clone(), std::env::var("CXX"));
    let script = format!(
        "here=$(dirname \"$0\"); touch \"$here/started\"\n\
         while [ -d \"$here\" ] && [ ! -e \"$here/go\" ]; do sleep 0.01; done\n\
         exec {} \"$@\"",
        compiler.as_deref().unwrap_or("c++")
    );
    std::fs::write(folder.join("held"), script)?;
    environment.set("CXX", format!("sh {}", folder.join("held").display()));
    environment.set("STREAM_EXECUTOR_CACHE_DIR", folder.join("cache"));
    Ok(())
}

/// Waiting for a compiler takes no CPU time, so the ticker's allowance would not notice it.
fn task_on_the_callers_thread_runs_during_a_compile(cx: Context) -> Outcome {
    cx.current_thread_runtime().block_on(async {
        let releaser = tokio::spawn(async move {
            let started = cx.scratch().join("started");
            eventually("the compiler starts", || started.exists()).await;
            std::fs::write(cx.scratch().join("go"), "")
        });
        let empty = ModuleSpec::cuda("__global__ void empty() {}");
        cx.device().await?.load(empty).await?;
        Ok(releaser.await??)
    })
}

/// Freeing memory, unloading a module and closing a context each wait for a whole GPU to drain.
async fn drops_do_not_wait_for_a_running_kernel(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (trouble, steps) = (
        Trouble::load(cx, &device).await?,
        Steps::load(&device).await?,
    );
    let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
    let idle = (
        device.alloc::<u8>(1 << 20).await?,
        device.alloc_pinned::<u8>(1 << 20).await?,
    );
    let stream = device.stream();
    let mut kernel = trouble.slow_copy(&stream, 2000, &from, &to)?;
    settle().await;
    drop((idle, steps, from, to, trouble, stream, device));
    assert_pending(&mut kernel);
    Ok(kernel.await?)
}

async fn large_upload_on_a_gated_stream_returns_at_once(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = pattern(1 << 20, 1).repeat(16);
    let (first, second) = (
        device.alloc(data.len()).await?,
        device.alloc(data.len()).await?,
    );
    let (gated, free) = (device.stream(), device.stream());

    let gate = Gate::on(&gated)?;
    let mut held = gated.upload(&first, data.clone())?;
    let data = free.upload(&second, data)?.await?;
    assert_same(&free.download(&second)?.await?, &data);
    assert_pending(&mut held);

    gate.open();
    assert_same(&read(&device, &first).await?, &data);
    Ok(())
}

async fn timeout_around_long_work_returns_and_the_stream_goes_on(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc_from([9]).await?, device.alloc(1).await?);
    let stream = device.stream();

    let kernel = trouble.slow_copy(&stream, 1500, &from, &to)?;
    let timed = tokio::time::timeout(Duration::from_millis(10), kernel).await;
    assert!(timed.is_err(), "the poll waited for the kernel");
    assert_eq!(stream.download(&to)?.await?, [9]);
    Ok(())
}

async fn polling_a_pending_future_barely_spins(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    // Short waits first, so that any adaptive spinning is at its keenest.
    for _ in 0..200 {
        stream.fill(&data, 0)?.await?;
    }
    let _gate = Gate::on(&stream)?;
    let mut pending = stream.fill(&data, 1)?;
    let before = thread_cpu_time();
    for _ in 0..2000 {
        assert!(poll_once(&mut pending).is_pending());
    }
    let each = (thread_cpu_time() - before) / 2000;
    assert_cpu_below(Duration::from_micros(40), each, "each poll");
    Ok(())
}

async fn waiting_and_idling_use_next_to_no_cpu(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
    let (stream, follower) = (device.stream(), device.stream());
    trouble.slow_copy(&stream, 0, &from, &to)?.await?;

    let start = process_cpu_time();
    trouble.slow_copy(&stream, 2000, &from, &to)?;
    follower.download(&to)?.await?;
    let waiting = process_cpu_time() - start;
    assert_cpu_below(Duration::from_millis(100), waiting, "waiting for 2 s");

    let _gate = Gate::on(&stream)?.reached().await;
    stream.fill(&to, 1)?;
    let start = process_cpu_time();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let idle = process_cpu_time() - start;
    assert_cpu_below(Duration::from_millis(25), idle, "idling for 1 s");
    Ok(())
}

fn host_callback_runs_off_the_callers_thread(cx: Context) -> Outcome {
    let caller = std::thread::current().id();
    cx.runtime().block_on(async {
        let stream = cx.device().await?.stream();
        for _ in 0..200 {
            let ran_on = stream.then_do_host_callback(|| std::thread::current().id())?;
            assert_ne!(ran_on.await?, caller);
        }
        Ok(())
    })
}

fn rust_kernel_runs_off_the_callers_thread(cx: Context) -> Outcome {
    let caller = std::thread::current().id();
    let spec = ModuleSpec::rust("check", move |_: LaunchShape| {
        assert_ne!(std::thread::current().id(), caller);
    });
    cx.runtime().block_on(async {
        let device = cx.device().await?;
        let kernel = device.load(spec).await?.kernel("check").await?;
        let stream = device.stream();
        for _ in 0..200 {
            // SAFETY: the kernel is safe Rust.
            unsafe { stream.launch(&kernel, (1, 1), ())? }.await?;
        }
        Ok(())
    })
}
