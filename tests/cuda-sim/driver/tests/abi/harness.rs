//! Runs a test's body in child processes that have the simulator as their driver.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::LazyLock;

use cuda_sim::{Config, Control, Nvrtc, Schedule};
use libloading::Library;

const IN_CHILD: &str = "CUDA_SIM_SELF_TEST";
const FINISHED: &str = "the body ran to its end";

/// Loaded by another name than `Control` uses, which must lead to the same simulator.
pub(crate) static DRIVER: LazyLock<Library> = LazyLock::new(|| open("libcuda.so.1"));
pub(crate) static COMPILER: LazyLock<Library> = LazyLock::new(|| open("libnvrtc.so"));
pub(crate) static NCCL: LazyLock<Library> = LazyLock::new(|| open("libnccl.so.2"));

fn open(name: &str) -> Library {
    // SAFETY: it is the simulator, which may be loaded at any time.
    unsafe { Library::new(name) }.unwrap()
}

pub(crate) fn library_of(function: &str) -> &'static Library {
    match function {
        _ if function.starts_with("nvrtc") => &COMPILER,
        _ if function.starts_with("nccl") => &NCCL,
        _ => &DRIVER,
    }
}

/// Calls an exported function and gives its status. Every argument is an integer or a pointer.
macro_rules! status {
    (@word $argument:expr) => { u64 };
    (@next $words:ident $argument:expr) => { $words.next().unwrap() };
    ($name:ident($($argument:expr),*)) => {{
        use $crate::harness::{Word, library_of};
        type Function = unsafe extern "C" fn($(status!(@word $argument)),*) -> u32;
        let library = library_of(stringify!($name));
        let mut words = [$(Word($argument as _).0),*].into_iter();
        // SAFETY: the C ABI passes each such argument in one word, and a test's pointers are valid
        // except where it expects the simulator to refuse them unread.
        unsafe {
            library.get::<Function>(stringify!($name)).unwrap()($(status!(@next words $argument)),*)
        }
    }};
}

/// Calls an exported function that must succeed.
macro_rules! ok {
    ($($call:tt)*) => { assert_eq!(status!($($call)*), 0, "{}", stringify!($($call)*)) };
}

/// Calls an exported function that must succeed, and gives what it writes to its first argument.
macro_rules! get {
    ($type:ty, $name:ident($($argument:expr),*)) => {{
        let mut result = <$type>::default();
        ok!($name(&raw mut result $(, $argument)*));
        result
    }};
}

/// Gives the cast of an argument its type, also where it is a word already.
pub(crate) struct Word(pub(crate) u64);

pub(crate) fn control() -> Control {
    Control::attach().expect("the driver is the simulator")
}

/// Two devices under every schedule, with and without draining.
pub(crate) fn machines() -> Vec<Config> {
    let schedules = [Schedule::Eager, Schedule::Late, Schedule::Mixed];
    let plain = Config::default().devices(2);
    let with =
        |draining| schedules.map(|schedule| plain.clone().schedule(schedule).draining(draining));
    [with(false), with(true)].concat()
}

/// In a child, runs `body` and gives `true`.
pub(crate) fn ran_as_child(body: impl FnOnce()) -> bool {
    let in_child = std::env::var_os(IN_CHILD).is_some();
    if in_child {
        let none = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the limit is valid to read. A violation is expected, and needs no core file.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &none) };
        body();
        println!("{FINISHED}");
    }
    in_child
}

/// The command that runs the current test again, on the simulator.
pub(crate) fn child(config: &Config) -> Command {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda-sim-self-test");
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([
        std::thread::current().name().unwrap(),
        "--exact",
        "--nocapture",
    ]);
    command.arg("--include-ignored").env(IN_CHILD, "1");
    let installed = cuda_sim::install(folder, Nvrtc::Simulated).unwrap();
    installed.add_nccl().unwrap();
    installed.apply(config, &mut command);
    command
}

#[track_caller]
pub(crate) fn assert_passed(command: &mut Command) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let finished = String::from_utf8_lossy(&stdout).contains(FINISHED);
    assert!(
        status.success() && finished,
        "{command:?}\n{}",
        String::from_utf8_lossy(&stderr)
    );
}

#[track_caller]
pub(crate) fn assert_violated(message: &str, command: &mut Command) {
    let Output { status, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    let reported = stderr
        .split_once(cuda_sim::VIOLATION)
        .is_some_and(|said| said.1.contains(message));
    assert!(
        reported && status.signal() == Some(libc::SIGABRT),
        "{status}: {command:?}\n{stderr}"
    );
}

#[track_caller]
pub(crate) fn passes_on(configs: impl IntoIterator<Item = Config>, body: impl FnOnce()) {
    if !ran_as_child(body) {
        for config in configs {
            assert_passed(&mut child(&config));
        }
    }
}

#[track_caller]
pub(crate) fn passes(body: impl FnOnce()) {
    passes_on(machines(), body);
}

#[track_caller]
pub(crate) fn violates_on(
    configs: impl IntoIterator<Item = Config>,
    message: &str,
    body: impl FnOnce(),
) {
    if !ran_as_child(body) {
        for config in configs {
            assert_violated(message, &mut child(&config));
        }
    }
}

/// Defines tests whose bodies get device 0 and must end in a violation under every schedule.
macro_rules! violations {
    ($($name:ident: $message:literal, $body:expr;)*) => {$(
        #[test]
        fn $name() {
            let body: fn($crate::gpu::Gpu) = $body;
            let machines = $crate::harness::machines();
            $crate::harness::violates_on(machines, $message, || body($crate::gpu::Gpu::open(0)));
        }
    )*};
}
