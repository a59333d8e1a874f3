//! The variables by which torchrun and Slurm describe a job.

use std::ffi::OsString;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::types::error::{Error, Result};

/// Under Slurm with no `MASTER_PORT`, a port from here on is derived from the job. These lie below the
/// ports that Linux hands out by itself.
const SLURM_PORTS: std::ops::Range<u64> = 20_000..30_000;

#[derive(Debug, PartialEq)]
pub(super) struct Job {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) local_rank: Option<usize>,
    pub(super) address: String,
    pub(super) job: String,
    pub(super) token: String,
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<OsString>);

impl Variables<'_> {
    /// The value of the first of `names` that is set. Space around it does not count.
    fn get<T: FromStr>(&self, names: &[&str]) -> Result<Option<T>> {
        let set = |name: &'_ &str| {
            Some((
                (*name).to_owned(),
                (self.0)(name).filter(|it| !it.is_empty())?,
            ))
        };
        let Some((name, value)) = names.iter().find_map(set) else {
            return Ok(None);
        };
        let parsed = value.to_str().and_then(|text| text.trim().parse().ok());
        let shown = value.to_str().map_or("not text".into(), |text| {
            format!("{text:?}, which is not a number in its range")
        });
        parsed
            .map(Some)
            .ok_or_else(|| Error::invalid(format!("{name} is {shown}")))
    }
}

fn unset(name: &str) -> Error {
    Error::invalid(format!(
        "{name} is not set; start each rank with RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, as torchrun \
         does, or with Slurm's `srun`"
    ))
}

pub(super) fn read(variable: &dyn Fn(&str) -> Option<OsString>) -> Result<Job> {
    let variables = Variables(variable);
    let text = |names: &[&str]| variables.get::<String>(names);
    // Under `srun torchrun`, Slurm's tasks are the launchers and not the ranks.
    let (rank, size, local_rank) =
        match (variables.get(&["RANK"])?, variables.get(&["SLURM_PROCID"])?) {
            (Some(rank), _) => (rank, variables.get(&["WORLD_SIZE"])?, "LOCAL_RANK"),
            (None, Some(rank)) => (
                rank,
                variables.get(&["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"])?,
                "SLURM_LOCALID",
            ),
            (None, None) => return Err(unset("RANK")),
        };
    let size = size.ok_or_else(|| unset("WORLD_SIZE"))?;

    let nodes = text(&["SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"])?;
    let host = text(&["MASTER_ADDR"])?
        .or(nodes.map(|list| first_host(&list)))
        .ok_or_else(|| unset("MASTER_ADDR"))?;
    let [slurm_job, step] =
        ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(|name| variables.get::<u64>(&[name]));
    let (slurm_job, step) = (slurm_job?, step?.unwrap_or(0));
    let derived = |job: u64| {
        SLURM_PORTS.start
            + job.wrapping_mul(101).wrapping_add(step) % (SLURM_PORTS.end - SLURM_PORTS.start)
    };
    let port = variables
        .get::<u16>(&["MASTER_PORT"])?
        .map(u64::from)
        .or(slurm_job.map(derived));
    // The launcher's own store is then on that port.
    let is_taken = text(&["TORCHELASTIC_USE_AGENT_STORE"])?.is_some_and(|it| it == "True");
    let port = port.ok_or_else(|| unset("MASTER_PORT"))? + u64::from(is_taken);

    let restarts = text(&["TORCHELASTIC_RESTART_COUNT"])?.unwrap_or_default();
    let job = (text(&["STREAM_EXECUTOR_JOB"])?)
        .or(text(&["TORCHELASTIC_RUN_ID"])?.map(|run| format!("{run}.{restarts}")))
        .or(slurm_job
            .filter(|_| local_rank == "SLURM_LOCALID")
            .map(|job| format!("{job}.{step}")));
    Ok(Job {
        rank,
        size,
        local_rank: variables.get(&[local_rank])?,
        address: match host.parse::<Ipv6Addr>() {
            Ok(_) => format!("[{host}]:{port}"),
            Err(_) => format!("{host}:{port}"),
        },
        job: job.unwrap_or_default(),
        token: text(&["STREAM_EXECUTOR_TOKEN"])?.unwrap_or_default(),
    })
}

/// The first host of a list such as `rack[2-3]-gpu[07,09-12],other`, which is `rack2-gpu07`.
fn first_host(list: &str) -> String {
    let (mut host, mut rest) = (String::new(), list);
    loop {
        let plain = rest.find([',', '[']).unwrap_or(rest.len());
        host += &rest[..plain];
        let Some((ranges, after)) = rest[plain..]
            .strip_prefix('[')
            .and_then(|it| it.split_once(']'))
        else {
            return host;
        };
        host.extend(ranges.split([',', '-']).next());
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TORCHRUN: &str = "RANK=3 WORLD_SIZE=8 LOCAL_RANK=1 MASTER_ADDR=node0 MASTER_PORT=29500";
    const SLURM: &str = "SLURM_PROCID=5 SLURM_NTASKS=16 SLURM_LOCALID=2 SLURM_JOB_ID=77 SLURM_STEP_ID=1 \
        SLURM_JOB_NODELIST=other SLURM_STEP_NODELIST=rack[2-3]-gpu[07,09-12],last";

    /// Reads a job from words such as `RANK=0`, of which the last for a name counts.
    fn job(words: &[&str]) -> Result<Job> {
        let settings = Vec::from_iter(
            words
                .iter()
                .flat_map(|it| it.split(' '))
                .filter_map(|it| it.split_once('=')),
        );
        read(&|name| {
            settings
                .iter()
                .rfind(|it| it.0 == name)
                .map(|it| it.1.into())
        })
    }

    fn summary(words: &[&str]) -> String {
        let it = job(words).unwrap();
        format!(
            "{}/{} {:?} {} {}",
            it.rank, it.size, it.local_rank, it.address, it.job
        )
    }

    #[test]
    fn launchers_are_understood_alone_and_together() {
        assert_eq!(summary(&[TORCHRUN]), "3/8 Some(1) node0:29500 ");
        assert_eq!(summary(&[SLURM]), "5/16 Some(2) rack2-gpu07:27778 77.1");
        assert_eq!(
            summary(&[SLURM, "MASTER_ADDR=::1 MASTER_PORT=9"]),
            "5/16 Some(2) [::1]:9 77.1"
        );
        let agent = "TORCHELASTIC_USE_AGENT_STORE=True TORCHELASTIC_RUN_ID=run TORCHELASTIC_RESTART_COUNT=2";
        assert_eq!(
            summary(&[SLURM, TORCHRUN, agent]),
            "3/8 Some(1) node0:29501 run.2"
        );
    }

    #[test]
    fn carriage_returns_of_a_saved_file_make_no_difference() {
        let saved = job(&[
            TORCHRUN,
            "RANK=3\r MASTER_ADDR=node0\r STREAM_EXECUTOR_TOKEN=secret\r",
        ]);
        assert_eq!(
            saved.unwrap(),
            job(&[TORCHRUN, "STREAM_EXECUTOR_TOKEN=secret"]).unwrap()
        );
    }

    #[test]
    fn variable_that_is_missing_or_malformed_is_named() {
        for (change, words) in [
            ("RANK=", "RANK is not set"),
            ("WORLD_SIZE=", "WORLD_SIZE is not set"),
            ("MASTER_ADDR=", "MASTER_ADDR is not set"),
            ("MASTER_PORT=", "MASTER_PORT is not set"),
            ("RANK=-1", "RANK is \"-1\""),
            ("MASTER_PORT=70000", "MASTER_PORT is \"70000\""),
        ] {
            let error = job(&[TORCHRUN, change]).unwrap_err().to_string();
            assert!(error.starts_with(words), "{error}");
        }
    }
}
