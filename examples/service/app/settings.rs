//! The service's limits and weights.

use std::num::NonZero;
use std::time::Duration;

#[derive(Clone, Debug, clap::Parser)]
pub(crate) struct Settings {
    /// How many requests may be in progress; more get 503
    #[arg(long, value_name = "N", default_value = "32")]
    pub(crate) limit: NonZero<u16>,
    /// The largest body; a larger one gets 413
    #[arg(long, value_name = "BYTES", default_value_t = 32 << 20)]
    pub(crate) max_bytes: usize,
    /// The largest picture; a larger one gets 413
    #[arg(long, value_name = "N", default_value_t = 25_000_000)]
    pub(crate) max_pixels: u64,
    /// The time to decode, filter and encode a picture; then it gets 504
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub(crate) timeout: Duration,
    /// The time that a client has for each of: sending a head, sending a body, taking an answer
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub(crate) client_timeout: Duration,
    /// A device on which one kernel runs for longer than this is given up
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub(crate) watchdog: Duration,
    /// The pause before each attempt to replace a lost device
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    pub(crate) reopen_after: Duration,
    /// How long a shutdown waits for requests in progress
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub(crate) grace: Duration,
    /// The blur's weights along each axis: five whole numbers that add up to 16
    #[arg(long, value_name = "LIST", default_value = "1,4,6,4,1", value_parser = weights)]
    pub(crate) weights: [i32; 5],
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(seconds @ 0.001..=86_400.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds from 0.001 to 86400"),
    }
}

fn weights(text: &str) -> Result<[i32; 5], &'static str> {
    let numbers = text.split(',').map(|number| number.trim().parse::<u8>());
    let numbers: Result<Vec<i32>, _> = numbers.map(|number| number.map(i32::from)).collect();
    let five = numbers.ok().and_then(|all| <[i32; 5]>::try_from(all).ok());
    five.filter(|five| five.iter().sum::<i32>() == 16)
        .ok_or("give five whole numbers, none negative, that add up to 16, such as 1,4,6,4,1")
}
