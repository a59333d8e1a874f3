//! Runs a compiler in a folder of its own, for a limited time.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::cache::Cache;
use crate::exit::{self, Cleanup, Registration};
use crate::single_flight::{IsWanted, POLL_INTERVAL};

/// Of standard output, which is where preprocessed source comes: macros can make it endless.
pub(super) const MAX_OUTPUT_BYTES: usize = 128 << 20;
const MAX_LOG_BYTES: usize = 16 << 10;

/// Runs the command that follows its first argument, with a limit on processor time, and ends
/// standard output with a NUL and the command's status. The shell interprets no argument.
///
/// The limit stops the compiler even if this process is killed: being in a group of its own, it gets
/// no signal from the terminal. Setting it between a fork and the exec would make every page of this
/// process copy-on-write. The status comes this way because an application may ignore `SIGCHLD` or
/// reap all children, and then `wait` has none to give.
const LAUNCHER: &str = r#"ulimit -t "$1" 2>/dev/null; shift; "$@"; printf '\000%d' "$?""#;

/// A private folder that is removed on drop, or when the process exits.
#[derive(Debug)]
pub(super) struct Scratch {
    folder: TempDir,
    _registration: Registration,
}

#[derive(Debug)]
pub(super) enum Failure {
    /// It ran and failed; this is what it said.
    Rejected(String),
    TimedOut,
    Abandoned,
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
            let _registration = exit::register(Cleanup::Remove(folder.path().to_owned()));
            Ok(Self {
                folder,
                _registration,
            })
        })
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
    pub(super) fn run(
        &self,
        command: &Command,
        limit: Duration,
        is_wanted: IsWanted<'_>,
    ) -> Result<Vec<u8>, Failure> {
        let started = Instant::now();
        let keep_waiting = || match is_wanted() {
            false => Err(Failure::Abandoned),
            true if started.elapsed() >= limit => Err(Failure::TimedOut),
            true => Ok(()),
        };
        keep_waiting()?;
        let child = self.launcher(command, limit).spawn();
        let child = child.map_err(Failure::NotStarted)?;
        let mut running = Running {
            _registration: exit::register(Cleanup::KillGroup(child.id() as libc::pid_t)),
            child,
        };
        let [mut output, log] = running.read(keep_waiting)?;
        // It has closed its output, so it is about to end.
        let _ = running.child.wait();

        let end = output.iter().rposition(|&byte| byte == 0);
        let status = end.and_then(|end| {
            str::from_utf8(&output.split_off(end)[1..])
                .ok()?
                .parse()
                .ok()
        });
        let log = String::from_utf8_lossy(&log).into_owned();
        Err(match status {
            Some(0) => return Ok(output),
            // These are the shell's for a program that it cannot run.
            Some(126 | 127) => Failure::NotStarted(io::Error::other(log.trim_end())),
            _ if !log.is_empty() => Failure::Rejected(log),
            Some(status) => Failure::Rejected(format!("the compiler ended with status {status}")),
            None => Failure::NotStarted(io::Error::other("it was stopped by a signal")),
        })
    }

    fn launcher(&self, command: &Command, limit: Duration) -> Command {
        // The margin leaves the timeout to `run`, as long as this process lives.
        let seconds = limit.as_secs().min(i32::MAX as u64) + 2;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", LAUNCHER, "sh", &seconds.to_string()]);
        shell.arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        // The log comes through a pipe, since it must be able to tell of a full disk.
        shell
            .current_dir(self.folder.path())
            .env("TMPDIR", self.folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        shell
    }
}

struct Running {
    child: Child,
    _registration: Registration,
}

impl Running {
    /// Standard output to its end, and the start of what has come on standard error by then.
    fn read(
        &mut self,
        keep_waiting: impl Fn() -> Result<(), Failure>,
    ) -> Result<[Vec<u8>; 2], Failure> {
        let stdout = self.child.stdout.take().map(OwnedFd::from);
        let stderr = self.child.stderr.take().map(OwnedFd::from);
        let mut pipes = [stdout, stderr].map(|pipe| pipe.map(File::from));
        let (mut texts, mut chunk) = ([Vec::new(), Vec::new()], vec![0; 64 << 10]);
        loop {
            keep_waiting()?;
            let mut watched = pipes.each_ref().map(|pipe| libc::pollfd {
                fd: pipe.as_ref().map_or(-1, File::as_raw_fd),
                events: libc::POLLIN,
                revents: 0,
            });
            let is_over = pipes[0].is_none();
            let millis = if is_over {
                0
            } else {
                POLL_INTERVAL.as_millis() as i32
            };
            // SAFETY: the array holds two entries, as stated.
            if unsafe { libc::poll(watched.as_mut_ptr(), 2, millis) } == 0 && is_over {
                return Ok(texts);
            }
            for ((pipe, text), watched) in pipes.iter_mut().zip(&mut texts).zip(watched) {
                let Some(file) = pipe.as_mut().filter(|_| watched.revents != 0) else {
                    continue;
                };
                match file.read(&mut chunk) {
                    Ok(0) => *pipe = None,
                    Ok(count) => text.extend_from_slice(&chunk[..count]),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error.into()),
                }
            }
            texts[1].truncate(MAX_LOG_BYTES);
            if texts[0].len() > MAX_OUTPUT_BYTES {
                return Err(Failure::TooMuchOutput);
            }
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
