//! Starts one child, and judges how it ends.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, thread};

use super::case::{Case, Failure, Outcome};
use super::context::Context;
use super::target::Target;
use super::{icd, number_from, pocl, programs, sim};

pub(super) const SCRATCH: &str = "STREAM_EXECUTOR_SCRATCH";

/// The seconds after which a child counts as hung.
const TIMEOUT: &str = "STREAM_EXECUTOR_TIMEOUT";

/// Starts the message of a test that has used more CPU time than it allows.
pub(crate) const TOO_MUCH_CPU: &str = "too much CPU time";

/// The words of failures that need not be the library's. PoCL has a known bug, and a virtual machine
/// can charge a thread 100 ms of CPU time for one page fault.
const DOUBTFUL: [&str; 2] = [pocl::ABORTING_FUNCTION, TOO_MUCH_CPU];

/// How long a child may run.
pub(crate) fn time_limit() -> Outcome<Duration> {
    // The slowest body takes 20 s in a debug build, and several times that on a crowded machine.
    Ok(Duration::from_secs(number_from(TIMEOUT)?.unwrap_or(360)))
}

/// Has a child end by itself just after its time limit. The parent kills only the wrapper, if there
/// is one, and a child that lived on would keep its GPU.
pub(super) fn end_after_the_time_limit() -> Outcome {
    let seconds = u32::try_from(time_limit()?.as_secs()).unwrap_or(u32::MAX);
    // SAFETY: it only arms a signal, whose default action ends the process.
    unsafe { libc::alarm(seconds.saturating_add(1)) };
    Ok(())
}

/// The surroundings of a child that is about to start.
pub(crate) struct Environment {
    command: Command,
    pub(crate) target: Target,
    /// The folders of `LD_LIBRARY_PATH`.
    pub(crate) library_path: Vec<PathBuf>,
    /// What the body gets from [`Context::scratch`].
    pub(crate) scratch: PathBuf,
}

impl Environment {
    pub(crate) fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.command.env(name, value);
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.command.env_remove(name);
    }
}

/// Runs this binary with the variable `order` set, and gives what it printed. It must exit with 0
/// and leave stderr empty. A child whose failure is [`DOUBTFUL`] gets two more tries.
pub(super) fn run(
    cx: Context,
    order: (&str, &str),
    case: &Case,
    wrapper: &[&str],
) -> Outcome<String> {
    for _ in 0..2 {
        let outcome = run_once(cx, order, case, wrapper);
        let Err(failure) = &outcome else {
            return outcome;
        };
        let is_doubtful = |line: &&str| DOUBTFUL.iter().any(|words| line.contains(words));
        match failure.0.lines().find(is_doubtful) {
            Some(line) => eprintln!("trying {} again after: {line}", case.name),
            None => return outcome,
        }
    }
    run_once(cx, order, case, wrapper)
}

fn run_once(cx: Context, order: (&str, &str), case: &Case, wrapper: &[&str]) -> Outcome<String> {
    let folder = tempfile::tempdir()?;
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut environment = Environment {
        command: command_for_this_binary(wrapper)?,
        target: cx.target,
        library_path: env::split_paths(&inherited).collect(),
        scratch: folder.path().join("scratch"),
    };
    environment.library_path.retain(|entry| entry.is_dir());
    fs::create_dir(&environment.scratch)?;
    environment.set(order.0, order.1);
    environment.remove("STREAM_EXECUTOR_DEVICE");
    environment.remove("STREAM_EXECUTOR_CPU_ENGINE");
    environment.remove(pocl::THREADS);
    environment.set(SCRATCH, environment.scratch.clone());
    // The simulated NVRTC's images must never reach a GPU, nor hide a missing recording.
    let cache = match cx.target {
        Target::Sim => folder.path().join("cache"),
        _ => programs::root().join("kernel-cache"),
    };
    environment.set("STREAM_EXECUTOR_CACHE_DIR", cache);
    match cx.target {
        // With no GPU in sight, "auto" means Host on every machine.
        Target::Host | Target::Mock => environment.set("CUDA_VISIBLE_DEVICES", ""),
        Target::Sim => sim::select(&mut environment, cx.seed)?,
        Target::Cuda => {}
        Target::OpenCl => match icd::library() {
            Some(library) => {
                let vendors = folder.path().join("vendors");
                icd::select(&mut environment, library, &vendors, cx.seed)?
            }
            None => pocl::select(&mut environment, cx.seed)?,
        },
    }
    for (name, value) in &case.variables {
        environment.set(name, value);
    }
    (case.prepare)(&mut environment)?;

    // Files, unlike pipes, cannot fill up and stall the child.
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| folder.path().join(name));
    let mut child = environment
        .command
        .env(
            "LD_LIBRARY_PATH",
            env::join_paths(environment.library_path)?,
        )
        .stdin(Stdio::null())
        .stdout(File::create(&stdout)?)
        .stderr(File::create(&stderr)?)
        .spawn()?;
    let limit = time_limit()?;
    let status = wait_or_kill(&mut child, limit)?;

    let (stdout, stderr) = (read(&stdout)?, read(&stderr)?);
    let problem = match status {
        None => format!("hung: still running after {limit:?}"),
        Some(status) if !status.success() => format!("ended with {status}"),
        Some(_) if !stderr.lines().all(pocl::is_error_count) => "wrote to stderr".to_owned(),
        Some(_) => return Ok(stdout),
    };
    Err(Failure(format!("{problem}\n{stdout}{stderr}")))
}

fn command_for_this_binary(wrapper: &[&str]) -> io::Result<Command> {
    let binary = env::current_exe()?;
    let Some((program, options)) = wrapper.split_first() else {
        return Ok(Command::new(binary));
    };
    let mut command = Command::new(program);
    command.args(options).arg(binary);
    Ok(command)
}

/// Returns the child's status as soon as it ends, or kills it at `limit` and returns `None`.
fn wait_or_kill(child: &mut Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let (id, (sender, has_ended)) = (child.id(), mpsc::channel());
    thread::spawn(move || {
        let mut info = MaybeUninit::uninit();
        // The child is not reaped here, so its id cannot be reused before the `kill` below.
        let options = libc::WEXITED | libc::WNOWAIT;
        // SAFETY: `info` is valid for the write.
        unsafe { libc::waitid(libc::P_PID, id, info.as_mut_ptr(), options) };
        sender.send(()).ok();
    });
    if has_ended.recv_timeout(limit).is_ok() {
        return child.wait().map(Some);
    }
    child.kill()?;
    child.wait()?;
    Ok(None)
}

fn read(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}
