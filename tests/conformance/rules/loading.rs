//! A load gives its own code, compiles no more than it must, and holds up nobody.

use std::fs::{self, File};
use std::path::Path;

use futures::future::{join_all, try_join_all};
use stream_executor::{Device, DevicePool, ErrorKind, ModuleSpec, Platform};

use crate::harness::{Context, Environment, Outcome, Target, cases, sim};
use crate::kernels::{assert_advances, plain_spec};
use crate::support::{assert_error, assert_pending, eventually, other_device, read, settle};

const CPU: &[Target] = &Target::CPU;
const PROCESS: &str = "it is about the C++ compiler's process";
const COUNTED: &[Target] = &[Target::Host, Target::Sim];
const UNCOUNTED: &str = "compiles cannot be counted there, or loads cannot overlap";
const WORKERS: &str = "only Host runs the C++ compiler on a worker";

cases![
    module_never_runs_the_code_of_another.only(CPU, "only the CPU loads code from a file"),
    loads_of_one_source_at_once_share_a_compile
        .only(COUNTED, UNCOUNTED)
        .prepare(counted_compiler),
    pool_compiles_once_for_all_its_devices
        .only(COUNTED, UNCOUNTED)
        .prepare(counted_compiler),
    loads_that_share_a_compile_share_its_error
        .only(&[Target::Host], WORKERS)
        .prepare(gated_compiler),
    shared_compile_outlives_the_load_that_began_it
        .only(&[Target::Host], WORKERS)
        .prepare(gated_compiler),
    slow_loads_hold_up_nobody_and_stop_when_dropped
        .only(&[Target::Host], WORKERS)
        .prepare(gated_compiler),
    dropped_loads_count_against_the_bound_until_nvrtc_ends
        .only(&[Target::Sim], "it needs an NVRTC that cannot be stopped")
        .prepare(slow_nvrtc),
    register_limit_holds_when_the_driver_compiles
        .only(&[Target::Sim], "only there is the count known"),
    compile_does_not_fork_the_process
        .only(CPU, PROCESS)
        .prepare(no_cache),
    load_works_though_children_are_reaped_for_us
        .only(CPU, PROCESS)
        .prepare(no_cache),
    load_with_few_descriptors_works_or_says_so
        .only(CPU, PROCESS)
        .prepare(no_cache),
    shortage_that_the_compiler_meets_is_named
        .only(CPU, PROCESS)
        .prepare(complaining_compiler),
    full_temporary_folder_gives_way_to_the_next
        .only(CPU, PROCESS)
        .prepare(compiler_that_fills_tmpdir),
    namespace_that_looks_internal_keeps_its_name
        .except(&[Target::Sim, Target::OpenCl], "it is about CUDA C itself"),
];

fn storing(value: usize) -> ModuleSpec {
    ModuleSpec::cuda(format!("__global__ void store(int* x) {{ *x = {value}; }}"))
}

/// What the kernel `name` of `module` stores through its one argument.
async fn stored(device: &Device, module: &stream_executor::Module, name: &str) -> Outcome<i32> {
    let (kernel, out) = (module.kernel(name).await?, device.alloc::<i32>(1).await?);
    // SAFETY: these tests' kernels write one int.
    unsafe { device.stream().launch(&kernel, (1, 1), (&out,))? };
    Ok(read(device, &out).await?[0])
}

/// The names of temporary files come from a generator that the application can seed. Mock loads on
/// the caller's thread. The first round fills the cache, so that the second draws the same numbers.
fn module_never_runs_the_code_of_another(cx: Context) -> Outcome {
    cx.current_thread_runtime().block_on(async {
        let (device, mut kept) = (cx.device().await?, Vec::new());
        for value in [1, 2, 1, 2] {
            fastrand::seed(42);
            let module = device.load(storing(value)).await?;
            assert_eq!(stored(&device, &module, "store").await?, value as i32);
            kept.push(module);
        }
        Ok(())
    })
}

fn no_cache(environment: &mut Environment) -> Outcome {
    environment.set("STREAM_EXECUTOR_CACHE_DIR", "");
    Ok(())
}

/// Has `script` run before each step of the real compiler. In it, `$0` is its own path.
fn wrap_compiler(environment: &mut Environment, script: &str) -> Outcome {
    let real = std::env::var("CXX").unwrap_or_else(|_| "c++".to_owned());
    let path = environment.scratch.join("compiler");
    fs::write(&path, format!("{script}\nexec {real} \"$@\"\n"))?;
    environment.set("CXX", format!("sh {}", path.display()));
    no_cache(environment)
}

/// Notes the process of the first step of each compile.
const NOTE_START: &str = r#"case " $* " in *" -E "*) echo $$ >> "$0.started" ;; esac"#;

fn counted_compiler(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_DEVICES", "8");
    environment.set("CUDA_SIM_COMPILE_MILLISECONDS", "1500");
    wrap_compiler(environment, &format!("{NOTE_START}\nsleep 0.3"))
}

/// Names a compiler that waits until [`open_gate`].
fn gated_compiler(environment: &mut Environment) -> Outcome {
    let wait = r#"until [ -e "$0.open" ]; do sleep 1; done"#;
    wrap_compiler(environment, &format!("{NOTE_START}\n{wait}"))
}

fn open_gate(cx: Context) -> Outcome {
    Ok(fs::write(cx.scratch().join("compiler.open"), "")?)
}

/// The process ids of the compiles that have started.
fn started(cx: Context) -> Vec<String> {
    let noted = fs::read_to_string(cx.scratch().join("compiler.started"));
    noted.unwrap_or_default().lines().map(Into::into).collect()
}

/// A count that grows alike with each compile of one source.
fn compiles(cx: Context) -> usize {
    match cx.target {
        Target::Sim => sim::control().calls("nvrtcGetCUBIN") as usize,
        _ => started(cx).len(),
    }
}

async fn loads_of_one_source_at_once_share_a_compile(cx: Context) -> Outcome {
    let device = cx.device().await?;
    try_join_all((0..16).map(|_| assert_advances(&device, plain_spec()))).await?;
    assert_eq!(compiles(cx), 1);
    Ok(())
}

async fn pool_compiles_once_for_all_its_devices(cx: Context) -> Outcome {
    let platform = match cx.target {
        Target::Host => Platform::host(8)?,
        _ => cx.platform().await?,
    };
    let devices = try_join_all((0..8).map(|ordinal| platform.device(ordinal))).await?;
    DevicePool::new(devices, plain_spec()).await?;
    assert_eq!(compiles(cx), 1);
    Ok(())
}

async fn loads_that_share_a_compile_share_its_error(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let load = |_| device.load(ModuleSpec::cuda("int x = mistake;"));
    let mut loads = Box::pin(join_all((0..4).map(load)));
    assert_pending(&mut loads);
    eventually("a compile starts", || compiles(cx) > 0).await;
    open_gate(cx)?;
    for result in loads.await {
        assert_error(result, ErrorKind::Compile, &["mistake"]);
    }
    assert_eq!(compiles(cx), 1);
    Ok(())
}

async fn shared_compile_outlives_the_load_that_began_it(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let [mut first, mut second] = [(); 2].map(|()| Box::pin(device.load(storing(7))));
    assert_pending(&mut first);
    eventually("a compile starts", || compiles(cx) > 0).await;
    assert_pending(&mut second);
    for _ in 0..20 {
        settle().await;
    }
    drop(first);
    settle().await;
    open_gate(cx)?;
    assert_eq!(stored(&device, &second.await?, "store").await?, 7);
    assert_eq!(compiles(cx), 1);
    Ok(())
}

async fn slow_loads_hold_up_nobody_and_stop_when_dropped(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let mut loads = Vec::from_iter((0..140).map(|nth| Box::pin(device.load(storing(nth)))));
    loads.iter_mut().for_each(assert_pending);
    eventually("128 compiles start", || compiles(cx) >= 128).await;

    let other = other_device().await?;
    other.alloc::<u8>(16).await?;
    device.alloc::<u8>(16).await?;
    other.load(ModuleSpec::rust("nothing", |_| ())).await?;

    drop(loads);
    // A process that has ended has no working folder, even before it is reaped.
    let runs = |id: &String| Path::new("/proc").join(id).join("cwd").read_link().is_ok();
    eventually("every compiler ends", || !started(cx).iter().any(runs)).await;
    open_gate(cx)?;
    let module = device.load(storing(0)).await?;
    assert_eq!(stored(&device, &module, "store").await?, 0);
    assert_eq!(compiles(cx), 129, "a load that nobody awaited has started");
    Ok(())
}

fn slow_nvrtc(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_COMPILE_MILLISECONDS", "2000");
    no_cache(environment)
}

async fn dropped_loads_count_against_the_bound_until_nvrtc_ends(cx: Context) -> Outcome {
    let (device, sim) = (cx.device().await?, sim::control());
    let load = |nth| Box::pin(device.load(plain_spec().named(format!("{nth}.cu"))));
    let have_started = |count| sim.calls("nvrtcCreateProgram") >= count;
    let mut loads = Vec::from_iter((0..128).map(load));
    loads.iter_mut().for_each(assert_pending);
    eventually("128 compiles start", || have_started(128)).await;
    drop(loads);

    let mut next = load(128);
    assert_pending(&mut next);
    eventually("one more starts", || have_started(129)).await;
    assert!(sim.calls("nvrtcDestroyProgram") > 0, "129 run at once");
    Ok(())
}

async fn register_limit_holds_when_the_driver_compiles(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let ptx = || plain_spec().architecture("compute_80");
    for (spec, registers) in [
        (ptx(), 32),
        (ptx().max_registers(24).line_info(), 24),
        (ptx().max_registers(24).nvrtc_option("-maxrregcount=28"), 28),
    ] {
        let kernel = device.load(spec).await?.kernel("advance").await?;
        assert_eq!(kernel.registers_per_thread(), Some(registers));
    }
    Ok(())
}

/// A fork makes every page of the process copy-on-write, so that each then faults once more.
async fn compile_does_not_fork_the_process(cx: Context) -> Outcome {
    extern "C" fn forked() {
        eprintln!("the process forks");
    }
    // SAFETY: the handler is a plain function, which runs in the parent before a fork.
    assert_eq!(unsafe { libc::pthread_atfork(Some(forked), None, None) }, 0);
    assert_advances(&cx.device().await?, plain_spec()).await
}

async fn load_works_though_children_are_reaped_for_us(cx: Context) -> Outcome {
    // SAFETY: nothing else in this process has a use for the signal.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    let device = cx.device().await?;
    assert_advances(&device, plain_spec()).await?;
    let broken = device.load(ModuleSpec::cuda("int x = mistake;")).await;
    assert_error(broken, ErrorKind::Compile, &["mistake"]);
    Ok(())
}

async fn load_with_few_descriptors_works_or_says_so(cx: Context) -> Outcome {
    let (device, path) = (cx.device().await?, cx.scratch().join("store.cu"));
    fs::write(&path, "__global__ void store(int* x) { *x = 5; }")?;
    let limit = libc::rlimit {
        rlim_cur: 64,
        rlim_max: 64,
    };
    // SAFETY: the pointer is to a live value.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    let mut held = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
    let spec = ModuleSpec::cuda_file(path).include_dir(cx.scratch());
    let mut refusals = 0;
    let module = loop {
        match device.load(spec.clone()).await {
            Ok(module) => break module,
            refused => {
                let error = assert_error(refused, ErrorKind::Unavailable, &["file descriptors"]);
                assert!(!error.to_string().contains("install"), "{error}");
            }
        }
        refusals += 1;
        held.pop().ok_or("it never loads")?;
    };
    assert!(refusals > 0);
    assert_eq!(stored(&device, &module, "store").await?, 5);
    Ok(())
}

/// Names a compiler that fails with the text of the file beside it.
fn complaining_compiler(environment: &mut Environment) -> Outcome {
    wrap_compiler(environment, r#"cat "$0.says" >&2; exit 1"#)
}

/// Root is exempt from the limit on processes, and a test cannot fill a disk. So these are the
/// words that g++, clang++ and their linker use under each shortage.
async fn shortage_that_the_compiler_meets_is_named(cx: Context) -> Outcome {
    use ErrorKind::{OutOfMemory, Unavailable};
    let device = cx.device().await?;
    for (says, kind, cause) in [
        (
            "c++: fatal error: cannot execute 'cc1plus': vfork: Resource temporarily unavailable",
            Unavailable,
            "processes",
        ),
        (
            "fatal error: error writing to output: No space left on device",
            Unavailable,
            "disk space",
        ),
        (
            "ld: final link failed: Disk quota exceeded",
            Unavailable,
            "disk space",
        ),
        (
            "cc1plus: fatal error: math.h: Too many open files",
            Unavailable,
            "file descriptors",
        ),
        (
            "cc1plus: out of memory allocating 65536 bytes",
            OutOfMemory,
            "memory",
        ),
        (
            "c++: fatal error: Killed signal terminated program cc1plus",
            OutOfMemory,
            "memory",
        ),
    ] {
        fs::write(cx.scratch().join("compiler.says"), says)?;
        let cause = format!("short of {cause}");
        assert_error(device.load(storing(1)).await, kind, &[&cause, says]);
    }
    // The same words are the source's own fault if they come from the source.
    fs::write(cx.scratch().join("compiler.says"), "error: out of memory")?;
    let own = device.load(ModuleSpec::cuda("#error out of memory")).await;
    assert_error(own, ErrorKind::Compile, &["out of memory"]);
    Ok(())
}

fn compiler_that_fills_tmpdir(environment: &mut Environment) -> Outcome {
    let full = environment.scratch.join("full");
    fs::create_dir(&full)?;
    environment.set("TMPDIR", full);
    let script = r#"case $(pwd) in */full/*) echo "No space left on device" >&2; exit 1 ;; esac"#;
    wrap_compiler(environment, script)?;
    environment.set(
        "STREAM_EXECUTOR_CACHE_DIR",
        environment.scratch.join("cache"),
    );
    Ok(())
}

async fn full_temporary_folder_gives_way_to_the_next(cx: Context) -> Outcome {
    assert_advances(&cx.device().await?, plain_spec()).await
}

async fn namespace_that_looks_internal_keeps_its_name(cx: Context) -> Outcome {
    let source = "
        namespace MY_INTERNAL_OPS { __global__ void scale(int* x) { *x = 1; } }
        namespace _INTERNAL_OPS { static __global__ void scale(int* x) { *x = 2; } }
        __global__ void USE_INTERNAL_(int* x) { *x = 3; }";
    let device = cx.device().await?;
    let module = device.load(ModuleSpec::cuda(source)).await?;
    for (name, value) in [
        ("MY_INTERNAL_OPS::scale", 1),
        ("_INTERNAL_OPS::scale", 2),
        ("USE_INTERNAL_", 3),
    ] {
        assert_eq!(module.kernel(name).await?.name(), name);
        assert_eq!(stored(&device, &module, name).await?, value);
    }
    Ok(())
}
