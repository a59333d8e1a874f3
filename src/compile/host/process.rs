//! Runs a compiler in a folder of its own, for a limited time.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::compile::cache::Cache;
use crate::compile::exit::{self, Chore, Listed};

/// Of standard output, which is where preprocessed source comes: macros can make it endless.
pub(super) const MAX_OUTPUT_BYTES: usize = 128 << 20;
const MAX_LOG_BYTES: u64 = 16 << 10;

/// A private folder that is removed on drop, or when the process exits.
#[derive(Debug)]
pub(super) struct Scratch {
    folder: TempDir,
    _listed: Listed,
}

#[derive(Debug)]
pub(super) enum Failure {
    /// It ran and failed; this is what it said.
    Rejected(String),
    TimedOut,
    TooMuchOutput,
    /// It is not a working compiler.
    NotStarted(io::Error),
    Io(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Scratch {
    /// A folder in each place that allows one, best first. A place may be read-only, or may forbid
    /// running what is in it.
    pub(super) fn candidates(cache: Option<&Cache>) -> impl Iterator<Item = io::Result<Self>> {
        let places = [
            Some(std::env::temp_dir()),
            cache.map(|cache| cache.folder().to_owned()),
            Some(PathBuf::from("/dev/shm")),
        ];
        places.into_iter().flatten().map(|place| {
            let folder = tempfile::Builder::new()
                .prefix("stream-executor-")
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir_in(place)?;
            let _listed = exit::list(Chore::Remove(folder.path().to_owned()));
            Ok(Self { folder, _listed })
        })
    }

    pub(super) fn new(cache: Option<&Cache>) -> io::Result<Self> {
        let mut first_error = None;
        Self::candidates(cache)
            .find_map(|made| {
                made.map_err(|error| _ = first_error.get_or_insert(error))
                    .ok()
            })
            .ok_or_else(|| first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
    }

    pub(super) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let path = self.path(name);
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent)?;
        }
        fs::write(path, bytes)
    }

    /// Runs `command` here and returns its standard output. On any failure it, and every process
    /// that it started, is stopped.
    pub(super) fn run(&self, command: &mut Command, limit: Duration) -> Result<Vec<u8>, Failure> {
        let log = self.path("log");
        limit_processor_time(command, limit);
        let child = command
            .current_dir(self.folder.path())
            .env("TMPDIR", self.folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(&log)?)
            .process_group(0)
            .spawn()
            .map_err(Failure::NotStarted)?;
        let mut running = Running {
            _listed: exit::list(Chore::KillGroup(child.id() as libc::pid_t)),
            child,
            started: Instant::now(),
            limit,
        };
        let output = running.read_output()?;
        let status = running.wait()?;
        drop(running);
        if status.success() {
            return Ok(output);
        }
        let mut said = Vec::new();
        File::open(log)?
            .take(MAX_LOG_BYTES)
            .read_to_end(&mut said)?;
        Err(Failure::Rejected(match said.is_empty() {
            true => format!("the compiler ended with {status}"),
            false => String::from_utf8_lossy(&said).into_owned(),
        }))
    }
}

/// Has the system stop the compiler even if this process is killed first: being in a group of its
/// own, it gets no signal from the terminal. The margin leaves the timeout to [`Running`] otherwise.
fn limit_processor_time(command: &mut Command, limit: Duration) {
    let seconds = limit.as_secs().min(i32::MAX as u64) as libc::rlim_t + 2;
    let limit = libc::rlimit {
        rlim_cur: seconds,
        rlim_max: seconds,
    };
    let set_limit = move || {
        // SAFETY: `limit` is valid. The call fails only under a lower limit, which serves as well.
        unsafe { libc::setrlimit(libc::RLIMIT_CPU, &limit) };
        Ok(())
    };
    // SAFETY: it makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(set_limit) };
}

struct Running {
    child: Child,
    started: Instant,
    limit: Duration,
    _listed: Listed,
}

impl Running {
    fn time_left(&self) -> Result<Duration, Failure> {
        (self.limit.checked_sub(self.started.elapsed())).ok_or(Failure::TimedOut)
    }

    fn read_output(&mut self) -> Result<Vec<u8>, Failure> {
        let mut output = Vec::new();
        let Some(mut pipe) = self.child.stdout.take() else {
            return Ok(output);
        };
        let mut chunk = vec![0; 64 << 10];
        loop {
            let mut watched = libc::pollfd {
                fd: pipe.as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            };
            let millis = self.time_left()?.as_millis().clamp(1, 60_000) as i32;
            // SAFETY: the array holds one entry, as stated.
            if unsafe { libc::poll(&mut watched, 1, millis) } <= 0 {
                continue;
            }
            match pipe.read(&mut chunk) {
                Ok(0) => return Ok(output),
                Ok(count) => output.extend_from_slice(&chunk[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
            if output.len() > MAX_OUTPUT_BYTES {
                return Err(Failure::TooMuchOutput);
            }
        }
    }

    /// It has closed its output, so it is about to end.
    fn wait(&mut self) -> Result<ExitStatus, Failure> {
        let mut pause = Duration::from_micros(100);
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            std::thread::sleep(pause.min(self.time_left()?));
            pause = (pause * 2).min(Duration::from_millis(20));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // SAFETY: `killpg` has no preconditions. The child is not reaped, so its id is still ours.
            unsafe { libc::killpg(self.child.id() as libc::pid_t, libc::SIGKILL) };
            let _ = self.child.wait();
        }
    }
}
