//! The service as a process of its own.

use std::io::{self, BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::client::in_time;

/// Dropping it kills the process.
pub(crate) struct Process {
    child: Child,
    pub(crate) address: SocketAddr,
    /// What it printed before it listened.
    pub(crate) greeting: String,
}

impl Process {
    /// Runs `command` on a free port, and blocks until it listens.
    pub(crate) fn start(mut command: Command) -> io::Result<Self> {
        command.args(["--port", "0"]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let mut greeting = String::new();
        for line in BufReader::new(child.stdout.take().expect("it is piped")).lines() {
            let line = line?;
            if let Some(address) = line.strip_prefix("listening on http://") {
                let address = address.parse().map_err(io::Error::other)?;
                return Ok(Self {
                    child,
                    address,
                    greeting,
                });
            }
            greeting += &(line + "\n");
        }
        let stderr = child.wait_with_output()?.stderr;
        Err(io::Error::other(String::from_utf8_lossy(&stderr)))
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: i32) {
        // SAFETY: it takes no pointers. The child is not yet waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
    }

    /// Waits for it to end, and gives its exit code and what it wrote to stderr.
    pub(crate) async fn exit(mut self) -> io::Result<(Option<i32>, String)> {
        let status = in_time(async {
            loop {
                match self.child.try_wait()? {
                    Some(status) => return Ok(status),
                    None => tokio::time::sleep(Duration::from_millis(5)).await,
                }
            }
        });
        let (code, mut text) = (status.await?.code(), String::new());
        let mut stderr = self.child.stderr.take().expect("it is piped");
        stderr.read_to_string(&mut text)?;
        Ok((code, text))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
