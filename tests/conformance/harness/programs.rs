//! Files that the suite needs beside its own binary: under Cargo, or in the GPU bundle. And
//! running the examples among them.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;

use super::case::Outcome;
use super::context::Context;
use super::process::Environment;
use super::target::Target;

/// Cargo's folder for this profile, or the bundle's root. Either holds `examples/`, and this
/// binary one level down.
pub(super) fn root() -> PathBuf {
    let binary = env::current_exe().expect("the binary has a path");
    let root = binary.ancestors().nth(2);
    root.expect("the binary is two levels deep").to_owned()
}

/// The examples that tests run. Building all of them would compile `testing` a second time, since
/// `cargo test` builds that one only as a test.
const EXAMPLES: [&str; 7] = [
    "cublas",
    "devices",
    "edges",
    "kmeans",
    "pipeline",
    "quickstart",
    "service",
];

pub(crate) fn example(name: &str) -> PathBuf {
    assert!(EXAMPLES.contains(&name), "add `{name}` to `EXAMPLES`");
    root().join("examples").join(name)
}

/// Under Cargo, brings the examples up to date: `cargo test --test conformance` does not.
pub(crate) fn build_examples(_: &mut Environment) -> Outcome {
    static BUILT: OnceLock<Result<(), String>> = OnceLock::new();
    Ok(BUILT.get_or_init(|| cargo_build(&EXAMPLES)).clone()?)
}

/// The same for one example, which is all that the tests of collectives need.
pub(crate) fn build_kmeans(_: &mut Environment) -> Outcome {
    static BUILT: OnceLock<Result<(), String>> = OnceLock::new();
    Ok(BUILT.get_or_init(|| cargo_build(&["kmeans"])).clone()?)
}

fn cargo_build(examples: &[&str]) -> Result<(), String> {
    let (Some(cargo), Some(package)) = (env::var_os("CARGO"), env::var_os("CARGO_MANIFEST_DIR"))
    else {
        return Ok(());
    };
    let root = root();
    let profile = match root.file_name().and_then(|name| name.to_str()) {
        Some("debug") | None => "dev",
        Some(name) => name,
    };
    let output = Command::new(cargo)
        .args(["build", "--workspace", "--profile", profile])
        .args(cfg!(feature = "gloo").then_some("--features=gloo"))
        .args(examples.iter().map(|name| format!("--example={name}")))
        .arg("--target-dir")
        .arg(root.parent().unwrap_or(Path::new(".")))
        .current_dir(package)
        .output()
        .map_err(|error| format!("cannot run cargo: {error}"))?;
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

/// The command that starts an example on the target's device.
pub(crate) fn command(cx: Context, name: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(example(name));
    if matches!(cx.target, Target::OpenCl | Target::Mock) {
        command.env("STREAM_EXECUTOR_DEVICE", cx.target.device_name());
    }
    command.args(arguments).current_dir(cx.scratch());
    die_with_parent(&mut command);
    command
}

pub(crate) fn run(cx: Context, name: &str, arguments: &[&str]) -> Outcome<Output> {
    Ok(command(cx, name, arguments).output()?)
}

/// Runs an example that must succeed quietly, and gives what it printed.
pub(crate) fn succeed(cx: Context, name: &str, arguments: &[&str]) -> Outcome<String> {
    let output = run(cx, name, arguments)?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && stderr.is_empty(),
        "{}: {stderr}",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// A process that outlived a failed or hung test would keep its GPU from the next.
pub(crate) fn die_with_parent(command: &mut Command) {
    let ask = || {
        // SAFETY: this option takes a signal's number, and no pointer.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        Ok(())
    };
    // SAFETY: the closure makes one system call, which is safe after a fork.
    unsafe { command.pre_exec(ask) };
}
