//! What each route answers.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde_json::{Value, json};
use stream_executor::Device;
use tokio::time::timeout;

use super::refusal::Refusal;
use super::upload::Upload;
use super::{Service, Slot, codec};

pub(super) fn router(service: Arc<Service>) -> Router {
    let mistake = |status| {
        move |State(service): State<Arc<Service>>, request| async move {
            drop(Upload::new(request, &service.settings));
            Refusal(status, "the routes are POST /edges and GET /health".into())
        }
    };
    Router::new()
        .route("/edges", post(edges))
        .route("/health", get(health))
        .method_not_allowed_fallback(mistake(StatusCode::METHOD_NOT_ALLOWED))
        .fallback(mistake(StatusCode::NOT_FOUND))
        .with_state(service)
}

/// The connection drops this future when its client leaves.
async fn edges(
    State(service): State<Arc<Service>>,
    request: Request,
) -> Result<impl IntoResponse, Refusal> {
    let settings = &service.settings;
    let upload = Upload::new(request, settings);
    upload.check_declared_size()?;
    let slot = service.slots.clone().try_acquire_owned().map_err(|_| {
        let reason = format!("the limit of {} requests is reached", settings.limit);
        Refusal(StatusCode::SERVICE_UNAVAILABLE, reason)
    })?;
    let slot = Slot::new(slot);
    let file = upload.read().await?;

    let png = timeout(settings.timeout, filter(&service, file, &slot)).await;
    let png = png.map_err(|_| {
        let reason = format!("the picture was not done within {:?}", settings.timeout);
        Refusal(StatusCode::GATEWAY_TIMEOUT, reason)
    })??;
    let body = Bytes::from_owner(Answer { png, _slot: slot });
    Ok(([(header::CONTENT_TYPE, "image/png")], body))
}

/// A body that holds its slot until the socket has taken its last byte.
struct Answer {
    png: Vec<u8>,
    _slot: Slot,
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.png
    }
}

async fn filter(service: &Service, file: Vec<u8>, slot: &Slot) -> Result<Vec<u8>, Refusal> {
    let (codecs, max_pixels) = (&service.codecs, service.settings.max_pixels);
    let decode = move || codec::decode(&file, max_pixels);
    let (size, tiles) = codecs.run(slot.clone(), decode).await??;
    let tiles = service.engine.apply(tiles, slot.clone()).await?;
    let encode = move || codec::encode(size, tiles);
    codecs.run(slot.clone(), encode).await?
}

/// Takes no slot and queues nothing, so it answers however busy or stuck the devices are.
async fn health(State(service): State<Arc<Service>>) -> impl IntoResponse {
    let describe = |device: &Device| {
        let counters = device.counters();
        // Work that has run for longer than a request may take serves nobody.
        let is_stuck = counters.longest_running() >= service.settings.timeout;
        json!({
            "stuck": is_stuck.then(|| device.backlog().to_string()),
            "busy_seconds": counters.busy_time().as_secs_f64(),
            "oldest_work_seconds": counters.oldest_age().as_secs_f64(),
            "name": device.to_string(),
            "fault": device.fault().map(|fault| fault.to_string()),
            "bytes_in_use": device.memory_stats().in_use(),
            "bytes_cached": device.memory_stats().cached(),
        })
    };
    let devices = Vec::from_iter(service.devices().iter().map(describe));
    let is_well = |device: &Value| device["fault"].is_null() && device["stuck"].is_null();
    let (status, colour) = match devices.iter().all(is_well) {
        true => (StatusCode::OK, "green"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "red"),
    };
    let report = json!({
        "status": colour,
        "busy": service.busy(),
        "limit": service.settings.limit,
        "devices": devices,
    });
    let json = [(header::CONTENT_TYPE, "application/json")];
    (status, json, format!("{report}\n"))
}
