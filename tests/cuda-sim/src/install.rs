//! Puts the built library under the names that a CUDA program looks for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fs, io};

use crate::Config;

/// The file that Cargo builds. No CUDA program looks for this name, so none finds it by accident.
///
/// A folder of copied binaries needs this file beside them.
pub const LIBRARY_FILE: &str = "libcuda_sim_driver.so";

/// Whether an installation has a `libnvrtc.so`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nvrtc {
    /// It has the one that replays recordings.
    Simulated,
    /// It has none. A real one elsewhere on the library path is still found.
    Absent,
}

/// A folder that holds the simulated libraries.
#[derive(Clone, Debug)]
pub struct Installation {
    folder: PathBuf,
}

impl Installation {
    /// The folder, as an absolute path.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Adds a `libcublas.so`, which has SGEMM alone.
    ///
    /// # Errors
    /// The folder cannot be written.
    pub fn add_cublas(&self) -> io::Result<()> {
        replace_link(&steady_library()?, &self.folder.join("libcublas.so"))
    }

    /// Adds a `libnccl.so.2`. Like NVIDIA's wheel, it has no other name.
    ///
    /// # Errors
    /// The folder cannot be written.
    pub fn add_nccl(&self) -> io::Result<()> {
        replace_link(&steady_library()?, &self.folder.join("libnccl.so.2"))
    }

    /// This process's `LD_LIBRARY_PATH`, with the folder in front.
    pub fn library_path(&self) -> OsString {
        let mut path = self.folder.clone().into_os_string();
        if let Some(rest) = env::var_os("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty()) {
            path.push(":");
            path.push(rest);
        }
        path
    }

    /// Makes `command` run on the simulator, with `config`.
    pub fn apply<'a>(&self, config: &Config, command: &'a mut Command) -> &'a mut Command {
        command
            .env("LD_LIBRARY_PATH", self.library_path())
            .envs(config.to_env())
    }
}

/// Links `libcuda.so`, `libcuda.so.1` and, if asked, `libnvrtc.so` into `folder`.
///
/// Processes may install into one folder at the same time, provided they agree on `nvrtc`.
///
/// # Errors
/// [`LIBRARY_FILE`] is neither beside the running executable nor in Cargo's `deps` folder, or
/// `folder` cannot be written.
pub fn install(folder: impl AsRef<Path>, nvrtc: Nvrtc) -> io::Result<Installation> {
    let library = steady_library()?;
    fs::create_dir_all(&folder)?;
    let folder = fs::canonicalize(folder)?;
    // Every name leads to one file, so the loader maps it once and there is one simulator.
    replace_link(&library, &folder.join("libcuda.so"))?;
    replace_link(&library, &folder.join("libcuda.so.1"))?;
    let compiler = folder.join("libnvrtc.so");
    match nvrtc {
        Nvrtc::Simulated => replace_link(&library, &compiler)?,
        Nvrtc::Absent => match fs::remove_file(compiler) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        },
    }
    Ok(Installation { folder })
}

/// The built library under a second name, which stays while Cargo links the first anew: it may,
/// when a test builds the examples.
fn steady_library() -> io::Result<PathBuf> {
    static STEADY: OnceLock<PathBuf> = OnceLock::new();
    if let Some(path) = STEADY.get() {
        return Ok(path.clone());
    }
    let built = built_library()?;
    let link = || {
        let steady = built.with_extension("in-use");
        let draft = built.with_extension(format!("draft-{}", std::process::id()));
        let linked = fs::hard_link(&built, &draft).and_then(|()| fs::rename(&draft, &steady));
        // A rename onto another name of the same file leaves both.
        fs::remove_file(draft).ok();
        linked.map_or_else(|_| built.clone(), |()| steady)
    };
    Ok(STEADY.get_or_init(link).clone())
}

fn built_library() -> io::Result<PathBuf> {
    let executable = env::current_exe()?;
    let beside = executable.parent().unwrap_or(Path::new("/"));
    // `deps` comes first: the copy above it is refreshed only when the package is built by name.
    ["deps", ".", "../deps", ".."]
        .iter()
        .find_map(|place| fs::canonicalize(beside.join(place).join(LIBRARY_FILE)).ok())
        .ok_or_else(|| {
            let message = format!(
                "{LIBRARY_FILE} is not near {}: build the package cuda-sim-driver, or copy it there",
                executable.display()
            );
            io::Error::new(io::ErrorKind::NotFound, message)
        })
}

/// Swaps the link in by a rename, so that a process that is starting never finds it missing.
fn replace_link(target: &Path, link: &Path) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    if fs::read_link(link).is_ok_and(|current| current == target) {
        return Ok(());
    }
    let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
    let draft = link.with_file_name(format!(".draft-{}-{number}", std::process::id()));
    std::os::unix::fs::symlink(target, &draft)?;
    fs::rename(draft, link)
}
