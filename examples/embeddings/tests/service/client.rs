//! A running service, and a client that calls its routes.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::response::Response;
use clap::Parser;
use embeddings::model::Model;
use embeddings::settings::Settings;
use serde_json::{Value, json};
use stream_executor::{Mock, Platform};
use tokio::task::JoinHandle;
use tower::ServiceExt;

use crate::model::{HIDDEN, Tiny};

/// How long a batch takes on a device of [`mock`].
pub(crate) const BATCH_TIME: Duration = Duration::from_millis(100);

pub(crate) static TINY: LazyLock<Tiny> = LazyLock::new(Tiny::new);

pub(crate) fn mock(devices: usize) -> Mock {
    let mock = Mock::builder().devices(devices).build().unwrap();
    mock.kernel_time("embed", BATCH_TIME);
    mock
}

/// Lets all that can run now do so. The clock is paused, so this takes no real time.
pub(crate) async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

#[derive(Clone)]
pub(crate) struct Client(Arc<Router>);

impl Client {
    pub(crate) async fn start(platform: &Platform, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        TINY.save(folder.path());
        let model = Model::open(folder.path(), "tiny").unwrap();
        Self::serve(platform, model, flags).await.unwrap()
    }

    pub(crate) async fn serve(
        platform: &Platform,
        model: Model,
        flags: &[&str],
    ) -> anyhow::Result<Self> {
        let settings = Settings::try_parse_from(["embeddings"].iter().chain(flags))?;
        let routes = embeddings::http::routes(platform, model, settings).await?;
        Ok(Self(Arc::new(routes)))
    }

    /// Sends a request, and leaves the answer's body unread.
    pub(crate) async fn send(&self, method: &str, path: &str, body: impl Into<Body>) -> Response {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .body(body.into());
        Router::clone(&self.0)
            .oneshot(request.unwrap())
            .await
            .unwrap()
    }

    pub(crate) async fn call(
        &self,
        method: &str,
        path: &str,
        body: impl Into<Body>,
    ) -> (u16, String) {
        let response = self.send(method, path, body).await;
        let status = response.status().as_u16();
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
        (status, String::from_utf8(body.into()).unwrap())
    }

    pub(crate) async fn post(&self, body: Value) -> (u16, Value) {
        let (status, text) = self.call("POST", "/v1/embeddings", body.to_string()).await;
        (status, serde_json::from_str(&text).unwrap())
    }

    /// Sends a request now. If it succeeds, its embeddings must be right. The task gives its status.
    pub(crate) fn embed(&self, texts: impl IntoIterator<Item = String>) -> JoinHandle<u16> {
        let (client, texts) = (self.clone(), Vec::from_iter(texts));
        tokio::spawn(async move {
            let (status, answer) = client.post(json!({ "input": texts })).await;
            if status == 200 {
                let data = answer["data"].as_array().unwrap();
                assert_eq!(data.len(), texts.len());
                for (index, (text, entry)) in texts.iter().zip(data).enumerate() {
                    assert_eq!(entry["index"], index);
                    assert_right(
                        text,
                        &serde_json::from_value::<Vec<f32>>(entry["embedding"].clone()).unwrap(),
                    );
                }
            }
            status
        })
    }

    /// Returns the value of the metric whose line starts with `name`, after the service's prefix.
    pub(crate) async fn metric(&self, name: &str) -> f64 {
        let (_, text) = self.call("GET", "/metrics", ()).await;
        let start = format!("embeddings_{name} ");
        let value = text.lines().find_map(|line| line.strip_prefix(&start));
        value
            .unwrap_or_else(|| panic!("no {name} in {text}"))
            .parse()
            .unwrap()
    }

    /// Returns how many batches have run, and how many inputs they have had.
    pub(crate) async fn batches(&self) -> [f64; 2] {
        [
            self.metric("batch_inputs_count").await,
            self.metric("batch_inputs_sum").await,
        ]
    }
}

pub(crate) fn assert_right(text: &str, embedding: &[f32]) {
    assert_eq!(embedding.len(), HIDDEN);
    for (&actual, expected) in embedding.iter().zip(TINY.embed(text)) {
        let error = (f64::from(actual) - expected).abs();
        assert!(error < 1e-5, "`{text}` has {actual} for {expected}");
    }
}
