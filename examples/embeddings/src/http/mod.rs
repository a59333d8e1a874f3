//! The routes, and the admission of requests.

mod openai;
mod refusal;

use std::sync::Arc;

use axum::Router;
use axum::body::{Bytes, HttpBody};
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use stream_executor::Platform;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, timeout};

use self::refusal::Refusal;
use crate::batcher::Job;
use crate::engine::Engine;
use crate::model::Model;
use crate::settings::Settings;

const MAX_BODY_BYTES: usize = 2 << 20;
/// Until it has been read, a body counts as an input for each of these.
const BYTES_PER_PERMIT: u64 = 16 << 10;
/// As in OpenAI's own service.
const MAX_INPUTS: u32 = 2048;

struct Service {
    model: Arc<Model>,
    engine: Arc<Engine>,
    settings: Settings,
    /// A permit for each input, from before its body is read until its answer has been sent or dropped.
    admission: Arc<Semaphore>,
    /// A permit for each body that is being parsed or written. More threads would only starve Host's kernels.
    cores: Arc<Semaphore>,
    _tasks: JoinSet<()>,
}

/// An answer's body, which counts against admission until the client has taken it.
struct Answer {
    json: Vec<u8>,
    _permits: Vec<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

/// Loads `model` on all the devices of `platform`, and returns the routes that serve it.
pub async fn routes(
    platform: &Platform,
    model: Model,
    settings: Settings,
) -> anyhow::Result<Router> {
    let model = Arc::new(model);
    let (engine, _tasks) = Engine::start(platform, &model, &settings).await?;
    let admission = Arc::new(Semaphore::new(settings.queue.get() as usize));
    let cores = std::thread::available_parallelism()?;
    let no_route = |status| {
        move |method: Method, uri: Uri| async move {
            Refusal::new(
                status,
                format!("there is no {method} {uri}; use POST /v1/embeddings"),
            )
        }
    };
    Ok(Router::new()
        .route("/v1/embeddings", post(embeddings))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .fallback(no_route(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(no_route(StatusCode::METHOD_NOT_ALLOWED))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(Service {
            model,
            engine,
            settings,
            admission,
            cores: Arc::new(Semaphore::new(cores.get())),
            _tasks,
        })))
}

async fn embeddings(State(service): State<Arc<Service>>, request: Request) -> Response {
    let (start, limit) = (Instant::now(), service.settings.timeout);
    let late = |_| {
        Refusal::new(
            StatusCode::GATEWAY_TIMEOUT,
            format!("the request took over {limit:?}"),
        )
    };
    let answer = timeout(limit, service.embed(request))
        .await
        .map_err(late)
        .flatten();
    let response = answer
        .map(|body| ([(header::CONTENT_TYPE, "application/json")], body))
        .into_response();
    (service.engine.metrics).count_request(response.status().as_u16(), start.elapsed());
    response
}

impl Service {
    /// If this future is dropped, so are those of its inputs that are in no batch yet.
    async fn embed(&self, request: Request) -> Result<Bytes, Refusal> {
        let bytes = request.body().size_hint().upper().unwrap_or(u64::MAX);
        let share = bytes.min(MAX_BODY_BYTES as u64).div_ceil(BYTES_PER_PERMIT) as u32;
        let mut permits = self.admit(share.clamp(1, self.settings.queue.get()))?;
        let body = Bytes::from_request(request, &())
            .await
            .map_err(|rejection| match rejection.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => Refusal::new(
                    status,
                    format!("the body is over the limit of {MAX_BODY_BYTES} bytes"),
                ),
                status => Refusal::new(status, rejection.body_text()),
            })?;
        let max_inputs = MAX_INPUTS.min(self.settings.queue.get()) as usize;
        let (model, max_tokens) = (self.model.clone(), self.engine.limits.length);
        let read = move || openai::Request::read(&body, &model, max_inputs, max_tokens);
        let openai::Request {
            inputs,
            wants_base64,
        } = self.on_a_core(read).await?;
        permits.merge(self.admit(inputs.len().saturating_sub(permits.num_permits()) as u32)?);

        let tokens = inputs.iter().map(Vec::len).sum();
        let job = |tokens| {
            let (answer, answered) = oneshot::channel();
            let permit = permits.split(1).expect("there is one for each input");
            (
                Job {
                    tokens,
                    answer,
                    queued: Instant::now(),
                    permit,
                },
                answered,
            )
        };
        let (jobs, answers): (Vec<_>, Vec<_>) = inputs.into_iter().map(job).unzip();
        drop(permits);
        self.engine.batcher.push(jobs);
        let (mut embeddings, mut _permits) = (Vec::new(), Vec::new());
        for answer in answers {
            let (embedding, permit) = answer.await.map_err(Refusal::internal)??;
            embeddings.push(embedding);
            _permits.push(permit);
        }
        let model = self.model.clone();
        let write = move || openai::answer(&model, &embeddings, tokens, wants_base64);
        let json = self.on_a_core(write).await?;
        Ok(Bytes::from_owner(Answer { json, _permits }))
    }

    async fn on_a_core<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let core = self.cores.clone().acquire_owned().await;
        let (result, _core) = spawn_blocking(|| (work(), core))
            .await
            .map_err(Refusal::internal)?;
        result
    }

    fn admit(&self, inputs: u32) -> Result<OwnedSemaphorePermit, Refusal> {
        let take = || self.admission.clone().try_acquire_many_owned(inputs);
        let admitted = take().or_else(|_| {
            self.engine.batcher.drop_abandoned();
            take()
        });
        admitted.map_err(|_| {
            let message = format!(
                "the queue of {} inputs is full; try again later",
                self.settings.queue
            );
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, message)
        })
    }
}

/// The service is healthy while any device works. The text says how each is.
async fn health(State(service): State<Arc<Service>>) -> (StatusCode, String) {
    let devices = service.engine.devices();
    let status = match devices.iter().all(|device| device.is_lost()) {
        true => StatusCode::SERVICE_UNAVAILABLE,
        false => StatusCode::OK,
    };
    let lines = devices.iter().map(|device| match device.is_lost() {
        true => format!("{device} is lost\n"),
        false => format!("{device} is up\n"),
    });
    (status, lines.collect())
}

async fn metrics(State(service): State<Arc<Service>>) -> Result<impl IntoResponse, Refusal> {
    let engine = &service.engine;
    let text = engine
        .metrics
        .render(engine.batcher.len(), engine.devices());
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok((
        [(header::CONTENT_TYPE, kind)],
        text.map_err(Refusal::internal)?,
    ))
}
