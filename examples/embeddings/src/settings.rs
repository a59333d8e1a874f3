//! The settings that shape the service.

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

#[derive(Clone, Debug, clap::Parser)]
pub struct Settings {
    /// Split each batch over all the devices, in place of giving it to one
    #[arg(long)]
    pub tensor_parallel: bool,
    /// The most tokens in one input; the model's own limit applies too
    #[arg(long, value_name = "TOKENS", default_value = "256")]
    pub max_tokens: NonZeroUsize,
    /// The most tokens in one batch, padding included [default: 8192 on a GPU, 1024 on the CPU]
    #[arg(long, value_name = "TOKENS")]
    pub batch_tokens: Option<NonZeroUsize>,
    /// How long a batch that is not full waits for more inputs
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    pub batch_delay: Duration,
    /// How many batches a device has at once [default: 2 on a GPU, one for each core on the CPU]
    #[arg(long, value_name = "BATCHES")]
    pub in_flight: Option<NonZeroUsize>,
    /// The most inputs that are admitted and not yet answered
    #[arg(long, value_name = "INPUTS", default_value = "4096")]
    pub queue: NonZeroU32,
    /// How long a request may take
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub timeout: Duration,
    /// How long a kernel may run before its device is given up and replaced
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub watchdog: Duration,
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    let time = Duration::try_from_secs_f64(text.parse()?)?;
    anyhow::ensure!(time.as_secs() <= 86_400, "it is over a day");
    Ok(time)
}
