//! The embeddings themselves, by every route through the devices.

use base64::prelude::{BASE64_STANDARD, Engine};
use embeddings::model::Model;
use serde_json::{Value, json};
use stream_executor::{OperationKind, Platform, PlatformKind, Timeline};

use crate::client::{Client, TINY, assert_right, mock};
use crate::model::{POSITIONS, text};

/// Sends batches that fill a graph, that a graph pads, and that have no graph. The long ones go first, so
/// that later ones find their leftovers in the padding.
async fn assert_all_shapes(client: &Client) {
    let shapes: [&[usize]; 6] = [
        &[POSITIONS, 45, 41],
        &[16],
        &[9],
        &[3],
        &[16, 14, 15],
        &[3, 30, 17, 33, 4],
    ];
    for lengths in shapes {
        let texts = (0..).zip(lengths).map(|(salt, &length)| text(length, salt));
        assert_eq!(client.embed(texts).await.unwrap(), 200);
    }
}

async fn replays_in(platform: &Platform, flags: &[&str]) -> usize {
    let client = Client::start(platform, flags).await;
    let timeline = Timeline::record([&platform.device(0).await.unwrap()]);
    assert_all_shapes(&client).await;
    let operations = timeline.operations();
    operations
        .iter()
        .filter(|it| it.kind() == OperationKind::Replay)
        .count()
}

#[tokio::test(start_paused = true)]
async fn embeddings_are_right_with_and_without_a_graph() {
    assert!((2..6).contains(&replays_in(&mock(1).platform(), &[]).await));
}

#[tokio::test(start_paused = true)]
async fn embeddings_are_right_when_split_over_devices() {
    for devices in [2, 4] {
        let mock = mock(devices);
        assert_eq!(
            replays_in(&mock.platform(), &["--tensor-parallel"]).await,
            0
        );
        let is_last_rank = |it: &stream_executor::Operation| {
            it.device() == devices - 1 && it.label() == "all-reduce"
        };
        assert!(mock.log().iter().any(is_last_rank));
    }
}

#[tokio::test]
#[ignore = "it needs NVRTC, cuBLAS, and a GPU or the simulated driver"]
async fn embeddings_are_right_on_cuda() {
    let gpus = Platform::open(PlatformKind::Cuda).await.unwrap();
    let flags = [
        "--batch-tokens",
        "256",
        "--watchdog",
        "600",
        "--timeout",
        "600",
    ];
    assert!(replays_in(&gpus, &flags).await > 0);
    if gpus.device_count() == 2 {
        replays_in(&gpus, &[&flags[..], &["--tensor-parallel"]].concat()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn answer_has_openais_form() {
    let (client, text) = (Client::start(&mock(1).platform(), &[]).await, text(7, 1));
    let request = json!({ "model": "any", "input": text, "encoding_format": "base64", "dimensions": 40, "user": null });
    let (status, mut answer) = client.post(request).await;
    let encoded = answer["data"][0]["embedding"].take();
    let bytes = BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap();
    assert_right(&text, &bytemuck::pod_collect_to_vec(&bytes));
    let expected = json!({
        "object": "list",
        "data": [{ "object": "embedding", "index": 0, "embedding": null }],
        "model": "tiny",
        "usage": { "prompt_tokens": 7, "total_tokens": 7 },
    });
    assert_eq!((status, answer), (200, expected));
    assert_eq!(client.metric("requests_total{status=\"200\"}").await, 1.0);
    assert_eq!(client.metric("tokens_total").await, 7.0);
    assert!(
        client
            .metric("device_busy_seconds_total{device=\"mock:0\"}")
            .await
            >= 0.1
    );
}

#[tokio::test]
async fn weights_that_their_file_does_not_align_give_the_same() {
    let folder = tempfile::tempdir().unwrap();
    TINY.save(folder.path());
    let file = folder.path().join("model.safetensors");
    let bytes = std::fs::read(&file).unwrap();
    let header = u64::from_le_bytes(bytes[..8].try_into().unwrap());
    let (text, data) = bytes[8..].split_at(header as usize);
    std::fs::write(
        &file,
        [&(header + 1).to_le_bytes(), text, b" ", data].concat(),
    )
    .unwrap();
    let model = Model::open(folder.path(), "tiny").unwrap();
    assert_all_shapes(
        &Client::serve(&Platform::host(1).unwrap(), model, &[])
            .await
            .unwrap(),
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn json_as_windows_saves_it_gives_the_same() {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let folder = tempfile::tempdir().unwrap();
    for encode in [|text: &str| text.as_bytes().to_vec(), utf16] {
        let save = |text: String| encode(&format!("\u{feff}{text}\r\n"));
        TINY.save(folder.path());
        for file in ["config.json", "tokenizer.json"].map(|name| folder.path().join(name)) {
            std::fs::write(&file, save(std::fs::read_to_string(&file).unwrap())).unwrap();
        }
        let model = Model::open(folder.path(), "tiny").unwrap();
        let client = Client::serve(&mock(1).platform(), model, &[])
            .await
            .unwrap();
        let body = save(json!({ "input": text(5, 0) }).to_string());
        let (_, answer) = client.call("POST", "/v1/embeddings", body).await;
        let embedding =
            serde_json::from_str::<Value>(&answer).unwrap()["data"][0]["embedding"].take();
        assert_right(
            &text(5, 0),
            &serde_json::from_value::<Vec<f32>>(embedding).unwrap(),
        );
        let (status, answer) = client
            .call("POST", "/v1/embeddings", &b"{\"input\":\"caf\xe9\"}"[..])
            .await;
        assert!(
            status == 400 && answer.contains("not valid UTF-8"),
            "{answer}"
        );
    }
}
