//! Files that the suite needs beside its own binary: under Cargo, or in the GPU bundle.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::case::Outcome;
use super::process::Environment;

/// Cargo's folder for this profile, or the bundle's root. Either holds `examples/`, and this
/// binary one level down.
pub(super) fn root() -> PathBuf {
    let binary = env::current_exe().expect("the binary has a path");
    let root = binary.ancestors().nth(2);
    root.expect("the binary is two levels deep").to_owned()
}

/// The examples that tests run. Building all of them would compile `testing` a second time, since
/// `cargo test` builds that one only as a test.
const EXAMPLES: [&str; 6] = [
    "cublas",
    "devices",
    "edges",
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
    Ok(BUILT.get_or_init(cargo_build).clone()?)
}

fn cargo_build() -> Result<(), String> {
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
        .args(EXAMPLES.map(|name| format!("--example={name}")))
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
