//! What the library says through `tracing`.

use std::sync::{Arc, Mutex};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::harness::Outcome;

/// Keeps the text of each event of one level, from every thread.
#[derive(Clone)]
pub(crate) struct Log(Level, Arc<Mutex<Vec<String>>>);

impl Log {
    pub(crate) fn collect(level: Level) -> Outcome<Self> {
        let log = Self(level, Arc::default());
        let subscriber = tracing_subscriber::registry().with(log.clone());
        tracing::subscriber::set_global_default(subscriber)?;
        Ok(log)
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.1.lock().unwrap())
    }
}

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if *event.metadata().level() == self.0 {
            self.1.lock().unwrap().push(format!("{event:?}"));
        }
    }
}
