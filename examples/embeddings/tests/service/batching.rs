//! Which inputs share a batch, and what becomes of those that nobody waits for.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::client::{BATCH_TIME, Client, mock, settle};
use crate::model::text;

/// Starts a service whose one device is busy with a first request.
async fn busy(flags: &[&str]) -> (Client, JoinHandle<u16>) {
    let client = Client::start(&mock(1).platform(), flags).await;
    let first = client.embed([text(8, 0)]);
    settle().await;
    (client, first)
}

async fn assert_served(requests: impl IntoIterator<Item = JoinHandle<u16>>) {
    let statuses = try_join_all(requests).await.unwrap();
    assert!(statuses.iter().all(|&status| status == 200), "{statuses:?}");
}

#[tokio::test(start_paused = true)]
async fn lone_request_waits_for_nothing() {
    let client = Client::start(&mock(1).platform(), &[]).await;
    let start = Instant::now();
    assert_served([client.embed([text(8, 0)])]).await;
    assert_eq!(start.elapsed(), BATCH_TIME);
}

#[tokio::test(start_paused = true)]
async fn requests_that_come_while_the_device_is_busy_share_a_batch() {
    let (client, first) = busy(&[]).await;
    let others =
        Vec::from_iter((1..=10).map(|salt| client.embed([text(8 + salt as usize % 2, salt)])));
    settle().await;
    assert_eq!(client.metric("waiting_inputs").await, 10.0);
    assert_served(others.into_iter().chain([first])).await;
    assert_eq!(client.batches().await, [2.0, 11.0]);
}

#[tokio::test(start_paused = true)]
async fn batches_keep_to_the_budget_in_padded_tokens() {
    let client = Client::start(&mock(1).platform(), &["--batch-tokens", "80"]).await;
    // Any five have at most 80 tokens, but not once they are padded to 17.
    assert_served([
        client.embed((0..8).map(|salt| text([17, 15, 15, 15][salt as usize % 4], salt)))
    ])
    .await;
    assert_eq!(client.batches().await, [2.0, 8.0]);
    assert_eq!(
        client.metric("padded_tokens_total").await,
        f64::from(4 * 17 + 4 * 16)
    );
}

#[tokio::test(start_paused = true)]
async fn short_inputs_are_not_padded_to_long_ones() {
    let client = Client::start(&mock(1).platform(), &[]).await;
    assert_served([client.embed((0..12).map(|salt| text([4, 44][salt as usize % 2], salt)))]).await;
    assert!(
        client.metric("padded_tokens_total").await <= 1.25 * client.metric("tokens_total").await
    );
}

#[tokio::test(start_paused = true)]
async fn delay_gathers_a_batch_unless_that_is_full() {
    let flags = ["--batch-delay", "0.5", "--batch-tokens", "48"];
    let (client, start) = (
        Client::start(&mock(1).platform(), &flags).await,
        Instant::now(),
    );
    let first = client.embed([text(8, 0)]);
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_served([first, client.embed([text(8, 1)])]).await;
    assert_eq!(
        (start.elapsed(), client.batches().await),
        (6 * BATCH_TIME, [1.0, 2.0])
    );
    assert_served([client.embed([text(24, 0), text(24, 1)])]).await;
    assert_eq!(start.elapsed(), 7 * BATCH_TIME);
}

#[tokio::test(start_paused = true)]
async fn devices_work_side_by_side() {
    let client = Client::start(&mock(3).platform(), &["--batch-tokens", "48"]).await;
    let start = Instant::now();
    assert_served([client.embed((0..6).map(|salt| text(40, salt)))]).await;
    assert_eq!(start.elapsed(), 2 * BATCH_TIME);
}

#[tokio::test(start_paused = true)]
async fn abandoned_request_is_dropped_and_harms_no_other() {
    let (client, first) = busy(&[]).await;
    let [waiting, running, patient] = [1, 2, 3].map(|salt| client.embed([text(8, salt)]));
    let bad = client.post(json!({ "input": [text(8, 4), 5] })).await;
    settle().await;
    waiting.abort();
    assert_served([first]).await;
    settle().await;
    running.abort();
    assert_served([patient]).await;
    assert_eq!((bad.0, client.batches().await), (400, [2.0, 3.0]));
}

#[tokio::test(start_paused = true)]
async fn request_that_takes_too_long_gets_a_timeout_and_its_rest_never_runs() {
    let flags = ["--timeout", "0.25", "--batch-tokens", "48"];
    let client = Client::start(&mock(1).platform(), &flags).await;
    assert_eq!(
        client
            .embed((0..9).map(|salt| text(40, salt)))
            .await
            .unwrap(),
        504
    );
    assert_served([client.embed([text(8, 0)])]).await;
    assert_eq!(client.batches().await, [4.0, 4.0]);
}

#[tokio::test(start_paused = true)]
async fn full_queue_refuses_until_inputs_end_or_are_abandoned() {
    let (client, first) = busy(&["--queue", "4"]).await;
    let three = || client.embed((1..4).map(|salt| text(8, salt)));
    let waiting = three();
    settle().await;
    let (status, answer) = client.post(json!({ "input": "w1" })).await;
    assert_eq!(
        (status, &answer["error"]["type"]),
        (429, &json!("rate_limit_error"))
    );
    waiting.abort();
    settle().await;
    assert_served([three(), first]).await;
    assert_served([client.embed((0..4).map(|salt| text(8, salt)))]).await;
}

#[tokio::test(start_paused = true)]
async fn large_bodies_and_unread_answers_count_in_the_queue() {
    let client = Client::start(&mock(1).platform(), &["--queue", "4"]).await;
    let three = json!({ "input": ["w1", "w2", "w3"] }).to_string();
    let unread = client.send("POST", "/v1/embeddings", three).await;
    let large = json!({ "input": "w1", "user": "x".repeat(20_000) });
    assert_eq!(client.post(large.clone()).await.0, 429);
    assert_served([client.embed([text(8, 0)])]).await;
    drop(unread);
    assert_eq!(client.post(large).await.0, 200);
}
