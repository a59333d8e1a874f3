//! What the service tells Prometheus.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use stream_executor::Device;

type By<M> = Family<[(&'static str, String); 1], M>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: By<Counter>,
    request_seconds: Histogram,
    batch_inputs: Histogram,
    tokens: Counter,
    padded_tokens: Counter,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut it = Self {
            registry: Registry::with_prefix("embeddings"),
            requests: By::default(),
            request_seconds: Histogram::new(exponential_buckets(0.0005, 2.0, 18)),
            batch_inputs: Histogram::new(exponential_buckets(1.0, 2.0, 11)),
            tokens: Counter::default(),
            padded_tokens: Counter::default(),
        };
        let registry = &mut it.registry;
        registry.register("requests", "Answers, by status", it.requests.clone());
        registry.register(
            "request_seconds",
            "Time to an answer",
            it.request_seconds.clone(),
        );
        registry.register(
            "batch_inputs",
            "Inputs in each batch",
            it.batch_inputs.clone(),
        );
        registry.register("tokens", "Tokens embedded", it.tokens.clone());
        registry.register(
            "padded_tokens",
            "The same, with padding",
            it.padded_tokens.clone(),
        );
        it
    }

    pub(crate) fn count_request(&self, status: u16, time: Duration) {
        self.requests
            .get_or_create(&[("status", status.to_string())])
            .inc();
        self.request_seconds.observe(time.as_secs_f64());
    }

    pub(crate) fn count_batch(&self, sentences: &[&[u32]], padded: usize) {
        self.batch_inputs.observe(sentences.len() as f64);
        self.tokens
            .inc_by(sentences.iter().map(|it| it.len() as u64).sum());
        self.padded_tokens.inc_by(padded as u64);
    }

    /// Returns all the metrics in OpenMetrics' text form, with those that are read only now.
    pub(crate) fn render(
        &self,
        waiting: usize,
        devices: &[Device],
    ) -> Result<String, std::fmt::Error> {
        let (up, memory) = (By::<Gauge>::default(), By::<Gauge>::default());
        let busy = By::<Counter<f64, AtomicU64>>::default();
        for device in devices {
            let (name, counters) = ([("device", device.to_string())], device.counters());
            up.get_or_create(&name).set((!device.is_lost()).into());
            memory
                .get_or_create(&name)
                .set(counters.memory().reserved() as i64);
            busy.get_or_create(&name)
                .inc_by(counters.busy_time().as_secs_f64());
        }
        let mut now = Registry::with_prefix("embeddings");
        now.register(
            "waiting_inputs",
            "Inputs that are in no batch yet",
            ConstGauge::new(waiting as i64),
        );
        now.register("device_up", "Whether the device works", up);
        now.register("device_memory_bytes", "What its pool holds", memory);
        now.register("device_busy_seconds", "How long it has had work", busy);

        let mut text = String::new();
        encode_registry(&mut text, &self.registry)?;
        encode_registry(&mut text, &now)?;
        encode_eof(&mut text).map(|()| text)
    }
}
