//! A [`Config`] as environment variables.

use std::str::FromStr;
use std::time::Duration;

use crate::{Config, DriverVersion, Link, MAX_DEVICES, Schedule};

const DRIVERS: [(&str, DriverVersion); 2] = [
    ("12.0", DriverVersion::V12_0),
    ("13.0", DriverVersion::V13_0),
];
const SCHEDULES: [(&str, Schedule); 3] = [
    ("eager", Schedule::Eager),
    ("late", Schedule::Late),
    ("mixed", Schedule::Mixed),
];
const LINKS: [(&str, Link); 3] = [
    ("n", Link::Absent),
    ("y", Link::Working),
    ("x", Link::DropsWrites),
];

/// Applies one variable's value, or gives `None` if it is malformed.
type Setter = fn(Config, &str) -> Option<Config>;

/// The seed comes first, because it picks the defaults of the others.
const SETTERS: [(&str, Setter); 17] = [
    ("CUDA_SIM_SEED", |_, v| Some(Config::new(number(v)?))),
    ("CUDA_SIM_DEVICES", |c, v| {
        Some(c.devices(number(v).filter(|n| *n <= MAX_DEVICES)?))
    }),
    ("CUDA_SIM_LINKS", set_links),
    ("CUDA_SIM_MEMORY", |c, v| Some(c.memory(number(v)?))),
    ("CUDA_SIM_PINNED_MEMORY", |c, v| {
        Some(c.pinned_memory(number(v)?))
    }),
    ("CUDA_SIM_DRIVER", |c, v| {
        Some(c.driver(value_of(&DRIVERS, v)?))
    }),
    ("CUDA_SIM_NCCL_VERSION", |c, v| {
        Some(c.nccl_version(number(v)?))
    }),
    ("CUDA_SIM_ARCHITECTURE", |c, v| {
        let architecture = number(v)?;
        Some(Config { architecture, ..c })
    }),
    ("CUDA_SIM_MIG", |c, v| {
        let mig = v.parse().ok()?;
        Some(Config { mig, ..c })
    }),
    ("CUDA_SIM_INIT_MILLISECONDS", |c, v| {
        let init_time = Duration::from_millis(number(v)?);
        Some(Config { init_time, ..c })
    }),
    ("CUDA_SIM_COMPILE_MILLISECONDS", |c, v| {
        let compile_time = Duration::from_millis(number(v)?);
        Some(Config { compile_time, ..c })
    }),
    ("CUDA_SIM_SCHEDULE", |c, v| {
        Some(c.schedule(value_of(&SCHEDULES, v)?))
    }),
    ("CUDA_SIM_QUEUE_DEPTH", |c, v| {
        Some(c.queue_depth(number(v).filter(|n| *n > 0)?))
    }),
    ("CUDA_SIM_DRAINING", |c, v| {
        Some(c.draining(v.parse().ok()?))
    }),
    ("CUDA_SIM_FAIL", set_failing_calls),
    ("CUDA_SIM_FAULT", |c, v| {
        let (nth, code) = v.split_once(':')?;
        Some(c.fault_at(number(nth)?, number(code)?))
    }),
    ("CUDA_SIM_TIMING", |c, v| {
        Some(c.timing(number(v).filter(|factor| (0.0..=1e6).contains(factor))?))
    }),
];

impl Config {
    /// Every variable that the simulator reads its settings from. An empty one counts as unset.
    pub fn to_env(&self) -> Vec<(&'static str, String)> {
        let links = self
            .links
            .map(|row| row.map(|link| word_for(&LINKS, link)).concat());
        let failing = self.failing_calls.iter().map(|call| {
            format!(
                "{}:{}:{}",
                call.name.as_deref().unwrap_or("any"),
                call.nth,
                call.code
            )
        });
        let values: [String; SETTERS.len()] = [
            self.seed.to_string(),
            self.devices.to_string(),
            links.join(","),
            self.memory.to_string(),
            self.pinned_memory.to_string(),
            word_for(&DRIVERS, self.driver).to_owned(),
            self.nccl_version.to_string(),
            self.architecture.to_string(),
            self.mig.to_string(),
            self.init_time.as_millis().to_string(),
            self.compile_time.as_millis().to_string(),
            word_for(&SCHEDULES, self.schedule).to_owned(),
            self.queue_depth.to_string(),
            self.draining.to_string(),
            failing.collect::<Vec<_>>().join(","),
            self.fault
                .map(|f| format!("{}:{}", f.nth, f.code))
                .unwrap_or_default(),
            self.timing.map(|f| f.to_string()).unwrap_or_default(),
        ];
        SETTERS.iter().map(|(name, _)| *name).zip(values).collect()
    }

    /// The settings in this process's environment.
    ///
    /// # Errors
    /// A message that names the malformed variable.
    pub fn from_env() -> Result<Self, String> {
        Self::from_lookup(|name| std::env::var(name).ok())
    }

    fn from_lookup(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        SETTERS
            .iter()
            .try_fold(Self::default(), |config, (name, set)| match lookup(name) {
                Some(value) if !value.is_empty() => {
                    set(config, &value).ok_or_else(|| format!("{name} cannot be `{value}`"))
                }
                _ => Ok(config),
            })
    }
}

fn set_links(mut config: Config, rows: &str) -> Option<Config> {
    for (from, row) in rows.split(',').enumerate() {
        for (to, letter) in row.matches(|_| true).enumerate() {
            *config.links.get_mut(from)?.get_mut(to)? = value_of(&LINKS, letter)?;
        }
    }
    Some(config)
}

fn set_failing_calls(config: Config, calls: &str) -> Option<Config> {
    calls.split(',').try_fold(config, |config, call| {
        match call.split(':').collect::<Vec<_>>()[..] {
            ["any", nth, code] => Some(config.fail_any_call(number(nth)?, number(code)?)),
            [name, nth, code] => Some(config.fail_call(name, number(nth)?, number(code)?)),
            _ => None,
        }
    })
}

fn number<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn value_of<T: Copy>(table: &[(&str, T)], word: &str) -> Option<T> {
    table
        .iter()
        .find(|entry| entry.0 == word)
        .map(|entry| entry.1)
}

fn word_for<T: PartialEq>(table: &[(&'static str, T)], value: T) -> &'static str {
    table
        .iter()
        .find(|entry| entry.1 == value)
        .expect("the table lists every variant")
        .0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_survives_the_environment() {
        for seed in 0..16 {
            let config = Config::new(seed)
                .link(1, 0, Link::DropsWrites)
                .memory(123)
                .nccl_version(21403)
                .pinned_memory(456)
                .timing(0.5)
                .fail_call("cuMemAlloc_v2", 2, 2)
                .fail_any_call(9, 999)
                .fault_by_seed(4);
            let env = config.to_env();
            let lookup = |name: &str| env.iter().find(|v| v.0 == name).map(|v| v.1.clone());
            assert_eq!(Config::from_lookup(lookup), Ok(config));
        }
    }

    #[test]
    fn a_malformed_variable_is_named() {
        let lookup = |name: &str| (name == "CUDA_SIM_DEVICES").then(|| "9".to_owned());
        assert_eq!(
            Config::from_lookup(lookup).unwrap_err(),
            "CUDA_SIM_DEVICES cannot be `9`"
        );
    }
}
